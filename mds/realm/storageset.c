/* What follows from a StorageSet's record and its nodes' reports: groups, weights and the map. */
#include "mds/realm/model.h"

#include "mds/realm/placement.h"

static struct bh_placement placement_of(const struct bh_realm *realm,
                                        const Bh__StorageSetRecord *set, GArray *targets)
{
    for (size_t i = 0; i < set->n_nodes; i++) {
        const struct bh_node *node = bh_model_node(realm, set->nodes[i]);
        for (size_t j = 0; j < node->record->n_targets; j++) {
            const struct bh_target *from = &node->targets[j];
            struct bh_placement_target target = {from->record->id, set->nodes[i],
                                                 bh_target_usable(from->record),
                                                 from->capacity_bytes, from->free_bytes};
            g_array_append_val(targets, target);
        }
    }
    return (struct bh_placement){
        .data_shards = set->data_shards,
        .parity_shards = set->parity_shards,
        .targets = (const struct bh_placement_target *)targets->data,
        .target_count = targets->len,
        .slots = set->slots,
        .group_count = bh_storageset_groups(set),
    };
}

GArray *bh_storageset_plan(const struct bh_realm *realm, const Bh__StorageSetRecord *set)
{
    g_autoptr(GArray) targets = g_array_new(FALSE, FALSE, sizeof(struct bh_placement_target));
    struct bh_placement placement = placement_of(realm, set, targets);
    g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_vals(slots, set->slots, (guint)set->n_slots);
    return bh_placement_extend(&placement, set->id + slots->len, slots) ? g_steal_pointer(&slots)
                                                                        : NULL;
}

static void fill_map(const struct bh_realm *realm, const struct bh_storageset *set,
                     size_t target_count, GPtrArray *arena, Bh__StorageMap *map)
{
    const Bh__StorageSetRecord *record = set->record;
    map->data_shards = record->data_shards;
    map->parity_shards = record->parity_shards;
    map->nodes = bh_arena_take(arena, record->n_nodes, sizeof(void *));
    map->targets = bh_arena_take(arena, target_count, sizeof(void *));
    map->groups = bh_arena_take(arena, set->weights->len, sizeof(void *));
    for (size_t i = 0; i < record->n_nodes; i++) {
        const struct bh_node *from = bh_model_node(realm, record->nodes[i]);
        Bh__MapNode *node = bh_arena_message(arena, &bh__map_node__descriptor);
        node->id = from->record->id;
        node->address = from->record->address;
        node->up = from->connection || from->awaited;
        map->nodes[map->n_nodes++] = node;
        for (size_t j = 0; j < from->record->n_targets; j++) {
            Bh__MapTarget *target = bh_arena_message(arena, &bh__map_target__descriptor);
            target->id = from->record->targets[j]->id;
            target->node = node->id;
            target->lost = from->record->targets[j]->lost;
            map->targets[map->n_targets++] = target;
        }
    }
    for (uint32_t i = 0; i < set->weights->len; i++) {
        Bh__StripeGroup *group = bh_arena_message(arena, &bh__stripe_group__descriptor);
        group->id = i + 1;
        group->n_targets = bh_storageset_width(record);
        group->targets = &record->slots[i * group->n_targets];
        group->weight = g_array_index(set->weights, uint32_t, i);
        map->groups[map->n_groups++] = group;
    }
}

static GBytes *pack_map(const Bh__StorageMap *map)
{
    uint8_t *packed = g_malloc(bh__storage_map__get_packed_size(map));
    return g_bytes_new_take(packed, bh__storage_map__pack(map, packed));
}

void bh_storageset_refresh(struct bh_realm *realm, struct bh_storageset *set)
{
    g_autoptr(GArray) targets = g_array_new(FALSE, FALSE, sizeof(struct bh_placement_target));
    struct bh_placement placement = placement_of(realm, set->record, targets);
    g_array_set_size(set->weights, (guint)placement.group_count);
    bh_placement_weigh(&placement, (uint32_t *)set->weights->data);
    uint64_t capacity_bytes;
    uint64_t free_bytes;
    bh_placement_space(&placement, &capacity_bytes, &free_bytes);

    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__StorageMap map = BH__STORAGE_MAP__INIT;
    fill_map(realm, set, targets->len, arena, &map);
    map.epoch = set->epoch;
    GBytes *packed = pack_map(&map);
    if (!set->map || !g_bytes_equal(packed, set->map)) {
        g_bytes_unref(packed);
        map.epoch = MAX(set->epoch, (uint64_t)realm->header->starts << 32) + 1;
        packed = pack_map(&map);
    }
    set->refreshed_ms = realm->now_ms;
    pthread_mutex_lock(&realm->lock);
    g_bytes_unref(set->map);
    set->map = packed;
    set->epoch = map.epoch;
    set->capacity_bytes = capacity_bytes;
    set->free_bytes = free_bytes;
    pthread_mutex_unlock(&realm->lock);
}
