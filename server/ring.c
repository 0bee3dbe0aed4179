#include "server/ring.h"

#define SUBMISSION_ENTRIES 256
#define COMPLETION_ENTRIES 4096

int bh_ring_init(struct bh_ring *ring, uint32_t id, struct bh_error *error)
{
    *ring = (struct bh_ring){.id = id};
    struct io_uring_params parameters = {
        .cq_entries = COMPLETION_ENTRIES,
        .flags = IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER |
                 IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
    };
    int rc = io_uring_queue_init_params(SUBMISSION_ENTRIES, &ring->uring, &parameters);
    if (rc < 0)
        return bh_fail(error, rc,
                       "cannot set up io_uring: %s; use Linux 6.1 or later, and allow io_uring "
                       "in sysctl kernel.io_uring_disabled and in any seccomp profile",
                       g_strerror(-rc));
    return 0;
}

void bh_ring_clear(struct bh_ring *ring)
{
    bh_assert(ring->pending == 0);
    io_uring_queue_exit(&ring->uring);
}

static void check_entered(int rc)
{
    if (rc == -EAGAIN || rc == -ENOMEM)
        g_usleep(1000);
    else
        bh_assert(rc >= 0 || rc == -EINTR || rc == -EBUSY);
}

struct io_uring_sqe *bh_ring_entry(struct bh_ring *ring, struct bh_completion *completion)
{
    struct io_uring_sqe *entry;
    while (!(entry = io_uring_get_sqe(&ring->uring)))
        check_entered(io_uring_submit(&ring->uring));
    io_uring_sqe_set_data(entry, completion);
    ring->pending++;
    return entry;
}

void bh_ring_defer(struct bh_ring *ring, struct bh_deferred *deferred)
{
    if (deferred->link.data)
        return;
    deferred->link.data = deferred;
    g_queue_push_tail_link(&ring->deferred, &deferred->link);
}

static bool has_news(const struct bh_ring *ring)
{
    return io_uring_cq_ready(&ring->uring) ||
           (IO_URING_READ_ONCE(*ring->uring.sq.kflags) & IORING_SQ_TASKRUN);
}

static bool look(const struct bh_ring *ring, bool sleeping)
{
    return ring->look && ring->look(ring->look_context, sleeping);
}

static void await_completion(struct bh_ring *ring)
{
    bool seen = false;
    if (ring->polls && bh_spin_begin(&ring->spin)) {
        check_entered(io_uring_submit(&ring->uring));
        while (!has_news(ring) && !(seen = look(ring, false)) && bh_spin_again(&ring->spin))
            continue;
    }
    /* Task work need not end in a completion, so it may yet sleep. */
    bool may_sleep = !seen && !io_uring_cq_ready(&ring->uring);
    seen = seen || look(ring, may_sleep);
    check_entered(io_uring_submit_and_wait(&ring->uring, seen || !may_sleep ? 0 : 1));
    if (ring->polls)
        bh_spin_end(&ring->spin);
}

void bh_ring_turn(struct bh_ring *ring)
{
    await_completion(ring);
    ring->turn++;

    for (unsigned ready = io_uring_cq_ready(&ring->uring); ready > 0; ready--) {
        struct io_uring_cqe *event = NULL;
        bh_assert(io_uring_peek_cqe(&ring->uring, &event) == 0 && event);
        struct bh_completion *completion = io_uring_cqe_get_data(event);
        int result = event->res;
        io_uring_cqe_seen(&ring->uring, event);
        ring->pending--;
        completion->done(completion, result);
    }

    GList *link;
    while ((link = g_queue_pop_head_link(&ring->deferred))) {
        struct bh_deferred *deferred = g_steal_pointer(&link->data);
        deferred->run(deferred);
    }
}
