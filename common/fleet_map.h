/* A checked copy of a StorageMap. Reference counted; only its atomic fields ever change. */
#pragma once

#include "common/fleet_node.h"
#include "proto/storage.pb-c.h"

/* Nodes, targets and groups each start with their id, and are sorted by it. */

struct bh_fleet_member {
    uint64_t id;
    bool hinted_up;
    struct bh_fleet_node *node;
};

struct bh_fleet_target {
    uint64_t id;
    uint32_t member; /* an index; means nothing for a lost target */
    bool lost;
    bool given_up; /* lost, and it will not come back */
    _Atomic uint64_t full_until_ms;
    _Atomic uint64_t failing_until_ms;
    _Atomic uint64_t denying_since_ms;
};

struct bh_fleet_rebuild {
    uint64_t epoch;                 /* 0 if the slot is whole */
    struct bh_fleet_target *former; /* NULL if it is given up, or is the holder again */
};

struct bh_fleet_group {
    uint64_t id;
    uint32_t weight;
    uint64_t fence_epoch;
    struct bh_fleet_target **slots;
    struct bh_fleet_rebuild *rebuilds; /* by slot; NULL if all are whole */
    _Atomic uint64_t stale_until_ms;   /* a node has said that a later map changes it */
};

struct bh_fleet_map {
    uint64_t epoch;
    uint32_t data_shards;
    uint32_t parity_shards;
    size_t member_count;
    size_t target_count;
    size_t group_count;
    struct bh_fleet_member *members;
    struct bh_fleet_target *targets;
    struct bh_fleet_group *groups;
    struct bh_fleet_target **slots; /* of all groups */
};

/*
 * NULL if `source` is malformed. Shares each node that `previous`, which may be NULL, has at the
 * same addresses. `timing` must outlive it.
 */
struct bh_fleet_map *bh_fleet_map_new(const Bh__StorageMap *source,
                                      const struct bh_fleet_map *previous, struct bh_fabric *fabric,
                                      const struct bh_fleet_timing *timing);
struct bh_fleet_map *bh_fleet_map_ref(struct bh_fleet_map *map);
void bh_fleet_map_unref(struct bh_fleet_map *map); /* takes NULL too */

/* NULL if there is none. */
const struct bh_fleet_member *bh_fleet_map_member(const struct bh_fleet_map *map, uint64_t id);
struct bh_fleet_group *bh_fleet_map_group(const struct bh_fleet_map *map, uint64_t id);
struct bh_fleet_target *bh_fleet_map_target(const struct bh_fleet_map *map, uint64_t id);
