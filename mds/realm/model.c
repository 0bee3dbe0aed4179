#include "mds/realm/model.h"

#include "common/address.h"
#include "common/capability.h"
#include "common/erasure.h"
#include "mds/qos/broker.h"
#include "mds/qos/rates.h"
#include "mds/realm/name.h"
#include "mds/realm/placement.h"

#include <string.h>

static void free_record(void *record)
{
    protobuf_c_message_free_unpacked(record, NULL);
}

static void free_node(void *pointer)
{
    struct bh_node *node = pointer;
    free_record(node->record);
    g_free(node->targets);
    g_array_unref(node->hints);
    g_array_unref(node->untidy);
    g_free(node);
}

static void free_storageset(void *pointer)
{
    struct bh_storageset *set = pointer;
    free_record(set->record);
    g_array_unref(set->weights);
    g_bytes_unref(set->map);
    g_hash_table_unref(set->slot_counts);
    g_clear_pointer(&set->progress.reports, g_hash_table_unref);
    g_free(set);
}

static void free_tenant(void *pointer)
{
    struct bh_tenant *tenant = pointer;
    free_record(tenant->record);
    g_free(tenant);
}

static int compare_names(const void *a, const void *b, void *unused)
{
    (void)unused;
    return strcmp(a, b);
}

struct bh_realm *bh_model_new(void)
{
    struct bh_realm *realm = g_new0(struct bh_realm, 1);
    pthread_mutex_init(&realm->lock, NULL);
    realm->nodes = g_tree_new_full(compare_names, NULL, g_free, free_node);
    realm->storagesets = g_tree_new_full(compare_names, NULL, g_free, free_storageset);
    realm->tenants = g_tree_new_full(compare_names, NULL, g_free, free_tenant);
    realm->volumes = g_tree_new_full(compare_names, NULL, g_free, free_record);
    realm->nodes_by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    realm->targets_by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    realm->storagesets_by_id = g_hash_table_new(g_int_hash, g_int_equal);
    realm->ledgers = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, bh_ledger_free);
    realm->tombstones = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    return realm;
}

void bh_model_free(struct bh_realm *realm)
{
    g_hash_table_unref(realm->nodes_by_id);
    g_hash_table_unref(realm->targets_by_id);
    g_hash_table_unref(realm->storagesets_by_id);
    g_hash_table_unref(realm->ledgers);
    g_hash_table_unref(realm->tombstones);
    g_tree_unref(realm->nodes);
    g_tree_unref(realm->storagesets);
    g_tree_unref(realm->tenants);
    g_tree_unref(realm->volumes);
    free_record(realm->header);
    bh_broker_free(realm->broker);
    pthread_mutex_destroy(&realm->lock);
    g_free(realm);
}

struct bh_node *bh_model_node(const struct bh_realm *realm, uint64_t id)
{
    return g_hash_table_lookup(realm->nodes_by_id, &id);
}

struct bh_target *bh_model_target(const struct bh_realm *realm, uint64_t id)
{
    return g_hash_table_lookup(realm->targets_by_id, &id);
}

struct bh_storageset *bh_model_storageset_of(const struct bh_realm *realm, uint64_t family)
{
    uint32_t id = (uint32_t)(family >> 32);
    return g_hash_table_lookup(realm->storagesets_by_id, &id);
}

static bool has_id(const uint64_t *ids, size_t count, uint64_t id)
{
    for (size_t i = 0; i < count; i++) {
        if (ids[i] == id)
            return true;
    }
    return false;
}

bool bh_model_is_member(const Bh__StorageSetRecord *set, uint64_t node)
{
    return has_id(set->nodes, set->n_nodes, node);
}

bool bh_model_is_leaving(const Bh__StorageSetRecord *set, uint64_t node)
{
    return has_id(set->leaving_nodes, set->n_leaving_nodes, node);
}

uint32_t bh_model_target_slots(const struct bh_realm *realm, const struct bh_storageset *set,
                               uint64_t target)
{
    uint32_t count = 0;
    for (GTreeNode *at = g_tree_node_first(realm->storagesets); at; at = g_tree_node_next(at)) {
        const struct bh_storageset *each = g_tree_node_value(at);
        const uint32_t *found =
            !set || set == each ? g_hash_table_lookup(each->slot_counts, &target) : NULL;
        count += found ? *found : 0;
    }
    return count;
}

uint32_t bh_model_node_slots(const struct bh_realm *realm, const struct bh_storageset *set,
                             const struct bh_node *node)
{
    uint32_t count = 0;
    for (size_t i = 0; i < node->record->n_targets; i++)
        count += bh_model_target_slots(realm, set, node->record->targets[i]->id);
    return count;
}

uint64_t bh_model_damaged_shards(const struct bh_realm *realm, const struct bh_storageset *set)
{
    uint64_t count = 0;
    GHashTableIter named;
    g_hash_table_iter_init(&named, set->slot_counts);
    for (void *id; g_hash_table_iter_next(&named, &id, NULL);) {
        const struct bh_target *target = bh_model_target(realm, *(uint64_t *)id);
        count += bh_target_usable(target->record) ? target->damaged_shards : 0;
    }
    return count;
}

Bh__NodeRecord *bh_model_edit_node(const struct bh_node *node, GPtrArray *arena)
{
    Bh__NodeRecord *record = bh_arena_take(arena, 1, sizeof(*record));
    *record = *node->record;
    record->targets = bh_arena_take(arena, record->n_targets, sizeof(void *));
    for (size_t i = 0; i < record->n_targets; i++) {
        Bh__TargetRecord *target = record->targets[i] = bh_arena_take(arena, 1, sizeof(*target));
        *target = *node->record->targets[i];
        target->capacity_bytes = node->targets[i].capacity_bytes;
        target->free_bytes = node->targets[i].free_bytes;
        target->used_bytes = node->targets[i].used_bytes;
    }
    return record;
}

GPtrArray *bh_model_storagesets_with(const struct bh_realm *realm, uint64_t node)
{
    GPtrArray *sets = g_ptr_array_new();
    for (GTreeNode *at = g_tree_node_first(realm->storagesets); at; at = g_tree_node_next(at)) {
        struct bh_storageset *set = g_tree_node_value(at);
        if (bh_model_is_member(set->record, node))
            g_ptr_array_add(sets, set);
    }
    return sets;
}

static bool good_name(const char *name)
{
    return bh_name_check("record", name, NULL) == 0;
}

/* Each put_ keeps the record if and only if it returns true. */

static bool put_header(struct bh_realm *realm, Bh__RealmRecord *record)
{
    if (record->version != BH_REALM_VERSION || record->id.len != BH_REALM_ID_BYTES)
        return false;
    free_record(realm->header);
    realm->header = record;
    return true;
}

static bool good_node(const struct bh_realm *realm, const Bh__NodeRecord *record)
{
    const struct bh_node *node = bh_model_node(realm, record->id);
    if (!bh_id_given_out(record->id, realm->header->last_node) || !good_name(record->name) ||
        g_tree_lookup(realm->nodes, record->name) != node ||
        record->n_targets > BH_NODE_MAX_TARGETS || strlen(record->rack) > BH_RACK_MAX_BYTES ||
        (record->address[0] && !bh_address_valid(record->address)) ||
        !bh_address_rdma_list_valid(record->rdma_addresses))
        return false;
    for (size_t i = 0; i < record->n_targets; i++) {
        const Bh__TargetRecord *target = record->targets[i];
        const struct bh_target *known = bh_model_target(realm, target->id);
        if (!bh_id_given_out(target->id, realm->header->last_target) ||
            target->uuid.len != BH_TARGET_UUID_BYTES || (known && known->node != node) ||
            (i > 0 && target->id <= record->targets[i - 1]->id))
            return false;
    }
    return true;
}

static void unindex_node(struct bh_realm *realm, const struct bh_node *node)
{
    for (size_t i = 0; i < node->record->n_targets; i++)
        g_hash_table_remove(realm->targets_by_id, &node->record->targets[i]->id);
    g_hash_table_remove(realm->nodes_by_id, &node->record->id);
}

static bool put_node(struct bh_realm *realm, Bh__NodeRecord *record)
{
    if (!good_node(realm, record))
        return false;
    struct bh_node *node = bh_model_node(realm, record->id);
    struct bh_target *targets = g_new0(struct bh_target, record->n_targets);
    for (size_t i = 0; i < record->n_targets; i++) {
        const struct bh_target *known = bh_model_target(realm, record->targets[i]->id);
        if (known)
            targets[i] = *known;
    }
    if (node) {
        unindex_node(realm, node);
        free_record(node->record);
        g_free(node->targets);
    } else {
        node = g_new0(struct bh_node, 1);
        node->hints = g_array_new(FALSE, FALSE, sizeof(struct bh_hint));
        node->untidy = g_array_new(FALSE, FALSE, sizeof(uint64_t));
        g_tree_insert(realm->nodes, g_strdup(record->name), node);
    }
    node->record = record;
    node->targets = targets;
    g_hash_table_insert(realm->nodes_by_id, &record->id, node);
    for (size_t i = 0; i < record->n_targets; i++) {
        Bh__TargetRecord *target = record->targets[i];
        targets[i].record = target;
        targets[i].node = node;
        targets[i].capacity_bytes = target->capacity_bytes;
        targets[i].free_bytes = target->free_bytes;
        targets[i].used_bytes = target->used_bytes;
        g_hash_table_insert(realm->targets_by_id, &target->id, &targets[i]);
    }
    return true;
}

static bool good_group(const struct bh_realm *realm, const Bh__StorageSetRecord *record,
                       const uint64_t *slots)
{
    uint64_t nodes[BH_STRIPE_MAX_SHARDS];
    for (uint32_t slot = 0; slot < bh_storageset_width(record); slot++) {
        const struct bh_target *target = bh_model_target(realm, slots[slot]);
        if (!target || !bh_model_is_member(record, target->node->record->id))
            return false;
        nodes[slot] = target->node->record->id;
        for (uint32_t earlier = 0; earlier < slot; earlier++) {
            if (nodes[earlier] == nodes[slot])
                return false;
        }
    }
    return true;
}

static bool good_rebuilds(const struct bh_realm *realm, const Bh__StorageSetRecord *record)
{
    for (size_t i = 0; i < record->n_rebuilds; i++) {
        const Bh__RebuildRecord *rebuild = record->rebuilds[i];
        const struct bh_target *former = bh_model_target(realm, rebuild->former_target);
        if (rebuild->position >= record->n_slots ||
            (i > 0 && rebuild->position <= record->rebuilds[i - 1]->position) ||
            !bh_id_given_out(rebuild->epoch,
                             record->fences[rebuild->position / bh_storageset_width(record)]) ||
            !former || !bh_model_is_member(record, former->node->record->id))
            return false;
    }
    return true;
}

bool bh_model_storageset_valid(const struct bh_realm *realm, const Bh__StorageSetRecord *record)
{
    if (!bh_id_given_out(record->id, realm->header->last_storageset) || !good_name(record->name) ||
        bh_erasure_check(record->data_shards, record->parity_shards, NULL) < 0 ||
        record->key.len != BH_STORAGESET_KEY_BYTES || record->n_nodes > BH_STORAGESET_MAX_NODES ||
        record->n_slots % bh_storageset_width(record) != 0 ||
        !bh_id_given_out(bh_storageset_groups(record), BH_PLACEMENT_MAX_GROUPS) ||
        record->n_fences != bh_storageset_groups(record) || record->rebuilds_per_target == 0)
        return false;
    for (size_t i = 0; i < record->n_leaving_nodes; i++) {
        if (!bh_model_is_member(record, record->leaving_nodes[i]))
            return false;
    }
    for (size_t i = 0; i < record->n_nodes; i++) {
        if (!bh_model_node(realm, record->nodes[i]) ||
            (i > 0 && record->nodes[i] <= record->nodes[i - 1]))
            return false;
    }
    for (size_t first = 0; first < record->n_slots; first += bh_storageset_width(record)) {
        if (!good_group(realm, record, &record->slots[first]))
            return false;
    }
    return good_rebuilds(realm, record);
}

/* The key stays in the record. */
static void count_slot(struct bh_storageset *set, uint64_t *target)
{
    uint32_t *count = g_hash_table_lookup(set->slot_counts, target);
    if (!count)
        g_hash_table_insert(set->slot_counts, target, count = g_new0(uint32_t, 1));
    ++*count;
}

static bool good_throughput(const struct bh_storageset *set, const Bh__Throughput *throughput)
{
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        uint64_t stated = bh_throughput_of(throughput, resource);
        if ((stated && bh_rate_check("", resource, stated, NULL) < 0) ||
            (set && stated < set->guaranteed[resource]))
            return false;
    }
    return true;
}

static bool put_storageset(struct bh_realm *realm, Bh__StorageSetRecord *record)
{
    struct bh_storageset *set = g_hash_table_lookup(realm->storagesets_by_id, &record->id);
    if (!bh_model_storageset_valid(realm, record) || !good_throughput(set, record->throughput) ||
        g_tree_lookup(realm->storagesets, record->name) != set)
        return false;
    if (!set) {
        set = g_new0(struct bh_storageset, 1);
        set->weights = g_array_new(FALSE, TRUE, sizeof(uint32_t));
        set->slot_counts = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
        g_tree_insert(realm->storagesets, g_strdup(record->name), set);
    }
    g_hash_table_replace(realm->storagesets_by_id, &record->id, set);
    g_hash_table_remove_all(set->slot_counts);
    free_record(set->record);
    set->record = record;
    set->calm = false;
    for (size_t i = 0; i < record->n_slots; i++)
        count_slot(set, &record->slots[i]);
    for (size_t i = 0; i < record->n_rebuilds; i++) {
        Bh__RebuildRecord *rebuild = record->rebuilds[i];
        if (rebuild->former_target != record->slots[rebuild->position])
            count_slot(set, &rebuild->former_target);
    }
    return true;
}

static bool put_tenant(struct bh_realm *realm, Bh__TenantRecord *record)
{
    if (!good_name(record->name) || !bh_qos_valid(record->default_qos))
        return false;
    struct bh_tenant *tenant = g_tree_lookup(realm->tenants, record->name);
    if (!tenant)
        g_tree_insert(realm->tenants, g_strdup(record->name), tenant = g_new0(struct bh_tenant, 1));
    free_record(tenant->record);
    tenant->record = record;
    return true;
}

/* For the kinds of record that the model copies from. */
static bool note(struct bh_realm *realm, const ProtobufCMessage *record)
{
    if (record->descriptor == &bh__tombstone_record__descriptor) {
        uint64_t family = ((const Bh__TombstoneRecord *)record)->family;
        if (!bh_id_given_out((uint32_t)family, realm->header->last_family) ||
            bh_model_ledger(realm, family))
            return false;
        g_hash_table_add(realm->tombstones, g_memdup2(&family, sizeof(family)));
    } else {
        bh_assert(record->descriptor == &bh__receipt_record__descriptor);
        const Bh__ReceiptRecord *receipt = (const Bh__ReceiptRecord *)record;
        if (receipt->slot >= BH_RECEIPT_SLOTS || receipt->digest.len != BH_RECEIPT_BYTES)
            return false;
        memcpy(realm->receipts[receipt->slot], receipt->digest.data, BH_RECEIPT_BYTES);
    }
    return true;
}

static bool bears_on_qos(const struct bh_realm *realm, const ProtobufCMessage *record)
{
    if (record->descriptor != &bh__volume_record__descriptor)
        return record->descriptor == &bh__storage_set_record__descriptor;
    const Bh__VolumeRecord *volume = (const Bh__VolumeRecord *)record;
    const Bh__VolumeRecord *old =
        bh_ledger_volume(bh_model_ledger(realm, volume->family), volume->volume);
    return volume->qos || (old && old->qos);
}

bool bh_model_put(struct bh_realm *realm, ProtobufCMessage *record)
{
    realm->qos_changes += bears_on_qos(realm, record);
    const ProtobufCMessageDescriptor *type = record->descriptor;
    bool kept = false;
    bool noted = false;
    if (type == &bh__realm_record__descriptor)
        kept = put_header(realm, (Bh__RealmRecord *)record);
    else if (!realm->header)
        kept = false;
    else if (type == &bh__node_record__descriptor)
        kept = put_node(realm, (Bh__NodeRecord *)record);
    else if (type == &bh__storage_set_record__descriptor)
        kept = put_storageset(realm, (Bh__StorageSetRecord *)record);
    else if (type == &bh__tenant_record__descriptor)
        kept = put_tenant(realm, (Bh__TenantRecord *)record);
    else if (type == &bh__family_record__descriptor)
        kept = bh_model_put_family(realm, (Bh__FamilyRecord *)record);
    else if (type == &bh__volume_record__descriptor)
        kept = bh_model_put_volume(realm, (Bh__VolumeRecord *)record);
    else
        noted = note(realm, record);
    if (!kept)
        free_record(record);
    return kept || noted;
}

void bh_model_remove(struct bh_realm *realm, const ProtobufCMessage *record)
{
    if (record->descriptor == &bh__node_record__descriptor) {
        const Bh__NodeRecord *node = (const Bh__NodeRecord *)record;
        unindex_node(realm, bh_model_node(realm, node->id));
        g_tree_remove(realm->nodes, node->name);
    } else if (record->descriptor == &bh__storage_set_record__descriptor) {
        const Bh__StorageSetRecord *set = (const Bh__StorageSetRecord *)record;
        g_hash_table_remove(realm->storagesets_by_id, &set->id);
        g_tree_remove(realm->storagesets, set->name);
    } else if (record->descriptor == &bh__tenant_record__descriptor) {
        g_tree_remove(realm->tenants, ((const Bh__TenantRecord *)record)->name);
    } else if (record->descriptor == &bh__family_record__descriptor) {
        bh_model_remove_family(realm, ((const Bh__FamilyRecord *)record)->family);
    } else {
        bh_assert(record->descriptor == &bh__volume_record__descriptor);
        bh_model_remove_volume(realm, (const Bh__VolumeRecord *)record);
    }
}
