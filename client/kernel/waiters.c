#include "client/kernel/waiters.h"

#include "client/kernel/calls.h"
#include "client/kernel/module.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/workers.h"

#define MAX_ORDINARY_CALLS 1024 /* at work; all but WRITE_BACK are ordinary */
#define MAX_THREADS (MAX_ORDINARY_CALLS + 64)
#define IDLE_THREADS 8
#define MAX_BACKLOG 1024 /* of calls that found no thread; the module gives out no more */
#define RETRY_US 10000

_Static_assert(MAX_THREADS + BH_MOUNT_MAX_THREADS < BH_TALLY_MAX_CALLS, "all can be counted");

struct bh_waiters {
    struct bh_kernel *kernel;
    struct bh_workers *threads;
    pthread_mutex_t lock; /* for the rest */
    uint32_t idle;        /* threads that have no call, started or not */
    uint32_t ordinary;
    GQueue backlog; /* of bh_upcall */
};

static bool is_ordinary(const struct bh_upcall *call)
{
    return call->said.op != BH_KERNEL_WRITE || !(call->said.flags & BH_KERNEL_WRITE_BACK);
}

/* With the lock. */
static bool add_thread(struct bh_waiters *waiters)
{
    bool added = bh_workers_offer(waiters->threads, waiters);
    waiters->idle += added;
    return added;
}

/* With the lock. Returns whether this idle thread may take the call on, and is now busy. */
static bool begin(struct bh_waiters *waiters, const struct bh_upcall *call)
{
    bool ordinary = is_ordinary(call);
    if (ordinary && waiters->ordinary == MAX_ORDINARY_CALLS)
        return false;
    if (waiters->idle == 1 && !add_thread(waiters) && ordinary)
        return false;
    waiters->idle--;
    waiters->ordinary += ordinary;
    return true;
}

/* Returns whether this thread is to carry the call out. */
static bool admit(struct bh_waiters *waiters, struct bh_upcall *call)
{
    pthread_mutex_lock(&waiters->lock);
    bool begun = begin(waiters, call);
    bool refused = !begun && waiters->backlog.length == MAX_BACKLOG;
    if (!begun && !refused) {
        call->caller.asked_ms = bh_now_ms();
        g_queue_push_tail(&waiters->backlog, g_memdup2(call, sizeof *call));
    }
    pthread_mutex_unlock(&waiters->lock);
    if (refused)
        bh_upcall_answer(call, -ENOMEM, NULL);
    return begun;
}

/* Carries out the call, and then the backlog. Returns false if enough other threads are idle. */
static bool work(struct bh_waiters *waiters, struct bh_upcall *call)
{
    for (;;) {
        bh_upcall_run(call);
        pthread_mutex_lock(&waiters->lock);
        waiters->ordinary -= is_ordinary(call);
        waiters->idle++;
        struct bh_upcall *next = g_queue_peek_head(&waiters->backlog);
        if (!next || !begin(waiters, next))
            break;
        *call = *next;
        g_free(g_queue_pop_head(&waiters->backlog));
        pthread_mutex_unlock(&waiters->lock);
    }
    bool stays = waiters->idle <= IDLE_THREADS;
    waiters->idle -= !stays;
    pthread_mutex_unlock(&waiters->lock);
    return stays;
}

static void take_calls(void *job, G_GNUC_UNUSED void *context)
{
    struct bh_waiters *waiters = job;
    for (;;) {
        struct bh_upcall call = {.kernel = waiters->kernel};
        int rc = bh_module_ask(waiters->kernel->device_fd, BH_KERNEL_WAIT, &call.said);
        if (rc == -ENODEV)
            return;
        if (rc < 0 && rc != -EINTR) {
            bh_log_warning("cannot take a call from the module: %s", g_strerror(-rc));
            g_usleep(RETRY_US);
        }
        if (rc >= 0 && admit(waiters, &call) && !work(waiters, &call))
            return;
    }
}

struct bh_waiters *bh_waiters_start(struct bh_kernel *kernel)
{
    struct bh_waiters *waiters = g_new0(struct bh_waiters, 1);
    waiters->kernel = kernel;
    waiters->threads = bh_workers_new("kernel", MAX_THREADS, take_calls, NULL);
    pthread_mutex_init(&waiters->lock, NULL);
    /* With two, the backlog moves even if there is never a third. */
    pthread_mutex_lock(&waiters->lock);
    bool started = true;
    for (int i = 0; started && i < 2; i++)
        started = add_thread(waiters);
    pthread_mutex_unlock(&waiters->lock);
    if (started)
        return waiters;
    bh_module_ask(kernel->device_fd, BH_KERNEL_END, NULL);
    bh_waiters_stop(waiters);
    return NULL;
}

void bh_waiters_stop(struct bh_waiters *waiters)
{
    bh_workers_free(waiters->threads);
    g_queue_clear_full(&waiters->backlog, g_free);
    pthread_mutex_destroy(&waiters->lock);
    g_free(waiters);
}
