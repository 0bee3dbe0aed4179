/* The node's scheduler, shared by its threads. Every request passes it before it takes a buffer. */
#pragma once

#include "common/qos/scheduler.h"

#define BH_TURNSTILE_DEPTH_BYTES (4U << 20) /* for each target */

struct bh_turnstile;

/* Where the passes of one event loop come out. It is the turnstile's, but for `bell_fd`. */
struct bh_porch {
    int bell_fd; /* an eventfd, rung when another thread puts a pass here */
    GQueue passes;
};

/* One request's way through. Zero it before its first use. */
struct bh_pass {
    struct bh_ticket ticket;
    struct bh_porch *porch; /* NULL for a thread that blocks */
    GList link;             /* its data is set while it is in the porch */
    void *owner;            /* for the caller's use */
    bool starved;           /* it has had to wait for tokens */
};

/* `report_fd` is an eventfd, rung when reports should come sooner than they did. */
struct bh_turnstile *bh_turnstile_new(uint64_t depth_bytes, int report_fd);
void bh_turnstile_free(struct bh_turnstile *turnstile);

struct bh_flow *bh_turnstile_open(struct bh_turnstile *turnstile, struct bh_flow_id id);
/* Takes NULL too. */
void bh_turnstile_close(struct bh_turnstile *turnstile, struct bh_flow *flow);

/* Of a request that moves `units`. */
double bh_turnstile_load(uint32_t units);

/* For a pass with a porch and a ticket. True if it may start at once; else it comes to the porch.
 */
bool bh_turnstile_enter(struct bh_turnstile *turnstile, struct bh_pass *pass);
/*
 * The next pass of this porch that may start, or NULL. Ask until NULL after the bell and after a
 * leave that returns true. Take in new requests between two calls: they may deserve the next turn.
 */
struct bh_pass *bh_turnstile_collect(struct bh_turnstile *turnstile, struct bh_porch *porch);
/* It has finished, or gives up. Returns whether others wait for their turn. */
bool bh_turnstile_leave(struct bh_turnstile *turnstile, struct bh_pass *pass);

/* Waits for the turn of background work on this node's own drives. bh_turnstile_finish ends it. */
void bh_turnstile_await(struct bh_turnstile *turnstile, enum bh_wire_class class, uint32_t units,
                        struct bh_pass *pass);
void bh_turnstile_finish(struct bh_turnstile *turnstile, struct bh_pass *pass);

/* As the scheduler's. */
bool bh_turnstile_is_hurried(struct bh_turnstile *turnstile);
Bh__QosReport *bh_turnstile_report(struct bh_turnstile *turnstile);
void bh_turnstile_obey(struct bh_turnstile *turnstile, const Bh__QosOrders *orders);
