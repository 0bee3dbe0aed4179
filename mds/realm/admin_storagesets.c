/* The rules for StorageSets, their members and their settings. */
#include "mds/realm/admin.h"

#include "common/capability.h"
#include "common/erasure.h"
#include "mds/qos/rates.h"

#include <sodium.h>
#include <stddef.h>
#include <string.h>

static const struct setting {
    const char *name;
    size_t offset; /* of a uint32_t in the record */
    uint32_t initial;
    uint32_t least;
    uint32_t most;
} settings[] = {
    {"grace_sec", offsetof(Bh__StorageSetRecord, grace_sec), 600, 1, 30 * 86400},
    {"rebuilds_per_target", offsetof(Bh__StorageSetRecord, rebuilds_per_target), 16, 1, 64},
    {"spare_targets", offsetof(Bh__StorageSetRecord, spare_targets), 1, 0, 256},
};

static uint32_t *value_of(Bh__StorageSetRecord *set, const struct setting *setting)
{
    return (uint32_t *)((char *)set + setting->offset);
}

static int state_throughput(struct bh_draft *draft, enum bh_resource resource, const char *text,
                            struct bh_error *error)
{
    guint64 rate = 0;
    bool none = g_str_equal(text, "none");
    if (!none && !g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, &rate, NULL))
        return bh_fail(error, -EINVAL, "%s is a whole number for each second: give one, or none",
                       bh_resource_names[resource]);
    if (!none && bh_rate_check("", resource, rate, error) < 0)
        return -EINVAL;
    Bh__Throughput *stated = bh_arena_message(draft->arena, &bh__throughput__descriptor);
    uint64_t *rates[] = {&stated->bandwidth, &stated->iops, &stated->metadata_ops};
    for (int each = 0; each < BH_RESOURCES; each++)
        *rates[each] = bh_throughput_of(draft->record.throughput, each);
    *rates[resource] = rate;
    draft->record.throughput =
        stated->bandwidth || stated->iops || stated->metadata_ops ? stated : NULL;
    return 0;
}

/* What follows NAME=, or NULL. */
static const char *value_for(const char *name, const char *text)
{
    size_t length = strlen(name);
    return strncmp(text, name, length) == 0 && text[length] == '=' ? text + length + 1 : NULL;
}

static int apply_setting(struct bh_draft *draft, const char *text, struct bh_error *error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (const struct setting *each = settings; each < settings + G_N_ELEMENTS(settings); each++) {
        g_string_append_printf(names, "%s%s=N", names->len ? ", " : "", each->name);
        const char *digits = value_for(each->name, text);
        if (!digits)
            continue;
        guint64 value;
        if (!g_ascii_string_to_unsigned(digits, 10, each->least, each->most, &value, NULL))
            return bh_fail(error, -EINVAL, "%s is a whole number: give one from %u to %u",
                           each->name, each->least, each->most);
        *value_of(&draft->record, each) = (uint32_t)value;
        return 0;
    }
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        g_string_append_printf(names, ", %s=N", bh_resource_names[resource]);
        const char *rate = value_for(bh_resource_names[resource], text);
        if (rate)
            return state_throughput(draft, resource, rate, error);
    }
    g_autofree char *shown = g_utf8_make_valid(text, (gssize)strnlen(text, 80));
    return bh_fail(error, -EINVAL, "'%s' is not a setting: write one of %s", shown, names->str);
}

static int apply_settings(struct bh_admin_call *call, struct bh_draft *draft)
{
    int status = 0;
    for (size_t i = 0; status == 0 && i < call->request->n_settings; i++)
        status = apply_setting(draft, call->request->settings[i], call->error);
    return status;
}

static struct bh_storageset *find_set(struct bh_admin_call *call)
{
    return bh_admin_find(call, call->realm->storagesets, "StorageSet", call->request->name);
}

static int store(struct bh_admin_call *call, struct bh_draft *draft)
{
    uint64_t member = draft->record.nodes[0];
    int status = bh_admin_commit(call, NULL, &bh_draft_record(draft)->base);
    if (status == 0)
        bh_admin_tend(call, member);
    return status;
}

int bh_admin_add_member(struct bh_admin_call *call, struct bh_draft *draft, const char *name)
{
    const struct bh_node *node = bh_admin_find(call, call->realm->nodes, "node", name);
    if (!node)
        return -ENOENT;
    uint64_t id = node->record->id;
    if (bh_model_is_member(&draft->record, id) && !bh_model_is_leaving(&draft->record, id))
        return bh_fail(call->error, -EINVAL,
                       "node %s would be in the StorageSet twice: name each new node once", name);
    if (!node->record->address[0])
        return bh_fail(call->error, -EINVAL,
                       "node %s has never reported: start its bulkhead-server first", name);
    if (node->record->draining)
        return bh_fail(call->error, -EINVAL,
                       "node %s is set to drain: first run `bulkhead node resume %s`", name, name);
    bool usable = false;
    for (size_t i = 0; i < node->record->n_targets; i++) {
        const Bh__TargetRecord *target = node->record->targets[i];
        usable = usable || (bh_target_usable(target) && !target->draining);
    }
    if (!usable)
        return bh_fail(call->error, -EINVAL, "node %s has no working target: give it one", name);
    if (!bh_draft_add_node(draft, id))
        return bh_fail(call->error, -E2BIG, "a StorageSet has at most %d nodes: make several",
                       BH_STORAGESET_MAX_NODES);
    return 0;
}

static int add_members(struct bh_admin_call *call, struct bh_draft *draft)
{
    int status = 0;
    for (size_t i = 0; status == 0 && i < call->request->n_nodes; i++)
        status = bh_admin_add_member(call, draft, call->request->nodes[i]);
    return status;
}

int bh_admin_check_drain(struct bh_admin_call *call, struct bh_draft *draft, uint64_t node,
                         uint64_t target)
{
    g_autoptr(GArray) targets = bh_storageset_survey(call->realm, &draft->record);
    for (guint i = 0; i < targets->len; i++) {
        struct bh_repair_target *each = &g_array_index(targets, struct bh_repair_target, i);
        each->leaving = each->leaving || each->node == node || each->id == target;
    }
    struct bh_repair_set set = bh_draft_repair_set(draft, targets);
    struct bh_repair_outcome outcome = bh_repair_rehearse(&set);
    if (!outcome.waiting)
        return 0;
    const char *name = draft->record.name;
    const char *holder = bh_model_target(call->realm, outcome.obstacle_target)->node->record->name;
    if (outcome.obstacle == BH_REPAIR_NO_ROOM)
        return bh_fail(call->error, -ENOSPC,
                       "StorageSet %s has no room for the data of node %s: delete some, or add a "
                       "node with `bulkhead storageset add %s NODE`",
                       name, holder, name);
    return bh_fail(
        call->error, -ENOSPC,
        "the data of node %s has nowhere to go, since StorageSet %s needs %u racks or "
        "nodes that are up: start one, or add one with `bulkhead storageset add %s NODE`",
        holder, name, bh_storageset_width(&draft->record), name);
}

static int check_domains(struct bh_admin_call *call, const Bh__StorageSetRecord *set)
{
    g_autoptr(GArray) targets = bh_storageset_survey(call->realm, set);
    uint32_t domains = bh_storageset_domains(call->realm, targets);
    if (domains >= bh_storageset_width(set))
        return 0;
    return bh_fail(call->error, -EINVAL,
                   "the code %u+%u needs %u racks, and these nodes are in %u: add nodes in other "
                   "racks, choose a narrower code, or take the rack labels off",
                   set->data_shards, set->parity_shards, bh_storageset_width(set), domains);
}

int bh_admin_create_storageset(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    g_autoptr(bh_draft_t) draft = bh_draft_new(&(Bh__StorageSetRecord)BH__STORAGE_SET_RECORD__INIT);
    Bh__StorageSetRecord *set = &draft->record;
    set->name = request->name;
    set->data_shards = request->data_shards;
    set->parity_shards = request->parity_shards;
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        *value_of(set, &settings[i]) = settings[i].initial;
    int status = bh_admin_check_new(call, call->realm->storagesets, BH_REALM_MAX_STORAGESETS,
                                    "StorageSet", set->name);
    if (status == 0)
        status = bh_erasure_check(set->data_shards, set->parity_shards, call->error);
    if (status == 0)
        status = apply_settings(call, draft);
    if (status < 0)
        return status;
    if (request->n_nodes < bh_storageset_width(set))
        return bh_fail(call->error, -EINVAL,
                       "the code %u+%u needs at least %u nodes, not %zu: name more nodes, or "
                       "choose a narrower code",
                       set->data_shards, set->parity_shards, bh_storageset_width(set),
                       request->n_nodes);
    status = add_members(call, draft);
    if (status == 0)
        status = check_domains(call, set);
    if (status < 0)
        return status;

    set->id = ++call->header.last_storageset;
    if (!set->id || !bh_storageset_extend(call->realm, draft, true))
        return bh_fail(call->error, -E2BIG,
                       "these nodes would need too many stripe groups: make several StorageSets");
    set->key = (ProtobufCBinaryData){BH_STORAGESET_KEY_BYTES,
                                     bh_arena_take(draft->arena, BH_STORAGESET_KEY_BYTES, 1)};
    randombytes_buf(set->key.data, set->key.len);
    set->key_generation = 1;
    return store(call, draft);
}

int bh_admin_grow_storageset(struct bh_admin_call *call)
{
    const struct bh_storageset *set = find_set(call);
    if (!set)
        return -ENOENT;
    g_autoptr(bh_draft_t) draft = bh_draft_new(set->record);
    int status = add_members(call, draft);
    return status < 0 ? status : store(call, draft);
}

int bh_admin_shrink_storageset(struct bh_admin_call *call)
{
    const struct bh_storageset *set = find_set(call);
    if (!set)
        return -ENOENT;
    g_autoptr(bh_draft_t) draft = bh_draft_new(set->record);
    for (size_t i = 0; i < call->request->n_nodes; i++) {
        const char *name = call->request->nodes[i];
        const struct bh_node *node = bh_admin_find(call, call->realm->nodes, "node", name);
        if (!node)
            return -ENOENT;
        if (!bh_model_is_member(set->record, node->record->id))
            return bh_fail(call->error, -EINVAL,
                           "node %s is not in StorageSet %s: see `bulkhead node list`", name,
                           set->record->name);
        if (node->record->maintenance)
            return bh_fail(
                call->error, -EBUSY,
                "node %s is in maintenance: first run `bulkhead node maintenance %s off`", name,
                name);
        bh_draft_mark_leaving(draft, node->record->id);
    }
    int status = bh_admin_check_drain(call, draft, 0, 0);
    return status < 0 ? status : store(call, draft);
}

int bh_admin_set_storageset(struct bh_admin_call *call)
{
    const struct bh_storageset *set = find_set(call);
    if (!set)
        return -ENOENT;
    g_autoptr(bh_draft_t) draft = bh_draft_new(set->record);
    int status = apply_settings(call, draft)
                     ?: bh_admin_check_throughput(call, set, draft->record.throughput);
    return status < 0 ? status : store(call, draft);
}

int bh_admin_answer_storageset(struct bh_admin_call *call)
{
    const struct bh_storageset *set = g_tree_lookup(call->realm->storagesets, call->request->name);
    for (size_t i = 0; set && i < set->record->n_nodes && !call->reply->warning[0]; i++) {
        const Bh__NodeRecord *node = bh_model_node(call->realm, set->record->nodes[i])->record;
        g_autoptr(GPtrArray) sets = bh_model_storagesets_with(call->realm, node->id);
        if (sets->len < 2)
            continue;
        const struct bh_storageset *other = sets->pdata[sets->pdata[0] == set];
        call->reply->warning =
            g_strdup_printf("node %s is also in StorageSet %s, so the two share a failure domain",
                            node->name, other->record->name);
        g_ptr_array_add(call->arena, call->reply->warning);
    }
    return bh_describe_storagesets(call);
}

int bh_admin_delete_storageset(struct bh_admin_call *call)
{
    const char *name = call->request->name;
    struct bh_storageset *set = bh_admin_find(call, call->realm->storagesets, "StorageSet", name);
    if (!set)
        return -ENOENT;
    if (set->volume_count > 0)
        return bh_admin_refuse_occupied(call, "StorageSet", name, set);
    return bh_admin_commit(call, &set->record->base, NULL);
}
