/* A client's side of leases, as state machines with no I/O and no clock. */
#pragma once

#include "proto/mount.pb-c.h"

#include <stdbool.h>

enum bh_use {
    BH_USE_ANY,   /* mode, owner and xattrs, which no other host changes under any lease */
    BH_USE_READ,  /* all attributes, entries and data */
    BH_USE_WRITE, /* to buffer writes */
    BH_USE_EXCLUSIVE,
};

/* Zero is no lease. */
struct bh_lease {
    uint64_t serial;
    Bh__LeaseMode mode;
    Bh__LeaseMode keep; /* what a recall leaves */
    uint32_t pins;      /* calls at work under it; a recall waits for them */
    bool recalled;
    bool held_open; /* the MDS has been told that the file is open here */
};

/* Whether the lease is still held. Enough to answer from the cache, if nothing keeps the answer. */
bool bh_lease_covers(const struct bh_lease *lease, enum bh_use use);
/* Whether it will also outlast any recall under way, so that new work may start under it. */
bool bh_lease_allows(const struct bh_lease *lease, enum bh_use use);

/* Returns whether the state that came with the grant replaces the cached one. */
bool bh_lease_grant(struct bh_lease *lease, Bh__LeaseMode mode, uint64_t serial);
/* Returns false if no more than `keep` is held anyway. */
bool bh_lease_recall(struct bh_lease *lease, Bh__LeaseMode keep);

/* What still depends on a lease. */
struct bh_dependants {
    bool clean_pages;
    bool writable_pages;
    bool uncommitted;
    bool outer_attr;
    bool outer_names;
};

enum bh_recall_step {
    BH_RECALL_WAIT,
    BH_RECALL_DROP_PAGES,
    BH_RECALL_COMMIT,
    BH_RECALL_DROP_ATTR,
    BH_RECALL_DROP_NAMES,
    BH_RECALL_RELEASE,
};

enum bh_recall_step bh_lease_next_step(const struct bh_lease *lease,
                                       const struct bh_dependants *dependants);
/* Ends a recall, if there is one, and returns what to tell the MDS. */
Bh__Lease bh_lease_release(struct bh_lease *lease, uint64_t ino, bool open);
/* After an eviction. */
void bh_lease_void(struct bh_lease *lease);

/* The time for which all of a client's leases hold. Zero has expired. */
struct bh_term {
    _Atomic uint64_t until_ms;
    uint32_t length_ms;
};

/* The MDS has answered the latest heartbeat, which left at `sent_ms`. */
void bh_term_renew(struct bh_term *term, uint64_t sent_ms, uint32_t length_ms);
uint64_t bh_term_left_ms(const struct bh_term *term, uint64_t now_ms);
