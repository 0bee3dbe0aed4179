/*
 * One member's part in replicating one family: a state machine with no I/O and no clock.
 * docs/internals/realm.md has the rules. One thread calls, never from within a callback, and
 * follows every event with bh_replica_step. Messages may be lost, repeated, delayed and reordered.
 */
#pragma once

#include "mds/replica/roster.h"
#include "mds/replica/tail.h"

/* A member that acknowledges a message will not serve for this long. */
#define BH_READ_LEASE_MS 500
/* What outlasts that on any other clock. */
#define BH_LEASE_WAIT_MS (BH_READ_LEASE_MS + BH_READ_LEASE_MS / 10)

enum bh_replica_kind {
    BH_REPLICA_APPEND = 1, /* primary to member: the entry after `position`, or none as a probe */
    BH_REPLICA_ACK,        /* the answer: `position` ends the member's synced log */
    BH_REPLICA_PULL,       /* new primary to a member with a longer log */
    BH_REPLICA_SUPPLY,     /* the answer: the entry after `position`, if it has that */
    BH_REPLICA_TAKE_OVER,  /* primary to the member that should succeed it */
};

struct bh_replica_message {
    enum bh_replica_kind kind;
    uint64_t epoch;    /* the highest that the sender has promised */
    uint64_t serial;   /* echoed; 0 in a refusal, or a plea to be probed */
    uint64_t stamp_ms; /* echoed: when the primary sent it */
    struct bh_position position;
    GBytes *entry; /* or NULL */
    uint64_t entry_epoch;
    bool has_copy;           /* ACK */
    bool gap;                /* ACK: the log ends before the APPEND's position */
    uint64_t released_index; /* APPEND */
    struct bh_roster roster; /* the latest that the sender knows, or none */
};

/* What a copy of the store is meant to replace. */
struct bh_replica_offer {
    uint64_t epoch;
    bool has_copy;
    struct bh_position position;
};

struct bh_replica_io {
    void (*send)(void *context, uint64_t to, const struct bh_replica_message *message);
    /* The failure detector's opinion. Safety does not rest on it. */
    bool (*alive)(void *context, uint64_t member);
    /* These two are durable on return. After a failure the copy counts as lost. */
    int (*promise)(void *context, uint64_t epoch);
    int (*append)(void *context, uint64_t epoch, GBytes *entry);
    /* The rest only start something. Ends with bh_replica_swapped. `old` may be no roster. */
    void (*swap)(void *context, const struct bh_roster *old, const struct bh_roster *proposed);
    /*
     * Sends a checkpoint. Ends with bh_replica_copied. It may be installed even later, but only by
     * the replica that began to receive it.
     */
    void (*copy)(void *context, uint64_t to, const struct bh_replica_offer *offer);
    /* From here to bh_replica_stopped, the log is written by whoever serves the family. */
    void (*serve)(void *context, uint64_t epoch);
    void (*stop)(void *context);
};

struct bh_replica_tuning {
    uint64_t patience_ms; /* a member that is alive but does not answer is left out after this */
    uint64_t keep_bytes;  /* of released entries, for members that return */
};

/* Whatever was decided at `decided_ms`, with the log at `index`, may go out once this covers it. */
struct bh_release {
    uint64_t index;
    uint64_t lease_until_ms;
};

static inline bool bh_release_covers(struct bh_release release, uint64_t index, uint64_t decided_ms)
{
    return index <= release.index && decided_ms < release.lease_until_ms;
}

struct bh_replica;

/* It starts with no copy. `io` must outlive it. */
struct bh_replica *bh_replica_new(uint64_t self, const struct bh_replica_io *io, void *context,
                                  struct bh_replica_tuning tuning, uint64_t now_ms);
void bh_replica_free(struct bh_replica *replica);

/* The store is open, at start or after an install. Takes over `tail`, which ends its log. */
void bh_replica_opened(struct bh_replica *replica, uint64_t promised, struct bh_tail *tail);
/* The store has failed, or is gone. */
void bh_replica_lost(struct bh_replica *replica);

/* A value that etcd holds or once held. Older ones are ignored. */
void bh_replica_observe(struct bh_replica *replica, const struct bh_roster *roster);
/* Whatever the outcome, even none. Any roster that etcd answered with is observed first. */
void bh_replica_swapped(struct bh_replica *replica, uint64_t now_ms);
/* Where the family ought to be. `primary` may be 0 for no preference. */
void bh_replica_wish(struct bh_replica *replica, const struct bh_members *members,
                     uint64_t primary);
void bh_replica_receive(struct bh_replica *replica, uint64_t from,
                        const struct bh_replica_message *message, uint64_t now_ms);
void bh_replica_copied(struct bh_replica *replica, uint64_t to, uint64_t now_ms);
/* Asked just before a copy replaces the store. The copy must record the offer's epoch. */
bool bh_replica_accepts(const struct bh_replica *replica, const struct bh_replica_offer *offer);

/*
 * For a family whose roster etcd has lost: refuses all epochs below `epoch`, for good. Call again
 * until it is true; the log then stays as it is. Only a roster of a later epoch revives the family,
 * and none may be written before all members but one are fenced and BH_LEASE_WAIT_MS has passed.
 */
bool bh_replica_fence(struct bh_replica *replica, uint64_t epoch);

/* The server is writing this entry, and lets nothing out before its own sync. */
void bh_replica_written(struct bh_replica *replica, GBytes *entry);
/* The server has decided something. Keeps the lease going, or gets it back. */
void bh_replica_want(struct bh_replica *replica, uint64_t decided_ms);
void bh_replica_stopped(struct bh_replica *replica);

/* Does what is due. Returns when to call again if nothing else happens, or UINT64_MAX. */
uint64_t bh_replica_step(struct bh_replica *replica, uint64_t now_ms);

/* It can shrink. A server on another thread must see that before any `swap` takes effect. */
struct bh_release bh_replica_release(const struct bh_replica *replica);

struct bh_replica_state {
    bool has_copy;
    bool leading;
    bool serving; /* or stopping */
    uint64_t promised;
    struct bh_position last;
    struct bh_roster roster;
    uint64_t acked_ms; /* when it last answered a primary, or started */
};

struct bh_replica_state bh_replica_state(const struct bh_replica *replica);
