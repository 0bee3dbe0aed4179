#include "common/workers.h"

#include "common/error.h"

#include <glib.h>
#include <signal.h>

struct worker {
    struct bh_workers *workers;
    pthread_t thread;
    pthread_cond_t woken;
    void *job;                /* handed over while it was idle */
    struct worker *next;      /* of all */
    struct worker *next_idle; /* the one that has been idle for longer */
};

struct waiting_job {
    void *job;
    struct waiting_job *next;
};

struct bh_workers {
    const char *name;
    uint32_t max_threads;
    bh_job_fn *run;
    void *context;

    pthread_mutex_t lock; /* for all below, and each worker's `job` */
    struct worker *all;
    struct worker *idle;
    uint32_t thread_count;
    struct waiting_job *first;
    struct waiting_job **end;
    bool stopping;
};

int bh_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); /* a crash is the thread's own, and must reach any handler */
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int rc = -pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (rc == 0)
        pthread_setname_np(*thread, name);
    return rc;
}

/* With the lock. NULL once there is nothing left to wait for. */
static void *await_job(struct worker *worker)
{
    struct bh_workers *workers = worker->workers;
    if (!worker->job && workers->first) {
        g_autofree struct waiting_job *waiting = workers->first;
        workers->first = waiting->next;
        if (!workers->first)
            workers->end = &workers->first;
        return waiting->job;
    }
    if (!worker->job && !workers->stopping) {
        worker->next_idle = workers->idle;
        workers->idle = worker;
        while (!worker->job && !workers->stopping)
            pthread_cond_wait(&worker->woken, &workers->lock);
    }
    return g_steal_pointer(&worker->job);
}

static void *work(void *context)
{
    struct worker *worker = context;
    struct bh_workers *workers = worker->workers;
    pthread_mutex_lock(&workers->lock);
    for (void *job; (job = await_job(worker));) {
        pthread_mutex_unlock(&workers->lock);
        workers->run(job, workers->context);
        pthread_mutex_lock(&workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static void free_worker(struct worker *worker)
{
    pthread_cond_destroy(&worker->woken);
    g_free(worker);
}

/* With the lock. `job` may be NULL. */
static int start_worker(struct bh_workers *workers, void *job)
{
    if (workers->thread_count == workers->max_threads || workers->stopping)
        return -EAGAIN;
    struct worker *worker = g_new(struct worker, 1);
    *worker = (struct worker){.workers = workers, .job = job, .next = workers->all};
    pthread_cond_init(&worker->woken, NULL);
    int rc = bh_thread_start(&worker->thread, workers->name, work, worker);
    if (rc < 0) {
        free_worker(worker);
        return rc;
    }
    workers->all = worker;
    workers->thread_count++;
    return 0;
}

int bh_workers_start(struct bh_workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    int rc = workers->thread_count ? 0 : start_worker(workers, NULL);
    pthread_mutex_unlock(&workers->lock);
    return rc;
}

static bool push(struct bh_workers *workers, void *job, bool may_wait)
{
    pthread_mutex_lock(&workers->lock);
    struct worker *worker = workers->idle;
    bool taken = worker || start_worker(workers, job) == 0;
    if (worker) {
        workers->idle = worker->next_idle;
        worker->job = job;
    } else if (!taken && may_wait) {
        bh_assert(workers->thread_count > 0);
        struct waiting_job *waiting = g_new(struct waiting_job, 1);
        *waiting = (struct waiting_job){job, NULL};
        *workers->end = waiting;
        workers->end = &waiting->next;
    }
    pthread_mutex_unlock(&workers->lock);
    if (worker)
        pthread_cond_signal(&worker->woken);
    return taken;
}

void bh_workers_push(struct bh_workers *workers, void *job)
{
    push(workers, job, true);
}

bool bh_workers_offer(struct bh_workers *workers, void *job)
{
    return push(workers, job, false);
}

struct bh_workers *bh_workers_new(const char *name, uint32_t max_threads, bh_job_fn *run,
                                  void *context)
{
    struct bh_workers *workers = g_new(struct bh_workers, 1);
    *workers = (struct bh_workers){.name = name,
                                   .max_threads = max_threads,
                                   .run = run,
                                   .context = context,
                                   .end = &workers->first};
    pthread_mutex_init(&workers->lock, NULL);
    return workers;
}

void bh_workers_free(struct bh_workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    for (; workers->idle; workers->idle = workers->idle->next_idle)
        pthread_cond_signal(&workers->idle->woken);
    pthread_mutex_unlock(&workers->lock);

    /* A job that is still running may signal any worker, so none is freed before all have ended. */
    for (const struct worker *worker = workers->all; worker; worker = worker->next)
        pthread_join(worker->thread, NULL);
    for (struct worker *worker = workers->all, *next; worker; worker = next) {
        next = worker->next;
        free_worker(worker);
    }
    bh_assert(!workers->first);
    pthread_mutex_destroy(&workers->lock);
    g_free(workers);
}
