/* An event loop: one thread, with its ring, its buffers and its connections. */
#pragma once

#include "server/net/network.h"
#include "server/pool.h"

#include <stdatomic.h>

struct bh_loop {
    struct bh_service *service;
    const struct bh_network_limits *limits;
    GThread *thread;

    /* Any thread's. */
    atomic_uint load; /* connections, those on their way in too */
    atomic_bool stopping;
    GAsyncQueue *arrivals; /* of struct bh_arrival */
    int bell_fd;

    /* The loop's own. */
    struct bh_ring ring;
    struct bh_pool *pool;
    struct bh_rdma_dock *dock; /* NULL without RDMA */
    GQueue guests;
    struct bh_porch porch;
    struct bh_deferred collect;
    struct bh_completion bell, tick;
    uint64_t bell_count;
    bool ticking;
    uint64_t quiet_until_ms;
};

/* A new connection: over RDMA if `rdma.id` is set, and else the socket `fd`. */
struct bh_arrival {
    int fd;
    struct bh_rdma_arrival rdma;
};

/* These three are for other threads. The loop borrows `limits`; `rdma_devices` may be NULL. */
int bh_loop_start(uint32_t id, struct bh_service *service, const struct bh_network_limits *limits,
                  const GPtrArray *rdma_devices, struct bh_loop **loop, struct bh_error *error);
void bh_loop_adopt(struct bh_loop *loop, struct bh_arrival arrival);
void bh_loop_stop(struct bh_loop *loop);

/* A guest has a deadline: inspect all of them, a few times a second, until none has. */
void bh_loop_watch(struct bh_loop *loop);

/* How long a guest may now hold a buffer while it waits for its peer. */
uint32_t bh_loop_patience_ms(const struct bh_loop *loop);

/* True at most once a second, so that peers cannot flood the log. */
bool bh_loop_may_complain(struct bh_loop *loop);
