/* What follows from a StorageSet's record and its nodes' reports: groups, weights and the map. */
#include "mds/realm/network.h"

#include "mds/realm/placement.h"

#include <string.h>

static int by_domain(const void *a, const void *b)
{
    const struct bh_repair_target *left = a;
    const struct bh_repair_target *right = b;
    if (left->domain != right->domain)
        return left->domain < right->domain ? -1 : 1;
    return (left->id > right->id) - (left->id < right->id);
}

static struct bh_repair_target survey_target(const struct bh_realm *realm,
                                             const Bh__StorageSetRecord *set,
                                             const struct bh_target *target)
{
    const struct bh_node *node = target->node;
    struct bh_repair_facts facts = {
        .given_up = target->record->given_up,
        .broken = target->record->lost || target->record->failed,
        .node_up = node->connection || node->awaited,
        .maintenance = node->record->maintenance,
        .leaving = target->record->draining || node->record->draining ||
                   bh_model_is_leaving(set, node->record->id),
        .down_ms = realm->now_ms - node->down_ms,
        .grace_ms = set->grace_sec * UINT64_C(1000),
    };
    return (struct bh_repair_target){
        .id = target->record->id,
        .node = node->record->id,
        .health = bh_repair_judge(&facts),
        .leaving = facts.leaving,
        .closed = facts.maintenance,
        .free_bytes = target->free_bytes + target->reserve_bytes,
        .used_bytes = target->used_bytes,
    };
}

GArray *bh_storageset_survey(const struct bh_realm *realm, const Bh__StorageSetRecord *set)
{
    GArray *targets = g_array_new(FALSE, FALSE, sizeof(struct bh_repair_target));
    /* A rack goes by the id of its first node. */
    g_autoptr(GHashTable) racks = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < set->n_nodes; i++) {
        const struct bh_node *node = bh_model_node(realm, set->nodes[i]);
        char *rack = bh_node_rack(node->record);
        const uint64_t *first = g_hash_table_lookup(racks, rack);
        if (!first && rack[0])
            g_hash_table_insert(racks, rack, &set->nodes[i]);
        for (size_t j = 0; j < node->record->n_targets; j++) {
            struct bh_repair_target target = survey_target(realm, set, &node->targets[j]);
            target.domain = first ? *first : set->nodes[i];
            g_array_append_val(targets, target);
        }
    }
    g_array_sort(targets, by_domain);
    return targets;
}

static bool stays(const struct bh_realm *realm, const struct bh_repair_target *target)
{
    return !target->leaving && bh_target_usable(bh_model_target(realm, target->id)->record);
}

uint32_t bh_storageset_domains(const struct bh_realm *realm, const GArray *targets)
{
    uint32_t count = 0;
    uint64_t last = 0;
    for (guint i = 0; i < targets->len; i++) {
        const struct bh_repair_target *target = &g_array_index(targets, struct bh_repair_target, i);
        if (stays(realm, target) && target->domain != last) {
            last = target->domain;
            count++;
        }
    }
    return count;
}

/* In the order of the survey. */
static struct bh_placement_target *place_targets(const struct bh_realm *realm, const GArray *survey)
{
    struct bh_placement_target *targets = g_new0(struct bh_placement_target, survey->len + 1);
    for (guint i = 0; i < survey->len; i++) {
        const struct bh_repair_target *from = &g_array_index(survey, struct bh_repair_target, i);
        const struct bh_target *target = bh_model_target(realm, from->id);
        targets[i] = (struct bh_placement_target){from->id, from->domain, stays(realm, from),
                                                  target->capacity_bytes, target->free_bytes};
    }
    return targets;
}

static struct bh_placement placement_of(const Bh__StorageSetRecord *set,
                                        const struct bh_placement_target *targets, size_t count)
{
    return (struct bh_placement){set->data_shards, set->parity_shards,       targets, count,
                                 set->slots,       bh_storageset_groups(set)};
}

static bool is_gone(const GArray *survey, guint index)
{
    return g_array_index(survey, struct bh_repair_target, index).health >= BH_REPAIR_GONE;
}

bool bh_storageset_extend(const struct bh_realm *realm, struct bh_draft *draft, bool with_gone)
{
    const Bh__StorageSetRecord *set = bh_draft_record(draft);
    g_autoptr(GArray) survey = bh_storageset_survey(realm, set);
    g_autofree struct bh_placement_target *targets = place_targets(realm, survey);
    for (guint i = 0; i < survey->len; i++)
        targets[i].usable = targets[i].usable && (with_gone || !is_gone(survey, i));
    struct bh_placement placement = placement_of(set, targets, survey->len);
    g_autoptr(GArray) added = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    if (!bh_placement_extend(&placement, set->id + draft->slots->len, added))
        return false;
    for (guint i = 0; i < added->len; i++) {
        struct bh_repair_slot slot = {.target = g_array_index(added, uint64_t, i)};
        g_array_append_val(draft->slots, slot);
    }
    g_array_set_size(draft->fences, draft->slots->len / bh_storageset_width(set));
    return true;
}

/* What each could hold. Other files on its drive take room, and never need rebuilding. */
static double *measure_rooms(const struct bh_realm *realm,
                             const struct bh_placement_target *targets, size_t count)
{
    double *rooms = g_new0(double, count + 1);
    for (size_t i = 0; i < count; i++) {
        const struct bh_target *target = bh_model_target(realm, targets[i].id);
        rooms[i] = MIN((double)target->capacity_bytes,
                       (double)target->used_bytes + (double)target->free_bytes);
    }
    return rooms;
}

/* With only k+m domains, a lost target is rebuilt on the drive that replaces it. */
static double spare_bytes(const struct bh_realm *realm, const Bh__StorageSetRecord *set,
                          const GArray *survey, const struct bh_placement_target *targets,
                          const double *rooms)
{
    if (bh_storageset_domains(realm, survey) <= bh_storageset_width(set))
        return 0;
    double largest = 0;
    double reserves = 0;
    for (guint i = 0; i < survey->len; i++) {
        if (!targets[i].usable)
            continue;
        largest = MAX(largest, rooms[i]);
        reserves += (double)bh_model_target(realm, targets[i].id)->reserve_bytes;
    }
    return largest * set->spare_targets - reserves;
}

/* Updates the weights. A target that is down counts for as long as it has slots. */
static void weigh(const struct bh_realm *realm, struct bh_storageset *set, uint64_t *capacity_bytes,
                  uint64_t *free_bytes)
{
    g_autoptr(GArray) survey = bh_storageset_survey(realm, set->record);
    g_autofree struct bh_placement_target *targets = place_targets(realm, survey);
    for (guint i = 0; i < survey->len; i++) {
        if (is_gone(survey, i) && !bh_model_target_slots(realm, set, targets[i].id)) {
            targets[i].usable = false;
            g_array_index(survey, struct bh_repair_target, i).leaving = true;
        }
    }
    g_autofree double *rooms = measure_rooms(realm, targets, survey->len);
    bh_placement_hold_back(targets, rooms, survey->len,
                           spare_bytes(realm, set->record, survey, targets, rooms));
    struct bh_placement placement = placement_of(set->record, targets, survey->len);
    g_array_set_size(set->weights, (guint)placement.group_count);
    bh_placement_weigh(&placement, (uint32_t *)set->weights->data);
    bh_placement_space(&placement, capacity_bytes, free_bytes);
}

/* A drive that is only missing may be mounted again; one whose path has another was replaced. */
static bool is_lost_for_good(const Bh__NodeRecord *node, const Bh__TargetRecord *target)
{
    for (size_t i = 0; target->lost && i < node->n_targets; i++) {
        if (node->targets[i]->id > target->id && strcmp(node->targets[i]->path, target->path) == 0)
            return true;
    }
    return target->given_up;
}

static void fill_rebuilds(const Bh__StorageSetRecord *record, GPtrArray *arena, Bh__StorageMap *map)
{
    uint32_t width = bh_storageset_width(record);
    Bh__Rebuild **all = bh_arena_take(arena, record->n_rebuilds, sizeof(void *));
    for (size_t i = 0; i < record->n_rebuilds; i++) {
        const Bh__RebuildRecord *from = record->rebuilds[i];
        all[i] = bh_arena_message(arena, &bh__rebuild__descriptor);
        all[i]->slot = from->position % width;
        all[i]->epoch = from->epoch;
        all[i]->former_target = from->former_target;
        Bh__StripeGroup *group = map->groups[from->position / width];
        if (group->n_rebuilds++ == 0)
            group->rebuilds = &all[i];
    }
}

static void fill_map(const struct bh_realm *realm, const struct bh_storageset *set,
                     GPtrArray *arena, Bh__StorageMap *map)
{
    const Bh__StorageSetRecord *record = set->record;
    size_t target_count = 0;
    for (size_t i = 0; i < record->n_nodes; i++)
        target_count += bh_model_node(realm, record->nodes[i])->record->n_targets;
    map->restored = realm->header->restored;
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
        node->rdma_addresses = from->record->rdma_addresses;
        node->seat = bh_realm_network_seat(realm, node->id);
        node->up = from->connection || from->awaited;
        map->nodes[map->n_nodes++] = node;
        for (size_t j = 0; j < from->record->n_targets; j++) {
            Bh__MapTarget *target = bh_arena_message(arena, &bh__map_target__descriptor);
            target->id = from->record->targets[j]->id;
            target->node = node->id;
            target->lost = from->record->targets[j]->lost || from->record->targets[j]->given_up;
            target->given_up = is_lost_for_good(from->record, from->record->targets[j]);
            map->targets[map->n_targets++] = target;
        }
    }
    for (uint32_t i = 0; i < set->weights->len; i++) {
        Bh__StripeGroup *group = bh_arena_message(arena, &bh__stripe_group__descriptor);
        group->id = i + 1;
        group->n_targets = bh_storageset_width(record);
        group->targets = &record->slots[i * group->n_targets];
        group->weight = g_array_index(set->weights, uint32_t, i);
        group->fence_epoch = record->fences[i];
        map->groups[map->n_groups++] = group;
    }
    fill_rebuilds(record, arena, map);
}

static GBytes *pack_map(const Bh__StorageMap *map)
{
    uint8_t *packed = g_malloc(bh__storage_map__get_packed_size(map));
    return g_bytes_new_take(packed, bh__storage_map__pack(map, packed));
}

void bh_storageset_refresh(struct bh_realm *realm, struct bh_storageset *set)
{
    uint64_t capacity_bytes;
    uint64_t free_bytes;
    weigh(realm, set, &capacity_bytes, &free_bytes);

    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__StorageMap map = BH__STORAGE_MAP__INIT;
    fill_map(realm, set, arena, &map);
    map.epoch = set->epoch;
    GBytes *packed = pack_map(&map);
    if (!set->map || !g_bytes_equal(packed, set->map)) {
        g_bytes_unref(packed);
        map.epoch = bh_storageset_next_epoch(realm, set);
        packed = pack_map(&map);
    }
    pthread_mutex_lock(&realm->lock);
    g_bytes_unref(set->map);
    set->map = packed;
    set->epoch = map.epoch;
    set->capacity_bytes = capacity_bytes;
    set->free_bytes = free_bytes;
    pthread_mutex_unlock(&realm->lock);
}
