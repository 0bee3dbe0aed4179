/* An MDS: the real replicas and wishes, in a stand-in for mds/cluster and the stores. */
#pragma once

#include "mds/replica/replica.h"
#include "proto/control.pb-c.h"
#include "tests/sim_cluster/call.h"

#define MAX_MEMBERS 24 /* an MDS is a new member after each wipe */
#define FAILOVER_MS 1000

/* A family's store. It outlives a crash. */
struct store {
    const struct entry *log; /* NULL if it is absent or damaged */
    const struct entry *unsynced;
    uint64_t promised;
};

/* The thread that serves a family, and its loan. */
struct server {
    uint64_t epoch; /* 0 while there is none */
    uint64_t loan;  /* differs each time */
    bool ended;
    bool busy; /* a round is due or under way */
    const struct entry *writing;
    struct bh_release release;
    uint64_t wanted_ms;
    GArray *calls; /* first those that wait for their release, then this round's, then new ones */
    guint held_count;
    guint served_count;
};

struct holding {
    struct mds *mds;
    enum family family;
    struct store store;
    struct bh_replica *replica;
    uint32_t generation; /* of the replica */
    uint64_t timer_ms;
    bool wanted;
    const void *transfer; /* the last that began to arrive */
    struct server server;
};

struct member {
    uint64_t id;
    struct mds *mds;
    Bh__MdsState state;
};

/* A member, as one MDS sees it. */
struct opinion {
    Bh__MdsState state;
    bool alive;
    uint64_t since_ms;
    uint64_t heard_ms;
    uint64_t lie_until_ms;
    uint8_t told; /* the flags that the wishes were last made from */
};

struct mds {
    struct host host;
    uint64_t id; /* 0 while it is not a part of the realm */
    struct holding holdings[FAMILIES];
    uint64_t task_ms;   /* when the last task from a server arrives */
    uint32_t crash_in;  /* this many writes from now; 0 for never */
    bool crash_in_sync; /* of its next own entry, which it has shipped by then */
    uint64_t next_poll_ms;
    uint32_t opinion_count; /* by the index of the member in etcd */
    struct opinion opinions[MAX_MEMBERS];
};

extern struct mds mdses[MAX_MDS];

/* mds.c */

void mds_start(uint32_t count);
void mds_stop(void);
/* NULL if that disk is gone. */
struct mds *mds_find(uint64_t id);
/* Makes it a new member with an empty disk. It must be down. */
void mds_format(struct mds *mds);
void mds_boot(struct mds *mds);
/* It starts again by itself after `down_ms`, which may be NEVER. */
void mds_crash(struct mds *mds, uint64_t down_ms);
/* Called for each write. True if it crashes there, and then the write may or may not happen. */
bool mds_crashes_in_write(struct mds *mds, enum event event);
bool mds_thinks_alive(const struct mds *mds, uint64_t id);

/* holding.c */

void holding_boot(struct holding *holding);
void holding_open(struct holding *holding);
void holding_step(struct holding *holding);
void holding_fail(struct holding *holding);

/* copy.c */

void copy_send(void *context, uint64_t to, const struct bh_replica_offer *offer);

/* server.c */

void server_start(void *context, uint64_t epoch);
void server_stop(void *context);
void server_publish(struct holding *holding);
/* False if the family is not served here. */
bool server_take(struct holding *holding, const struct call *call);
/* At a crash. */
void server_drop(struct holding *holding);
bool server_has_lease(const struct holding *holding);
