/* Nodes' reports, their orders, and whether they are up. */
#include "mds/realm/model.h"

#include "common/address.h"
#include "common/log.h"

#include <string.h>

#define PATH_SHOWN_BYTES 255
#define REFRESH_INTERVAL_MS 250 /* for a report that brings only new figures */
#define STORED_SPACE_STEPS 32   /* figures are stored again after moving by this part of a target */

static bool same_bytes(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static struct bh_target *find_target(const struct bh_node *node, ProtobufCBinaryData uuid)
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
    if (report->n_targets + report->n_absent_paths > BH_NODE_MAX_TARGETS)
        return bh_fail(error, -E2BIG, "node %s has too many targets: use at most %d", name,
                       BH_NODE_MAX_TARGETS);
    bool recognised = strcmp(report->address, node->record->address) == 0;
    for (size_t i = 0; i < report->n_targets; i++) {
        const Bh__TargetReport *target = report->targets[i];
        if (target->uuid.len != BH_TARGET_UUID_BYTES || find_report(report, target->uuid) != target)
            return bh_fail(error, -EINVAL,
                           "a target of node %s has no identity of its own: list each target "
                           "once, and never copy one",
                           name);
        recognised = recognised || find_target(node, target->uuid);
    }
    /* Two hosts with one credential would take turns to declare each other's targets lost. */
    if (node->connection && node->connection != connection && !recognised)
        return bh_fail(error, -EBUSY,
                       "node %s is already up at %s: stop it, or add this host as another node",
                       name, node->record->address);
    return 0;
}

/* As it is stored and shown. */
static char *shown_path(const char *reported)
{
    char *path = g_utf8_make_valid(reported, (gssize)strnlen(reported, PATH_SHOWN_BYTES));
    bh_log_flatten(path);
    return path;
}

/* A drive that is not mounted looks new, and what is written there vanishes under the mount. */
static int check_place(const struct bh_node *node, const Bh__NodeReport *report,
                       const Bh__TargetReport *target, struct bh_error *error)
{
    if (report->replace_targets || find_target(node, target->uuid))
        return 0;
    g_autofree char *path = shown_path(target->path);
    for (size_t i = 0; i < node->record->n_targets; i++) {
        if (strcmp(node->record->targets[i]->path, path) == 0)
            return bh_fail(error, -ENOMEDIUM,
                           "%s does not hold the target that node %s had there: mount the drive "
                           "or, if it was replaced, start the server once with --replace-targets",
                           path, node->record->name);
    }
    return 0;
}

static void answer_trial(const struct bh_node *node, const Bh__NodeReport *report, GPtrArray *arena,
                         Bh__NodeOrders *orders)
{
    orders->refusals = bh_arena_take(arena, report->n_targets, sizeof(char *));
    for (size_t i = 0; i < report->n_targets; i++) {
        struct bh_error refusal = {""};
        check_place(node, report, report->targets[i], &refusal);
        orders->refusals[orders->n_refusals++] = g_strdup(refusal.text);
        g_ptr_array_add(arena, orders->refusals[i]);
    }
}

static bool is_absent(const Bh__NodeReport *report, const Bh__TargetRecord *target)
{
    for (size_t i = 0; i < report->n_absent_paths; i++) {
        g_autofree char *path = shown_path(report->absent_paths[i]);
        if (strcmp(path, target->path) == 0)
            return true;
    }
    return false;
}

static bool in_a_group(const GPtrArray *sets, uint64_t target)
{
    for (guint i = 0; i < sets->len; i++) {
        const Bh__StorageSetRecord *set = ((struct bh_storageset *)sets->pdata[i])->record;
        for (size_t slot = 0; slot < set->n_slots; slot++) {
            if (set->slots[slot] == target)
                return true;
        }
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
    char *path = shown_path(report->path);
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
static bool merge_report(const struct bh_node *node, const GPtrArray *sets,
                         const Bh__NodeReport *report, GPtrArray *arena, Bh__RealmRecord *header,
                         Bh__NodeRecord *record)
{
    bool changed = strcmp(record->address, report->address) != 0;
    record->address = report->address;
    record->targets = bh_arena_take(arena, record->n_targets + report->n_targets, sizeof(void *));
    record->n_targets = 0;
    for (size_t i = 0; i < node->record->n_targets; i++) {
        Bh__TargetRecord *target = bh_arena_take(arena, 1, sizeof(*target));
        *target = *node->record->targets[i];
        const Bh__TargetReport *reported = find_report(report, target->uuid);
        if (reported) {
            changed |= update_target(target, reported, arena);
        } else if (!is_absent(report, target) && !in_a_group(sets, target->id)) {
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
        if (find_target(node, report->targets[i]->uuid))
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

static int extend_groups(struct bh_realm *realm, const GPtrArray *sets, struct bh_error *error)
{
    for (guint i = 0; i < sets->len; i++) {
        Bh__StorageSetRecord record = *((struct bh_storageset *)sets->pdata[i])->record;
        g_autoptr(GArray) slots = bh_storageset_plan(realm, &record);
        if (!slots)
            bh_log_warning("StorageSet %s can have no more groups, so some targets stay unused: "
                           "put new volumes in a new StorageSet",
                           record.name);
        if (!slots || slots->len == record.n_slots)
            continue;
        record.slots = (uint64_t *)slots->data;
        record.n_slots = slots->len;
        bh_records_put(realm, &record.base);
        int status = bh_records_commit(realm, error);
        if (status < 0)
            return status;
    }
    return 0;
}

/* Returns 1 if the node's record changed. */
static int record_report(struct bh_realm *realm, struct bh_node *node, const GPtrArray *sets,
                         const Bh__NodeReport *report, struct bh_error *error)
{
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__RealmRecord header = *realm->header;
    Bh__NodeRecord record = *node->record;
    if (!merge_report(node, sets, report, arena, &header, &record)) {
        for (size_t i = 0; i < record.n_targets; i++) {
            node->targets[i].capacity_bytes = record.targets[i]->capacity_bytes;
            node->targets[i].free_bytes = record.targets[i]->free_bytes;
            node->targets[i].used_bytes = record.targets[i]->used_bytes;
        }
        return 0;
    }
    if (record.n_targets > BH_NODE_MAX_TARGETS)
        return bh_fail(error, -E2BIG,
                       "node %s would have over %d targets, lost ones included: take out new ones",
                       record.name, BH_NODE_MAX_TARGETS);
    bh_records_put(realm, &header.base);
    bh_records_put(realm, &record.base);
    int status = bh_records_commit(realm, error);
    return status < 0 ? status : 1;
}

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

static void fill_orders(struct bh_realm *realm, struct bh_node *node, const GPtrArray *sets,
                        const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders)
{
    orders->realm = realm->header->id;
    orders->node = node->record->id;
    orders->targets = bh_arena_take(arena, report->n_targets, sizeof(uint64_t));
    for (size_t i = 0; i < report->n_targets; i++)
        orders->targets[orders->n_targets++] =
            find_target(node, report->targets[i]->uuid)->record->id;
    orders->keys = bh_arena_take(arena, sets->len, sizeof(void *));
    for (guint i = 0; i < sets->len; i++) {
        const Bh__StorageSetRecord *set = ((struct bh_storageset *)sets->pdata[i])->record;
        Bh__StorageSetKey *key = bh_arena_message(arena, &bh__storage_set_key__descriptor);
        key->storageset = set->id;
        key->generation = set->key_generation;
        key->key = set->key;
        orders->keys[orders->n_keys++] = key;
    }
    take_hints(realm, node, arena, orders);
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
        answer_trial(node, report, arena, orders);
        return 0;
    }
    for (size_t i = 0; status == 0 && i < report->n_targets; i++)
        status = check_place(node, report, report->targets[i], error);
    if (status == 0)
        status = record_report(realm, node, sets, report, error);
    /* On a first report too: a crash may have come between a new target and its groups. */
    bool news = status > 0 || (status == 0 && !node->connection);
    if (news)
        status = extend_groups(realm, sets, error);
    if (status < 0)
        return status;

    if (!node->connection)
        bh_log_info("node %s is up at %s", node_name, report->address);
    set_connection(realm, node, connection);
    node->heard_ms = realm->now_ms;
    realm->expiry_ms = MIN(realm->expiry_ms, realm->now_ms + BH_NODE_SILENCE_MS);
    for (guint i = 0; i < sets->len; i++) {
        struct bh_storageset *set = sets->pdata[i];
        if (news || realm->now_ms - set->refreshed_ms >= REFRESH_INTERVAL_MS)
            bh_storageset_refresh(realm, set);
    }
    fill_orders(realm, node, sets, report, arena, orders);
    return 0;
}

static void take_down(struct bh_realm *realm, struct bh_node *node, const char *cause)
{
    if (node->record->address[0])
        bh_log_warning("node %s is down: %s", node->record->name, cause);
    set_connection(realm, node, 0);
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(realm, node->record->id);
    for (guint i = 0; i < sets->len; i++)
        bh_storageset_refresh(realm, sets->pdata[i]);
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
