/* What the files of mds/replica share. */
#pragma once

#include "mds/replica/replica.h"

#define BH_RETRY_MS 100
#define BH_TAKE_OVER_MS 1000 /* between requests for a successor, and the life of one */
#define BH_FOLLOWERS_MAX (2 * BH_MEMBERS_MAX)

/* Another member, as the primary of this epoch sees it. */
struct bh_follower {
    uint64_t id;
    bool heard;
    bool has_copy;
    struct bh_position position;
    bool cannot_supply;
    bool probe_wanted;
    bool joining; /* waited for, so that it can enter the set */
    uint64_t sent_index;
    uint64_t sent_serial;
    uint64_t sent_ms;
    uint64_t told_change; /* of the roster */
    uint64_t acked_serial;
    uint64_t acked_stamp_ms;
    uint64_t rewound_serial;
    uint64_t quiet_since_ms; /* while an answer is owed */
    bool copying;
    uint64_t copy_index; /* the copy has at least this much */
    uint64_t next_copy_ms;
};

struct bh_lead {
    uint64_t epoch;          /* 0 while it is not the primary */
    bool settled;            /* it has served, so its log is the family's */
    struct bh_members doubt; /* of all that was proposed since the roster last changed */
    struct bh_follower followers[BH_FOLLOWERS_MAX];
    uint32_t follower_count;
    uint64_t serial;
    uint64_t wanted_ms;
    bool was_held_up;
    uint64_t progress_ms; /* when nothing was last held up */
    uint64_t lease_until_ms;
};

struct bh_replica {
    uint64_t self;
    const struct bh_replica_io *io;
    void *context;
    struct bh_replica_tuning tuning;

    bool has_copy;
    uint64_t promised;
    struct bh_tail tail;
    uint64_t released_index;
    uint64_t trimmed_index; /* the log's end when it was last seen to grow */
    uint64_t grown_ms;

    struct bh_roster roster;
    uint64_t seen_epoch; /* the highest in any message */
    bool swapping;
    uint64_t next_swap_ms;
    struct bh_members wanted;
    uint64_t wanted_primary;

    uint64_t acked_ms;
    uint64_t asked_until_ms; /* to take over from `asked_epoch` */
    uint64_t asked_epoch;
    uint64_t stood_ms; /* when it last began to seek promotion */
    uint64_t next_take_over_ms;
    uint64_t next_plea_ms;
    uint64_t dated_epoch; /* of the roster, which was first seen at `dated_ms` */
    uint64_t dated_ms;

    struct bh_members copying; /* to these, in any epoch */

    struct bh_lead lead;
    uint64_t served_epoch; /* 0 while nobody else writes the log */
    bool stopping;
};

/* replica.c */

bool bh_replica_alive(const struct bh_replica *replica, uint64_t member);
bool bh_replica_extend(struct bh_replica *replica, uint64_t epoch, GBytes *entry);
bool bh_replica_may_swap(const struct bh_replica *replica, uint64_t now_ms);
void bh_replica_swap(struct bh_replica *replica, const struct bh_roster *proposed);
void bh_replica_stop_serving(struct bh_replica *replica);
/* At most once in BH_TAKE_OVER_MS. With `member` 0, any live one in the set. */
void bh_replica_hand_over(struct bh_replica *replica, uint64_t member, uint64_t now_ms);

/* followers.c */

/* NULL for none. */
struct bh_follower *bh_follower_find(struct bh_replica *replica, uint64_t id);
/* Makes the list agree with the roster and the wish. */
void bh_followers_update(struct bh_replica *replica);
/* Whether outward effects wait for it. */
bool bh_follower_required(const struct bh_replica *replica, const struct bh_follower *follower);
/* Whether its log is a part of ours that the tail can extend. */
bool bh_follower_matched(const struct bh_replica *replica, const struct bh_follower *follower);
/* Whether it has answered, and only a copy can help it. */
bool bh_follower_astray(const struct bh_replica *replica, const struct bh_follower *follower);
bool bh_follower_responsive(const struct bh_replica *replica, const struct bh_follower *follower,
                            uint64_t now_ms);
void bh_follower_receive(struct bh_replica *replica, struct bh_follower *follower,
                         const struct bh_replica_message *message, uint64_t now_ms);
/* Sends what it lacks. Returns whether anything is still owed either way. */
bool bh_follower_feed(struct bh_replica *replica, struct bh_follower *follower, uint64_t now_ms);

/* primary.c */

/* Returns whether it waits for anything. */
bool bh_primary_step(struct bh_replica *replica, uint64_t now_ms);
