#include "common/fleet_map.h"

#include "common/erasure.h"

#include <stdlib.h>
#include <string.h>

#define MAX_NODES 65536
#define MAX_ENTRIES (1 << 20) /* of targets, and of groups */

static int compare_ids(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* Whether the ids are distinct. */
static bool sort_by_id(void *entries, size_t count, size_t size)
{
    if (count)
        qsort(entries, count, size, compare_ids);
    for (size_t i = 1; i < count; i++) {
        if (!compare_ids((char *)entries + (i - 1) * size, (char *)entries + i * size))
            return false;
    }
    return true;
}

static void *find_by_id(uint64_t id, const void *entries, size_t count, size_t size)
{
    return count ? bsearch(&id, entries, count, size, compare_ids) : NULL;
}

const struct bh_fleet_member *bh_fleet_map_member(const struct bh_fleet_map *map, uint64_t id)
{
    return find_by_id(id, map->members, map->member_count, sizeof(*map->members));
}

struct bh_fleet_target *bh_fleet_map_target(const struct bh_fleet_map *map, uint64_t id)
{
    return find_by_id(id, map->targets, map->target_count, sizeof(*map->targets));
}

struct bh_fleet_group *bh_fleet_map_group(const struct bh_fleet_map *map, uint64_t id)
{
    return find_by_id(id, map->groups, map->group_count, sizeof(*map->groups));
}

static bool copy_nodes(struct bh_fleet_map *map, const Bh__StorageMap *source,
                       const struct bh_fleet_map *previous, struct bh_fabric *fabric,
                       const struct bh_fleet_timing *timing)
{
    map->member_count = source->n_nodes;
    map->members = g_new(struct bh_fleet_member, source->n_nodes);
    for (size_t i = 0; i < source->n_nodes; i++) {
        const Bh__MapNode *node = source->nodes[i];
        const struct bh_fleet_member *old =
            previous ? bh_fleet_map_member(previous, node->id) : NULL;
        bool same = old && bh_fleet_node_is_at(old->node, node);
        map->members[i] = (struct bh_fleet_member){
            .id = node->id,
            .hinted_up = node->up,
            .node = same ? bh_fleet_node_ref(old->node) : bh_fleet_node_new(node, fabric, timing),
        };
    }
    return sort_by_id(map->members, map->member_count, sizeof(*map->members));
}

static bool copy_targets(struct bh_fleet_map *map, const Bh__StorageMap *source)
{
    map->target_count = source->n_targets;
    map->targets = g_new(struct bh_fleet_target, source->n_targets);
    for (size_t i = 0; i < source->n_targets; i++) {
        const Bh__MapTarget *target = source->targets[i];
        const struct bh_fleet_member *member = bh_fleet_map_member(map, target->node);
        if (!member && !target->lost)
            return false;
        map->targets[i] = (struct bh_fleet_target){
            .id = target->id,
            .member = member ? (uint32_t)(member - map->members) : 0,
            .lost = target->lost,
            .given_up = target->lost && target->given_up,
        };
    }
    return sort_by_id(map->targets, map->target_count, sizeof(*map->targets));
}

/* Two slots on one node would let m failures take more than m shards. */
static bool fill_slots(const struct bh_fleet_map *map, const Bh__StripeGroup *group,
                       struct bh_fleet_target **slots)
{
    for (size_t slot = 0; slot < group->n_targets; slot++) {
        struct bh_fleet_target *target = bh_fleet_map_target(map, group->targets[slot]);
        if (!target)
            return false;
        for (size_t other = 0; other < slot && !target->lost; other++) {
            if (!slots[other]->lost && slots[other]->member == target->member)
                return false;
        }
        slots[slot] = target;
    }
    return true;
}

static bool copy_rebuilds(const struct bh_fleet_map *map, const Bh__StripeGroup *source,
                          struct bh_fleet_group *group)
{
    if (source->n_rebuilds)
        group->rebuilds = g_new0(struct bh_fleet_rebuild, source->n_targets);
    for (size_t i = 0; i < source->n_rebuilds; i++) {
        const Bh__Rebuild *rebuild = source->rebuilds[i];
        if (rebuild->slot >= source->n_targets || !rebuild->epoch ||
            rebuild->epoch > source->fence_epoch)
            return false;
        struct bh_fleet_target *former = bh_fleet_map_target(map, rebuild->former_target);
        bool usable = former && !former->given_up && former != group->slots[rebuild->slot];
        group->rebuilds[rebuild->slot] =
            (struct bh_fleet_rebuild){rebuild->epoch, usable ? former : NULL};
    }
    return true;
}

static bool copy_groups(struct bh_fleet_map *map, const Bh__StorageMap *source)
{
    size_t width = map->data_shards + map->parity_shards;
    map->group_count = source->n_groups;
    map->groups = g_new0(struct bh_fleet_group, source->n_groups);
    map->slots = g_malloc_n(source->n_groups * width, sizeof(void *));
    for (size_t i = 0; i < source->n_groups; i++) {
        const Bh__StripeGroup *group = source->groups[i];
        map->groups[i] = (struct bh_fleet_group){.id = group->id,
                                                 .weight = group->weight,
                                                 .fence_epoch = group->fence_epoch,
                                                 .slots = map->slots + i * width};
        if (group->n_targets != width || !fill_slots(map, group, map->groups[i].slots) ||
            group->fence_epoch > map->epoch || !copy_rebuilds(map, group, &map->groups[i]))
            return false;
    }
    return sort_by_id(map->groups, map->group_count, sizeof(*map->groups));
}

struct bh_fleet_map *bh_fleet_map_new(const Bh__StorageMap *source,
                                      const struct bh_fleet_map *previous, struct bh_fabric *fabric,
                                      const struct bh_fleet_timing *timing)
{
    if (bh_erasure_check(source->data_shards, source->parity_shards, NULL) ||
        source->n_nodes > MAX_NODES || source->n_targets > MAX_ENTRIES ||
        source->n_groups > MAX_ENTRIES)
        return NULL;

    struct bh_fleet_map *map = g_atomic_rc_box_new0(struct bh_fleet_map);
    map->epoch = source->epoch;
    map->data_shards = source->data_shards;
    map->parity_shards = source->parity_shards;
    if (copy_nodes(map, source, previous, fabric, timing) && copy_targets(map, source) &&
        copy_groups(map, source))
        return map;
    bh_fleet_map_unref(map);
    return NULL;
}

struct bh_fleet_map *bh_fleet_map_ref(struct bh_fleet_map *map)
{
    return g_atomic_rc_box_acquire(map);
}

static void clear_map(void *data)
{
    struct bh_fleet_map *map = data;
    for (size_t i = 0; i < map->member_count; i++)
        bh_fleet_node_unref(map->members[i].node);
    for (size_t i = 0; i < map->group_count; i++)
        g_free(map->groups[i].rebuilds);
    g_free(map->members);
    g_free(map->targets);
    g_free(map->groups);
    g_free((void *)map->slots);
}

void bh_fleet_map_unref(struct bh_fleet_map *map)
{
    if (map)
        g_atomic_rc_box_release_full(map, clear_map);
}
