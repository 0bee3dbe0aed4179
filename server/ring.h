/* One thread's io_uring. Only the thread that made a ring may use it. */
#pragma once

#include "common/error.h"
#include "common/spin.h"

#include <glib.h>
#include <liburing.h>
#include <stdbool.h>

#define BH_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Embedded in whatever waits for an operation. `result` is a count or a negative errno. */
struct bh_completion {
    void (*done)(struct bh_completion *completion, int result);
};

/* Work for the end of a turn, when all that arrived together is known. */
struct bh_deferred {
    void (*run)(struct bh_deferred *deferred);
    GList link; /* its data is set while it is queued */
};

struct bh_ring {
    struct io_uring uring;
    uint32_t id; /* differs among the rings that share a target */
    uint64_t turn;
    uint64_t pending; /* operations that have not completed */
    GQueue deferred;
    bool polls; /* for a moment before it sleeps; its owner may set this */
    struct bh_spin spin;
    bh_look_fn *look; /* for queues that the ring does not see; its owner may set these too */
    void *look_context;
};

int bh_ring_init(struct bh_ring *ring, uint32_t id, struct bh_error *error);
/* Nothing may be pending. */
void bh_ring_clear(struct bh_ring *ring);

/* An entry for the caller to prepare; the next turn submits it. Never NULL. */
struct io_uring_sqe *bh_ring_entry(struct bh_ring *ring, struct bh_completion *completion);

/* Does nothing if it is queued already. */
void bh_ring_defer(struct bh_ring *ring, struct bh_deferred *deferred);

/* Submits and waits for a completion; then runs callbacks and deferred work. */
void bh_ring_turn(struct bh_ring *ring);
