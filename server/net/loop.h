/* An event loop: one thread, with its ring, its buffers and its connections. */
#pragma once

#include "server/net/network.h"
#include "server/pool.h"

#include <stdatomic.h>

/* What a loop knows of a connection, whatever its transport. */
struct bh_guest {
    /* Closes the connection if it is overdue. Returns whether it still has a deadline. */
    bool (*inspect)(struct bh_guest *guest, uint64_t now_ms);
    /* The guest leaves in a later turn, or at the end of this one. */
    void (*close)(struct bh_guest *guest);
    GList link;
};

struct bh_loop {
    struct bh_service *service;
    const struct bh_network_limits *limits;
    GThread *thread;

    /* Any thread's. */
    atomic_uint load; /* connections, those on their way in too */
    atomic_bool stopping;
    GAsyncQueue *arrivals; /* sockets, each plus one */
    int bell_fd;

    /* The loop's own. */
    struct bh_ring ring;
    struct bh_pool *pool;
    GQueue guests;
    struct bh_completion bell, tick;
    uint64_t bell_count;
    bool ticking;
    uint64_t quiet_until_ms;
};

/* These three are for other threads. The loop borrows `limits`, and takes the socket. */
int bh_loop_start(uint32_t id, struct bh_service *service, const struct bh_network_limits *limits,
                  struct bh_loop **loop, struct bh_error *error);
void bh_loop_adopt(struct bh_loop *loop, int fd);
void bh_loop_stop(struct bh_loop *loop);

void bh_loop_enter(struct bh_loop *loop, struct bh_guest *guest);
void bh_loop_leave(struct bh_loop *loop, struct bh_guest *guest);

/* A guest has a deadline: inspect all of them, a few times a second, until none has. */
void bh_loop_watch(struct bh_loop *loop);

/* How long a guest may now hold a buffer while it waits for its peer. */
uint32_t bh_loop_patience_ms(const struct bh_loop *loop);

/* True at most once a second, so that peers cannot flood the log. */
bool bh_loop_may_complain(struct bh_loop *loop);
