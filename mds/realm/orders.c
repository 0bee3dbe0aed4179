/* The answer to a node's report. */
#include "mds/realm/erase.h"
#include "mds/realm/metering.h"
#include "mds/realm/network.h"
#include "mds/realm/qos.h"

#define MAPS_MAX_BYTES (1U << 20) /* exceeded by one map at most */

static int by_family(const void *a, const void *b)
{
    uint64_t left = ((const struct bh_hint *)a)->family;
    uint64_t right = ((const struct bh_hint *)b)->family;
    return (left > right) - (left < right);
}

static void take_hints(struct bh_realm *realm, struct bh_node *node, GPtrArray *arena,
                       Bh__NodeOrders *orders)
{
    pthread_mutex_lock(&realm->lock);
    g_autoptr(GArray) hints = node->hints;
    node->hints = g_array_new(FALSE, FALSE, sizeof(struct bh_hint));
    /* A restart loses the queues, so it changes the token too. */
    orders->sweep_token = ((uint64_t)realm->header->starts << 32) + node->sweep_token;
    orders->untidy = g_array_steal(node->untidy, &orders->n_untidy);
    g_ptr_array_add(arena, orders->untidy);
    pthread_mutex_unlock(&realm->lock);

    g_array_sort(hints, by_family);
    uint64_t *chunks = bh_arena_take(arena, hints->len, sizeof(*chunks));
    orders->dead = bh_arena_take(arena, hints->len, sizeof(void *));
    Bh__ChunkList *list = NULL;
    for (guint i = 0; i < hints->len; i++) {
        const struct bh_hint *hint = &g_array_index(hints, struct bh_hint, i);
        if (!list || list->family != hint->family) {
            list = bh_arena_message(arena, &bh__chunk_list__descriptor);
            list->family = hint->family;
            list->chunks = &chunks[i];
            orders->dead[orders->n_dead++] = list;
        }
        list->chunks[list->n_chunks++] = hint->chunk;
    }
}

static const Bh__NodeMap *find_known(const Bh__NodeReport *report, uint32_t storageset)
{
    for (size_t i = 0; i < report->n_maps; i++) {
        if (report->maps[i]->storageset == storageset)
            return report->maps[i];
    }
    return NULL;
}

static void *take_for_unpacking(void *arena, size_t size)
{
    return bh_arena_take(arena, 1, size ? size : 1);
}

static void leave_to_arena(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

static void add_maps(const GPtrArray *sets, const Bh__NodeReport *report, GPtrArray *arena,
                     Bh__NodeOrders *orders)
{
    ProtobufCAllocator allocator = {take_for_unpacking, leave_to_arena, arena};
    orders->maps = bh_arena_take(arena, sets->len, sizeof(void *));
    size_t total_bytes = 0;
    for (guint i = 0; i < sets->len && total_bytes < MAPS_MAX_BYTES; i++) {
        const struct bh_storageset *set = sets->pdata[i];
        const Bh__NodeMap *known = find_known(report, set->record->id);
        if (known && known->epoch == set->epoch)
            continue;
        size_t length;
        const uint8_t *packed = g_bytes_get_data(set->map, &length);
        Bh__NodeMap *map = bh_arena_message(arena, &bh__node_map__descriptor);
        map->storageset = set->record->id;
        map->epoch = set->epoch;
        map->map = bh__storage_map__unpack(&allocator, length, packed);
        orders->maps[orders->n_maps++] = map;
        total_bytes += length;
    }
}

void bh_orders_fill(struct bh_realm *realm, struct bh_node *node, const Bh__NodeReport *report,
                    GPtrArray *arena, Bh__NodeOrders *orders)
{
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(realm, node->record->id);
    orders->scrub_token = node->record->scrub_token;
    orders->realm = realm->header->id;
    orders->node = node->record->id;
    orders->targets = bh_arena_take(arena, report->n_targets, sizeof(uint64_t));
    for (size_t i = 0; i < report->n_targets; i++)
        orders->targets[orders->n_targets++] =
            bh_node_find_target(node, report->targets[i]->uuid)->record->id;
    orders->keys = bh_arena_take(arena, sets->len, sizeof(void *));
    for (guint i = 0; i < sets->len; i++) {
        const Bh__StorageSetRecord *set = ((struct bh_storageset *)sets->pdata[i])->record;
        Bh__StorageSetKey *key = bh_arena_message(arena, &bh__storage_set_key__descriptor);
        key->storageset = set->id;
        key->generation = set->key_generation;
        key->key = set->key;
        key->parity_shards = set->parity_shards;
        orders->keys[orders->n_keys++] = key;
    }
    add_maps(sets, report, arena, orders);
    take_hints(realm, node, arena, orders);
    bh_realm_network_orders(realm, node, report, arena, orders);
    bh_realm_erase_orders(realm, node, report, arena, orders);
    orders->qos = bh_realm_qos_orders(realm, node, report->qos, arena);
    orders->traffic = bh_realm_traffic_orders(realm, node, report->traffic, arena);
}
