/* Nodes' reports, and whether they are up. */
#include "mds/realm/model.h"

#include "common/address.h"
#include "common/log.h"
#include "mds/realm/metering.h"

#include <string.h>

#define TEXT_SHOWN_BYTES 255
#define REFRESH_INTERVAL_MS 250 /* for a report that brings only new figures */
#define STORED_SPACE_STEPS 32   /* figures are stored again after moving by this part of a target */

static bool same_bytes(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

struct bh_target *bh_node_find_target(const struct bh_node *node, ProtobufCBinaryData uuid)
{
    for (size_t i = 0; i < node->record->n_targets; i++) {
        if (same_bytes(node->targets[i].record->uuid, uuid))
            return &node->targets[i];
    }
    return NULL;
}

static const Bh__TargetReport *find_report(const Bh__NodeReport *report, ProtobufCBinaryData uuid)
{
    for (size_t i = 0; i < report->n_targets; i++) {
        if (same_bytes(report->targets[i]->uuid, uuid))
            return report->targets[i];
    }
    return NULL;
}

/* As it is stored and shown. */
static char *shown_text(const char *reported)
{
    char *path = g_utf8_make_valid(reported, (gssize)strnlen(reported, TEXT_SHOWN_BYTES));
    bh_log_flatten(path);
    return path;
}

static int check_report(const struct bh_realm *realm, const struct bh_node *node,
                        uint64_t connection, const Bh__NodeReport *report, struct bh_error *error)
{
    const char *name = node->record->name;
    if (report->realm.len > 0 && !same_bytes(report->realm, realm->header->id))
        return bh_fail(error, -EXDEV,
                       "the targets of node %s belong to another realm: check the MDS's address "
                       "and data directory, or empty the targets to join this one",
                       name);
    if (!bh_address_valid(report->address))
        return bh_fail(error, -EINVAL, "node %s has a bad address: set `advertise` to HOST:PORT",
                       name);
    if (!bh_address_rdma_list_valid(report->rdma_addresses))
        return bh_fail(error, -EINVAL, "node %s has bad RDMA addresses: correct its `rdma_listen`",
                       name);
    if (report->n_targets + report->n_absent_paths > BH_NODE_MAX_TARGETS)
        return bh_fail(error, -E2BIG, "node %s has too many targets: use at most %d", name,
                       BH_NODE_MAX_TARGETS);
    g_autofree char *rack = shown_text(report->rack);
    if (strlen(rack) > BH_RACK_MAX_BYTES)
        return bh_fail(error, -EINVAL, "node %s has a long `rack`: use at most %d bytes", name,
                       BH_RACK_MAX_BYTES);
    bool recognised = strcmp(report->address, node->record->address) == 0;
    for (size_t i = 0; i < report->n_targets; i++) {
        const Bh__TargetReport *target = report->targets[i];
        if (target->uuid.len != BH_TARGET_UUID_BYTES || find_report(report, target->uuid) != target)
            return bh_fail(error, -EINVAL,
                           "a target of node %s has no identity of its own: list each target "
                           "once, and never copy one",
                           name);
        recognised = recognised || bh_node_find_target(node, target->uuid);
    }
    /* Two hosts with one credential would take turns to declare each other's targets lost. */
    if (node->connection && node->connection != connection && !recognised)
        return bh_fail(error, -EBUSY,
                       "node %s is already up at %s: stop it, or add this host as another node",
                       name, node->record->address);
    return 0;
}

/* Under a new id, a drive would find that no slot is its own, and delete what slots still need. */
static int check_not_moved(const struct bh_realm *realm, const Bh__TargetReport *target,
                           const char *path, struct bh_error *error)
{
    for (GTreeNode *at = g_tree_node_first(realm->nodes); at; at = g_tree_node_next(at)) {
        const struct bh_node *owner = g_tree_node_value(at);
        const struct bh_target *known = bh_node_find_target(owner, target->uuid);
        if (known && bh_model_target_slots(realm, NULL, known->record->id))
            return bh_fail(error, -EEXIST,
                           "%s holds data of node %s: take it out of this config, and serve it "
                           "with that node's credential, on any host",
                           path, owner->record->name);
    }
    return 0;
}

/* A drive that is not mounted looks new, and what is written there vanishes under the mount. */
static int check_place(const struct bh_realm *realm, const struct bh_node *node,
                       const Bh__NodeReport *report, const Bh__TargetReport *target,
                       struct bh_error *error)
{
    if (bh_node_find_target(node, target->uuid))
        return 0;
    g_autofree char *path = shown_text(target->path);
    for (size_t i = 0; !report->replace_targets && i < node->record->n_targets; i++) {
        const Bh__TargetRecord *known = node->record->targets[i];
        if (!known->replaceable && strcmp(known->path, path) == 0)
            return bh_fail(error, -ENOMEDIUM,
                           "%s does not hold the target that node %s had there: mount the drive "
                           "or, if it was replaced, start the server once with --replace-targets",
                           path, node->record->name);
    }
    return check_not_moved(realm, target, path, error);
}

static void answer_trial(const struct bh_realm *realm, const struct bh_node *node,
                         const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders)
{
    orders->refusals = bh_arena_take(arena, report->n_targets, sizeof(char *));
    for (size_t i = 0; i < report->n_targets; i++) {
        struct bh_error refusal = {""};
        check_place(realm, node, report, report->targets[i], &refusal);
        orders->refusals[orders->n_refusals++] = g_strdup(refusal.text);
        g_ptr_array_add(arena, orders->refusals[i]);
    }
}

static bool is_absent(const Bh__NodeReport *report, const Bh__TargetRecord *target)
{
    for (size_t i = 0; i < report->n_absent_paths; i++) {
        g_autofree char *path = shown_text(report->absent_paths[i]);
        if (strcmp(path, target->path) == 0)
            return true;
    }
    return false;
}

static bool drifted(uint64_t stored, uint64_t reported, uint64_t capacity_bytes)
{
    return MAX(stored, reported) - MIN(stored, reported) > capacity_bytes / STORED_SPACE_STEPS;
}

/* Returns whether the change is worth storing. */
static bool update_target(Bh__TargetRecord *target, const Bh__TargetReport *report,
                          GPtrArray *arena)
{
    char *path = shown_text(report->path);
    g_ptr_array_add(arena, path);
    uint64_t free_bytes = MIN(report->free_bytes, report->capacity_bytes);
    bool changed =
        target->lost || target->failed != (bool)report->failed || strcmp(target->path, path) != 0 ||
        drifted(target->capacity_bytes, report->capacity_bytes, report->capacity_bytes) ||
        drifted(target->free_bytes, free_bytes, report->capacity_bytes);
    target->path = path;
    target->lost = false;
    target->failed = report->failed;
    target->capacity_bytes = report->capacity_bytes;
    target->free_bytes = free_bytes;
    target->used_bytes = report->used_bytes;
    return changed;
}

/* Turns a copy of the node's record into what the report makes of it. True if that matters. */
static bool merge_report(const struct bh_realm *realm, const struct bh_node *node,
                         const Bh__NodeReport *report, GPtrArray *arena, Bh__RealmRecord *header,
                         Bh__NodeRecord *record)
{
    char *rack = bh_arena_keep(arena, shown_text(report->rack));
    bool changed = strcmp(record->address, report->address) != 0 ||
                   strcmp(record->reported_rack, rack) != 0 ||
                   strcmp(record->rdma_addresses, report->rdma_addresses) != 0;
    record->reported_rack = rack;
    record->address = report->address;
    record->rdma_addresses = report->rdma_addresses;
    record->targets = bh_arena_take(arena, record->n_targets + report->n_targets, sizeof(void *));
    record->n_targets = 0;
    for (size_t i = 0; i < node->record->n_targets; i++) {
        Bh__TargetRecord *target = bh_arena_take(arena, 1, sizeof(*target));
        *target = *node->record->targets[i];
        const Bh__TargetReport *reported = find_report(report, target->uuid);
        if (reported) {
            changed |= update_target(target, reported, arena);
        } else if (!is_absent(report, target) && !bh_model_target_slots(realm, NULL, target->id)) {
            changed = true;
            continue;
        } else if (!target->lost) {
            target->lost = true;
            changed = true;
            bh_log_warning("node %s no longer has its target %s", record->name, target->path);
        }
        record->targets[record->n_targets++] = target;
    }
    for (size_t i = 0; i < report->n_targets; i++) {
        if (bh_node_find_target(node, report->targets[i]->uuid))
            continue;
        Bh__TargetRecord *target = bh_arena_message(arena, &bh__target_record__descriptor);
        target->id = ++header->last_target;
        target->uuid = report->targets[i]->uuid;
        update_target(target, report->targets[i], arena);
        record->targets[record->n_targets++] = target;
        changed = true;
    }
    return changed;
}

static void take_figures(const struct bh_realm *realm, struct bh_node *node,
                         const Bh__NodeReport *report)
{
    node->tcp_connections = report->tcp_connections;
    node->rdma_connections = report->rdma_connections;
    node->clock_ahead_ms = report->clock_ms > 0 ? report->clock_ms - g_get_real_time() / 1000 : 0;
    for (size_t i = 0; i < report->n_targets; i++) {
        const Bh__TargetReport *from = report->targets[i];
        struct bh_target *target = bh_node_find_target(node, from->uuid);
        if (from->used_bytes < target->used_bytes)
            node->shrunk_ms = realm->now_ms;
        target->capacity_bytes = from->capacity_bytes;
        target->free_bytes = MIN(from->free_bytes, from->capacity_bytes);
        target->used_bytes = from->used_bytes;
        target->reserve_bytes = MIN(from->reserve_bytes, UINT64_MAX - target->free_bytes);
        target->scrubbed_bytes = from->scrubbed_bytes;
        target->scrubbed_sec = from->scrubbed_sec;
        target->mended_shards = from->mended_shards;
        target->damaged_shards = from->damaged_shards;
        target->scrubbed_token = from->scrubbed_token;
        target->unsettled = from->unsettled;
    }
}

/* Returns 1 if the node's record changed. */
static int record_report(struct bh_realm *realm, struct bh_node *node, const Bh__NodeReport *report,
                         struct bh_error *error)
{
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__RealmRecord header = *realm->header;
    Bh__NodeRecord record = *node->record;
    if (!merge_report(realm, node, report, arena, &header, &record))
        return 0;
    if (record.n_targets > BH_NODE_MAX_TARGETS)
        return bh_fail(error, -E2BIG,
                       "node %s would have over %d targets, lost ones included: take out new ones",
                       record.name, BH_NODE_MAX_TARGETS);
    bh_records_put(realm, &header.base);
    bh_records_put(realm, &record.base);
    int status = bh_records_commit(realm, error);
    return status < 0 ? status : 1;
}

/* When most nodes were silent, the fault was likely here, and the rest are about to report. */
static void hold_after_outage(const struct bh_realm *realm, struct bh_storageset *set)
{
    size_t down = 0;
    for (size_t i = 0; i < set->record->n_nodes; i++) {
        const struct bh_node *node = bh_model_node(realm, set->record->nodes[i]);
        down += !node->connection && !node->awaited;
    }
    if (down > set->record->n_nodes / 2)
        set->hold_ms = realm->now_ms + BH_NODE_SILENCE_MS;
}

/* If the store has stopped, the node still gets its orders; `bulkhead status` shows the fault. */
static void tend_sets(struct bh_realm *realm, const struct bh_node *node, const GPtrArray *sets,
                      const Bh__NodeReport *report, bool news)
{
    struct bh_error ignored;
    for (guint i = 0; i < sets->len; i++) {
        struct bh_storageset *set = sets->pdata[i];
        bool finished = bh_storageset_take_rebuilds(realm, set, node, report, &ignored) > 0;
        set->calm = set->calm && !news;
        if (news || finished || realm->now_ms - set->tended_ms >= REFRESH_INTERVAL_MS)
            bh_storageset_tend(realm, set, &ignored);
    }
}

static void set_connection(struct bh_realm *realm, struct bh_node *node, uint64_t connection)
{
    pthread_mutex_lock(&realm->lock);
    node->connection = connection;
    node->awaited = false;
    pthread_mutex_unlock(&realm->lock);
}

int bh_realm_report(struct bh_realm *realm, const char *node_name, uint64_t connection,
                    const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders,
                    struct bh_error *error)
{
    struct bh_node *node = g_tree_lookup(realm->nodes, node_name);
    if (!node)
        return bh_fail(error, -ENOENT,
                       "the realm has no node %s: add it with `bulkhead node add`, or check the "
                       "MDS's address and data directory",
                       node_name);
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(realm, node->record->id);
    int status = check_report(realm, node, connection, report, error);
    if (status == 0 && report->trial) {
        answer_trial(realm, node, report, arena, orders);
        /* A node that is stopping hands in its last counts so, and is not taken for up again. */
        if (report->traffic)
            orders->traffic = bh_realm_traffic_orders(realm, node, report->traffic, arena);
        return 0;
    }
    for (size_t i = 0; status == 0 && i < report->n_targets; i++)
        status = check_place(realm, node, report, report->targets[i], error);
    if (status == 0)
        status = record_report(realm, node, report, error);
    if (status < 0)
        return status;
    take_figures(realm, node, report);

    bool returned = !node->connection;
    if (returned)
        bh_log_info("node %s is up at %s", node_name, report->address);
    for (guint i = 0; returned && i < sets->len; i++)
        hold_after_outage(realm, sets->pdata[i]);
    set_connection(realm, node, connection);
    node->heard_ms = realm->now_ms;
    realm->expiry_ms = MIN(realm->expiry_ms, realm->now_ms + BH_NODE_SILENCE_MS);
    tend_sets(realm, node, sets, report, status > 0 || returned);
    bh_orders_fill(realm, node, report, arena, orders);
    return 0;
}

void bh_realm_note_release(struct bh_realm *realm, const char *node_name, uint64_t connection,
                           const char *release)
{
    struct bh_node *node = g_tree_lookup(realm->nodes, node_name);
    if (node && node->connection == connection)
        g_strlcpy(node->release, release, sizeof node->release);
}

static void take_down(struct bh_realm *realm, struct bh_node *node, const char *cause)
{
    if (node->record->address[0])
        bh_log_warning("node %s is down: %s", node->record->name, cause);
    set_connection(realm, node, 0);
    node->down_ms = realm->now_ms;
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(realm, node->record->id);
    for (guint i = 0; i < sets->len; i++) {
        struct bh_storageset *set = sets->pdata[i];
        set->calm = false;
        bh_storageset_refresh(realm, set);
    }
}

void bh_realm_disconnected(struct bh_realm *realm, const char *node_name, uint64_t connection)
{
    struct bh_node *node = g_tree_lookup(realm->nodes, node_name);
    if (node && node->connection == connection)
        take_down(realm, node, "its connection closed");
}

uint64_t bh_realm_advance(struct bh_realm *realm, uint64_t now_ms)
{
    realm->now_ms = MAX(realm->now_ms, now_ms);
    if (realm->now_ms < realm->expiry_ms)
        return realm->expiry_ms;
    realm->expiry_ms = UINT64_MAX;
    for (GTreeNode *at = g_tree_node_first(realm->nodes); at; at = g_tree_node_next(at)) {
        struct bh_node *node = g_tree_node_value(at);
        if (!node->connection && !node->awaited)
            continue;
        if (node->awaited && node->heard_ms == 0)
            node->heard_ms = realm->now_ms;
        if (node->heard_ms + BH_NODE_SILENCE_MS <= realm->now_ms)
            take_down(realm, node, "it is silent");
        else
            realm->expiry_ms = MIN(realm->expiry_ms, node->heard_ms + BH_NODE_SILENCE_MS);
    }
    return realm->expiry_ms;
}
