/* One StorageSet, with its realm, its nodes and the clients that write to it. Shards have no bytes.
 */
#pragma once

#include "server/repair/rules.h"
#include "tests/sim_cluster/call.h"

struct chunk {
    uint8_t group;
    uint8_t data_shards;
    uint8_t slots;  /* a mask; 0 until it is written */
    bool condemned; /* some node has deleted a shard of it as dead */
};

struct chunk_set {
    uint64_t words[MAX_CHUNKS / 64];
};

static inline bool set_has(const struct chunk_set *set, uint32_t chunk)
{
    return set->words[chunk / 64] >> chunk % 64 & 1;
}

static inline void set_add(struct chunk_set *set, uint32_t chunk)
{
    set->words[chunk / 64] |= UINT64_C(1) << chunk % 64;
}

/* The least member above `chunk`, or 0. */
uint32_t set_next(const struct chunk_set *set, uint32_t chunk);

/* What outlives a crash. */
struct target {
    uint64_t id;
    struct chunk_set chunks;                /* that it has any shard of */
    uint32_t shards[MAX_CHUNKS][MAX_WIDTH]; /* the map epoch of each; 0 if absent */
    struct bh_fence stored[GROUPS];
};

struct shard_write {
    struct host *client; /* NULL for a node's own */
    handler *answer;
    uint64_t target;
    uint64_t map_epoch;
    uint32_t chunk;
    uint32_t slot;
    bool refused;
};

/* One attempt to rebuild a node's slot in a group. */
struct rebuild {
    uint32_t attempt;
    bool running;
    struct bh_group_view view;
    uint32_t slot;
    struct bh_answers listed;
    struct bh_answers read;
    struct chunk_set wanted;
    struct chunk_set found[MAX_WIDTH];
    uint64_t finished_epoch;
};

struct node {
    struct host host;
    struct target target;
    bool leaving;
    uint64_t stalled_until_ms; /* its disk */

    const struct map *map; /* NULL until the first orders */
    struct bh_fence live[GROUPS];
    GPtrArray *writes; /* in flight */
    struct rebuild rebuilds[GROUPS];
    struct chunk_set asked;
    struct chunk_set dead;
    struct caller callers[FAMILIES];
};

struct report {
    uint32_t node;
    uint64_t target;
    bool leaving;
    struct {
        uint32_t slot;
        uint64_t epoch; /* 0 for none */
    } finished[GROUPS];
};

struct storage {
    bool simulated; /* some runs leave it out, since it keeps the families from idling */
    uint32_t data_shards;
    uint32_t parity_shards;
    uint32_t width;
    uint32_t target_count;
    struct node *owners[MAX_TARGETS];
    struct node nodes[MAX_NODES];
    struct chunk chunks[MAX_CHUNKS];
};

extern struct storage storage;

/* storage.c */

/* Fills in the realm's first map. */
void storage_format(struct map *map);
void storage_start(void);
void storage_stop(void);
/* NULL if it was wiped. */
struct target *storage_target(uint64_t id);

/* storage_watch.c */

/* After any release, or any loss of a shard. */
void storage_watch(void);
void storage_watch_drop(const struct target *target, uint32_t chunk, uint32_t slot);
/* What is still amiss, or NULL if all is protected and nothing else is stored. */
const char *storage_unhealed(void);

/* realm.c */

void realm_start(void);
call_service realm_take_report;
bool map_has_lost(const struct map *map, uint64_t target);
struct bh_group_view map_view(const struct map *map, uint32_t group);

/* volume.c */

call_service volume_reserve;
call_service volume_commit; /* `number` is the chunk */
call_service volume_evict;
bool volume_names(const struct volume *volume, uint32_t chunk);
struct chunk_set volume_judge(const struct volume *volume, const struct chunk_set *asked);

/* node.c */

void node_boot(struct node *node);
void node_crash(struct node *node);
/* Takes a struct shard_write. */
handler node_write;
uint64_t node_oldest_write(const struct node *node, uint32_t group);

/* node_rebuild.c */

/* Begins an attempt, if one is due. */
void node_rebuild(struct node *node, uint32_t group);

/* writers.c */

void writers_start(void);
