#include "server/net/loop.h"

#include "common/clock.h"
#include "server/net/guest.h"
#include "server/net/rdma_connection.h"
#include "server/net/rdma_dock.h"
#include "server/net/tcp_connection.h"

#include <sys/eventfd.h>
#include <unistd.h>

#define QUEUE_PAIRS_PER_TURN 4
#define TICK_NS 200000000

struct launch {
    struct bh_loop *loop;
    uint32_t id;
    const GPtrArray *rdma_devices;
    int result;
    struct bh_error *error;
    GAsyncQueue *started;
};

static void on_tick(struct bh_completion *completion, int result)
{
    (void)result;
    struct bh_loop *loop = BH_OWNER(completion, struct bh_loop, tick);
    loop->ticking = false;
    uint64_t now_ms = bh_now_ms();
    for (GList *link = loop->guests.head; link; link = link->next) {
        struct bh_guest *guest = link->data;
        if (guest->kind->inspect(guest, now_ms))
            bh_loop_watch(loop);
    }
}

void bh_loop_watch(struct bh_loop *loop)
{
    static struct __kernel_timespec interval = {.tv_nsec = TICK_NS};
    if (loop->ticking)
        return;
    loop->ticking = true;
    io_uring_prep_timeout(bh_ring_entry(&loop->ring, &loop->tick), &interval, 0, 0);
}

static void await_bell(struct bh_loop *loop)
{
    io_uring_prep_read(bh_ring_entry(&loop->ring, &loop->bell), loop->bell_fd, &loop->bell_count,
                       sizeof loop->bell_count, 0);
}

static void on_bell(struct bh_completion *completion, int result)
{
    (void)result;
    struct bh_loop *loop = BH_OWNER(completion, struct bh_loop, bell);
    bool stopping = loop->stopping;
    bh_ring_defer(&loop->ring, &loop->collect);
    /* Making a queue pair blocks on a real device's firmware, so a crowd of them waits its turn. */
    unsigned allowance = stopping ? UINT_MAX : QUEUE_PAIRS_PER_TURN;
    for (struct bh_arrival *arrival; allowance && (arrival = g_async_queue_try_pop(loop->arrivals));
         g_free(arrival)) {
        allowance -= arrival->rdma.id != NULL;
        if (arrival->rdma.id)
            bh_rdma_connection_open(loop, arrival->rdma);
        else
            bh_tcp_connection_open(loop, arrival->fd);
    }
    if (!allowance)
        eventfd_write(loop->bell_fd, 1);
    if (!stopping) {
        await_bell(loop);
        return;
    }
    for (GList *link = loop->guests.head; link; link = link->next) {
        bh_guest_close(link->data);
        bh_guest_wake(link->data);
    }
    if (loop->dock)
        bh_rdma_dock_stop(loop->dock);
}

static gpointer run(gpointer context)
{
    struct launch *launch = context;
    struct bh_loop *loop = launch->loop;
    int rc = bh_ring_init(&loop->ring, launch->id, launch->error);
    if (rc == 0 && launch->rdma_devices) {
        rc = bh_rdma_dock_open(loop, launch->rdma_devices, launch->error);
        if (rc < 0)
            bh_ring_clear(&loop->ring);
    }
    launch->result = rc;
    GAsyncQueue *started = g_async_queue_ref(launch->started);
    g_async_queue_push(started, loop);
    g_async_queue_unref(started);
    if (rc < 0)
        return NULL;

    await_bell(loop);
    while (loop->ring.pending > 0)
        bh_ring_turn(&loop->ring);
    bh_assert(loop->guests.length == 0);
    bh_rdma_dock_free(loop->dock);
    bh_ring_clear(&loop->ring);
    return NULL;
}

int bh_loop_start(uint32_t id, struct bh_service *service, const struct bh_network_limits *limits,
                  const GPtrArray *rdma_devices, struct bh_loop **loop, struct bh_error *error)
{
    struct bh_pool *pool;
    int rc = bh_pool_new(limits->large_buffers, &pool, error);
    if (rc < 0)
        return rc;
    struct bh_loop *made = g_new(struct bh_loop, 1);
    *made = (struct bh_loop){.service = service,
                             .limits = limits,
                             .arrivals = g_async_queue_new(),
                             .bell_fd = eventfd(0, EFD_CLOEXEC),
                             .pool = pool,
                             .collect.run = bh_guests_collect,
                             .bell.done = on_bell,
                             .tick.done = on_tick};
    bh_assert(made->bell_fd >= 0);
    made->porch.bell_fd = made->bell_fd;

    /* A ring belongs to the thread that makes it. */
    struct launch launch = {made, id, rdma_devices, 0, error, g_async_queue_new()};
    made->thread = g_thread_new("loop", run, &launch);
    g_async_queue_pop(launch.started);
    g_async_queue_unref(launch.started);
    if (launch.result < 0)
        bh_loop_stop(made);
    else
        *loop = made;
    return launch.result;
}

void bh_loop_adopt(struct bh_loop *loop, struct bh_arrival arrival)
{
    loop->load++;
    g_async_queue_push(loop->arrivals, g_memdup2(&arrival, sizeof arrival));
    eventfd_write(loop->bell_fd, 1);
}

void bh_loop_stop(struct bh_loop *loop)
{
    loop->stopping = true;
    eventfd_write(loop->bell_fd, 1);
    g_thread_join(loop->thread);
    bh_pool_free(loop->pool);
    g_async_queue_unref(loop->arrivals);
    close(loop->bell_fd);
    g_free(loop);
}

uint32_t bh_loop_patience_ms(const struct bh_loop *loop)
{
    return bh_pool_has_waiters(loop->pool) ? loop->limits->crowded_stall_ms
                                           : loop->limits->stall_ms;
}

bool bh_loop_may_complain(struct bh_loop *loop)
{
    uint64_t now_ms = bh_now_ms();
    if (now_ms < loop->quiet_until_ms)
        return false;
    loop->quiet_until_ms = now_ms + 1000;
    return true;
}
