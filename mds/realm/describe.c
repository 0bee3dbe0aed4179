/* The realm as admins see it. */
#include "mds/qos/rates.h"
#include "mds/realm/network.h"

#include "mds/realm/admin.h"
#include "mds/realm/name.h"

#include <string.h>

#define PAGE_MAX_ITEMS 1024
#define PAGE_BYTES (1U << 20) /* a page ends with the item that passes this */
#define STATUS_MAX_STOPPED 256

void *bh_admin_find(struct bh_admin_call *call, GTree *tree, const char *noun, const char *name)
{
    void *value = g_tree_lookup(tree, name);
    g_autofree char *command = g_ascii_strdown(noun, -1);
    if (!value && bh_name_check(noun, name, call->error) == 0)
        bh_error_set(call->error, "there is no %s %s: see `bulkhead %s list`", noun, name, command);
    return value;
}

/* Gives NULL for what the list leaves out. */
typedef void *describer(struct bh_admin_call *call, GTreeNode *at);

static Bh__TargetStatus__State target_state(const struct bh_target *target)
{
    if (target->record->given_up)
        return BH__TARGET_STATUS__STATE__REMOVED;
    if (target->record->lost)
        return BH__TARGET_STATUS__STATE__LOST;
    if (target->record->failed)
        return BH__TARGET_STATUS__STATE__FAILED;
    return target->node->connection ? BH__TARGET_STATUS__STATE__UP : BH__TARGET_STATUS__STATE__DOWN;
}

static Bh__Duty duty_of(const Bh__NodeRecord *node, bool draining, uint32_t slots)
{
    if (node->maintenance)
        return BH__DUTY__MAINTENANCE;
    if (draining || node->draining)
        return slots ? BH__DUTY__DRAINING : BH__DUTY__DRAINED;
    return BH__DUTY__ACTIVE;
}

static Bh__TargetStatus *describe_target(struct bh_admin_call *call, const struct bh_target *from)
{
    Bh__TargetStatus *target = bh_arena_message(call->arena, &bh__target_status__descriptor);
    target->id = from->record->id;
    target->path = from->record->path;
    target->state = target_state(from);
    target->slots = bh_model_target_slots(call->realm, NULL, target->id);
    target->duty = duty_of(from->node->record, from->record->draining, target->slots);
    if (from->record->lost)
        return target;
    target->capacity_bytes = from->capacity_bytes;
    target->free_bytes = from->free_bytes;
    target->used_bytes = from->used_bytes;
    target->scrubbed_bytes = from->scrubbed_bytes;
    target->scrubbed_sec = from->scrubbed_sec;
    target->mended_shards = from->mended_shards;
    target->damaged_shards = from->damaged_shards;
    target->scrub_pending =
        bh_target_usable(from->record) && from->scrubbed_token != from->node->record->scrub_token;
    return target;
}

static void *describe_node(struct bh_admin_call *call, GTreeNode *at)
{
    const struct bh_node *node = g_tree_node_value(at);
    Bh__NodeStatus *status = bh_arena_message(call->arena, &bh__node_status__descriptor);
    status->id = node->record->id;
    status->name = node->record->name;
    status->address = node->record->address;
    status->rack = bh_node_rack(node->record);
    status->rdma_addresses = node->record->rdma_addresses;
    status->up = node->connection != 0;
    if (status->up) {
        status->tcp_connections = node->tcp_connections;
        status->rdma_connections = node->rdma_connections;
        status->clock_ahead_ms = node->clock_ahead_ms;
        status->release = (char *)node->release;
    }
    call->reply->settling |= node->awaited && node->record->address[0];
    status->duty = duty_of(node->record, false, bh_model_node_slots(call->realm, NULL, node));
    status->targets = bh_arena_take(call->arena, node->record->n_targets, sizeof(void *));
    for (size_t i = 0; i < node->record->n_targets; i++)
        status->targets[status->n_targets++] = describe_target(call, &node->targets[i]);
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(call->realm, status->id);
    status->storagesets = bh_arena_take(call->arena, sets->len, sizeof(char *));
    for (guint i = 0; i < sets->len; i++)
        status->storagesets[status->n_storagesets++] =
            ((struct bh_storageset *)sets->pdata[i])->record->name;
    return status;
}

static void judge_groups(const struct bh_realm *realm, const Bh__StorageSetRecord *set,
                         Bh__StorageSetStatus *status)
{
    g_autoptr(GHashTable) lost = g_hash_table_new(NULL, NULL);
    g_autoptr(bh_draft_t) draft = bh_draft_new(set);
    uint32_t width = bh_storageset_width(set);
    uint32_t most_missing = 0;
    for (size_t first = 0; first < set->n_slots; first += width) {
        uint32_t missing = 0;
        for (size_t i = first; i < first + width; i++) {
            struct bh_target *target = bh_model_target(realm, set->slots[i]);
            missing += !bh_target_up(target) ||
                       g_array_index(draft->slots, struct bh_repair_slot, i).epoch;
            if (target->record->lost || target->record->given_up)
                g_hash_table_add(lost, target);
        }
        most_missing = MAX(most_missing, missing);
    }
    status->lost_targets = g_hash_table_size(lost);
    if (most_missing > set->parity_shards)
        status->state = BH__STORAGE_SET_STATUS__STATE__UNAVAILABLE;
    else if (most_missing > 0)
        status->state = BH__STORAGE_SET_STATUS__STATE__DEGRADED;
}

static void sum_scrubs(const struct bh_realm *realm, const struct bh_storageset *set,
                       Bh__StorageSetStatus *status)
{
    status->damaged_shards = bh_model_damaged_shards(realm, set);
    bool first = true;
    for (size_t i = 0; i < set->record->n_nodes; i++) {
        const struct bh_node *node = bh_model_node(realm, set->record->nodes[i]);
        for (size_t j = 0; j < node->record->n_targets; j++) {
            const struct bh_target *target = &node->targets[j];
            if (!bh_target_usable(target->record) ||
                !bh_model_target_slots(realm, set, target->record->id))
                continue;
            status->unsettled_targets += bh_target_up(target) && target->unsettled;
            if (first || target->scrubbed_sec < status->scrubbed_sec)
                status->scrubbed_sec = target->scrubbed_sec;
            first = false;
        }
    }
}

static void add_throughput(const struct bh_storageset *set, Bh__StorageSetStatus *status)
{
    status->bandwidth = bh_throughput_of(set->record->throughput, BH_RESOURCE_BYTES);
    status->iops = bh_throughput_of(set->record->throughput, BH_RESOURCE_OPS);
    status->metadata_ops = bh_throughput_of(set->record->throughput, BH_RESOURCE_METADATA);
    status->guaranteed_bandwidth = set->guaranteed[BH_RESOURCE_BYTES];
    status->guaranteed_iops = set->guaranteed[BH_RESOURCE_OPS];
    status->guaranteed_metadata_ops = set->guaranteed[BH_RESOURCE_METADATA];
}

static void *describe_storageset(struct bh_admin_call *call, GTreeNode *at)
{
    struct bh_storageset *set = g_tree_node_value(at);
    const Bh__StorageSetRecord *record = set->record;
    bh_storageset_refresh(call->realm, set);
    Bh__StorageSetStatus *status =
        bh_arena_message(call->arena, &bh__storage_set_status__descriptor);
    status->id = record->id;
    status->name = record->name;
    status->data_shards = record->data_shards;
    status->parity_shards = record->parity_shards;
    status->nodes = bh_arena_take(call->arena, record->n_nodes, sizeof(char *));
    for (size_t i = 0; i < record->n_nodes; i++)
        status->nodes[status->n_nodes++] =
            bh_model_node(call->realm, record->nodes[i])->record->name;
    status->groups = (uint32_t)bh_storageset_groups(record);
    status->capacity_bytes = set->capacity_bytes;
    status->free_bytes = set->free_bytes;
    status->volumes = set->volume_count;
    status->leaving_nodes = bh_arena_take(call->arena, record->n_leaving_nodes, sizeof(char *));
    for (size_t i = 0; i < record->n_leaving_nodes; i++)
        status->leaving_nodes[status->n_leaving_nodes++] =
            bh_model_node(call->realm, record->leaving_nodes[i])->record->name;
    status->grace_sec = record->grace_sec;
    status->rebuilds_per_target = record->rebuilds_per_target;
    status->spare_targets = record->spare_targets;
    add_throughput(set, status);
    judge_groups(call->realm, record, status);
    sum_scrubs(call->realm, set, status);
    call->reply->settling |=
        status->unsettled_targets && status->state == BH__STORAGE_SET_STATUS__STATE__PROTECTED;
    bh_progress_describe(call->realm, set, call->arena, status);
    return status;
}

static void *describe_tenant(struct bh_admin_call *call, GTreeNode *at)
{
    Bh__TenantStatus *status = bh_arena_message(call->arena, &bh__tenant_status__descriptor);
    status->name = g_tree_node_key(at);
    const struct bh_tenant *tenant = g_tree_node_value(at);
    status->quota_bytes = tenant->record->quota_bytes;
    status->quota_inodes = tenant->record->quota_inodes;
    struct bh_rates defaults = bh_rates_of(tenant->record->default_qos);
    status->default_max_bandwidth = defaults.max[BH_RESOURCE_BYTES];
    status->default_max_iops = defaults.max[BH_RESOURCE_OPS];
    status->default_max_metadata_ops = defaults.max[BH_RESOURCE_METADATA];
    status->network = (Bh__Network *)bh_realm_network_of(call->realm, status->name);
    bh_describe_tenant_usage(call, status);
    return status;
}

static void *describe_volume(struct bh_admin_call *call, GTreeNode *at)
{
    const Bh__VolumeRecord *volume = g_tree_node_value(at);
    return call->request->name[0] || bh_describe_lists_volume(call, volume)
               ? bh_describe_volume(call, volume)
               : NULL;
}

/* The one item named `prefix` if `exact`; else a page of those that start with it. */
static void *list(struct bh_admin_call *call, GTree *tree, const char *prefix, bool exact,
                  describer *describe, size_t *count)
{
    const char *after = call->request->after;
    GTreeNode *at = !exact && strcmp(after, prefix) >= 0 ? g_tree_upper_bound(tree, after)
                                                         : g_tree_lower_bound(tree, prefix);
    void **items = bh_arena_take(call->arena, exact ? 1 : PAGE_MAX_ITEMS, sizeof(void *));
    size_t most = call->request->limit ? MIN(call->request->limit, PAGE_MAX_ITEMS) : PAGE_MAX_ITEMS;
    size_t page_bytes = 0;
    for (; at && g_str_has_prefix(g_tree_node_key(at), prefix); at = g_tree_node_next(at)) {
        if (*count == most || page_bytes >= PAGE_BYTES) {
            call->reply->next = g_tree_node_key(g_tree_node_previous(at));
            break;
        }
        items[*count] = describe(call, at);
        if (items[*count])
            page_bytes += protobuf_c_message_get_packed_size(items[(*count)++]);
        if (exact)
            break;
    }
    return items;
}

static void describe_faults(struct bh_admin_call *call)
{
    struct bh_realm *realm = call->realm;
    Bh__AdminReply *reply = call->reply;
    reply->volumes = bh_arena_take(call->arena, STATUS_MAX_STOPPED, sizeof(void *));
    for (GTreeNode *at = g_tree_node_first(realm->volumes);
         at && reply->n_volumes < STATUS_MAX_STOPPED; at = g_tree_node_next(at)) {
        const Bh__VolumeRecord *volume = g_tree_node_value(at);
        struct bh_family_stats stats = bh_families_stats(realm->families, volume->family);
        if (stats.failure.text[0])
            reply->volumes[reply->n_volumes++] = bh_describe_volume(call, volume);
    }
    struct bh_error fault;
    if (bh_records_check(realm, &fault) < 0 || bh_families_check_room(realm->families, &fault) < 0)
        reply->mds_fault = bh_arena_keep(call->arena, g_strdup(fault.text));
}

int bh_describe_status(struct bh_admin_call *call)
{
    struct bh_realm *realm = call->realm;
    Bh__AdminReply *reply = call->reply;
    reply->nodes = list(call, realm->nodes, "", false, describe_node, &reply->n_nodes);
    if (call->request->after[0])
        return 0;
    reply->storagesets =
        bh_arena_take(call->arena, g_tree_nnodes(realm->storagesets), sizeof(void *));
    for (GTreeNode *at = g_tree_node_first(realm->storagesets); at; at = g_tree_node_next(at))
        reply->storagesets[reply->n_storagesets++] = describe_storageset(call, at);
    describe_faults(call);
    return 0;
}

int bh_describe_nodes(struct bh_admin_call *call)
{
    const char *name = call->request->name;
    GTree *tree = call->realm->nodes;
    if (name[0] && !bh_admin_find(call, tree, "node", name))
        return -ENOENT;
    call->reply->nodes = list(call, tree, name, name[0], describe_node, &call->reply->n_nodes);
    return 0;
}

int bh_describe_storagesets(struct bh_admin_call *call)
{
    const char *name = call->request->name;
    GTree *tree = call->realm->storagesets;
    if (name[0] && !bh_admin_find(call, tree, "StorageSet", name))
        return -ENOENT;
    call->reply->storagesets =
        list(call, tree, name, name[0], describe_storageset, &call->reply->n_storagesets);
    return 0;
}

int bh_describe_tenants(struct bh_admin_call *call)
{
    const char *name = call->request->tenant[0] ? call->request->tenant : call->request->name;
    GTree *tree = call->realm->tenants;
    if (name[0] && !bh_admin_find(call, tree, "tenant", name))
        return -ENOENT;
    call->reply->tenants =
        list(call, tree, name, name[0], describe_tenant, &call->reply->n_tenants);
    return 0;
}

int bh_describe_volumes(struct bh_admin_call *call)
{
    const char *tenant = call->request->tenant;
    const char *name = call->request->name;
    if (name[0] ? !bh_admin_find_volume(call)
                : tenant[0] && !bh_admin_find(call, call->realm->tenants, "tenant", tenant))
        return -ENOENT;
    g_autofree char *prefix = g_strconcat(tenant, tenant[0] ? "/" : "", name, NULL);
    call->reply->volumes =
        list(call, call->realm->volumes, prefix, name[0], describe_volume, &call->reply->n_volumes);
    return 0;
}
