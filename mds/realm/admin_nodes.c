/* The rules for taking nodes and targets out of service, and back. */
#include "mds/realm/admin.h"

#include <inttypes.h>

static const struct bh_node *find_node(struct bh_admin_call *call)
{
    return bh_admin_find(call, call->realm->nodes, "node", call->request->name);
}

static const struct bh_target *find_target(struct bh_admin_call *call)
{
    const struct bh_target *target = bh_model_target(call->realm, call->request->target);
    if (!target)
        bh_error_set(call->error, "there is no target %" PRIu64 ": see `bulkhead target list`",
                     call->request->target);
    return target;
}

/* Its record within `*node`, a copy of its node's. */
static Bh__TargetRecord *edit_target(struct bh_admin_call *call, const struct bh_target *target,
                                     Bh__NodeRecord **node)
{
    *node = bh_model_edit_node(target->node, call->arena);
    return (*node)->targets[target - target->node->targets];
}

static int store(struct bh_admin_call *call, const Bh__NodeRecord *record)
{
    int status = bh_admin_commit(call, NULL, &record->base);
    if (status == 0)
        bh_admin_tend(call, record->id);
    return status;
}

static int check_not_held(struct bh_admin_call *call, const struct bh_node *node)
{
    if (!node->record->maintenance)
        return 0;
    return bh_fail(call->error, -EBUSY,
                   "node %s is in maintenance: first run `bulkhead node maintenance %s off`",
                   node->record->name, node->record->name);
}

/* Of the whole node if `target` is 0. */
static int check_drain(struct bh_admin_call *call, const struct bh_node *node, uint64_t target)
{
    int status = check_not_held(call, node);
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(call->realm, node->record->id);
    for (guint i = 0; status == 0 && i < sets->len; i++) {
        g_autoptr(bh_draft_t) draft =
            bh_draft_new(((struct bh_storageset *)sets->pdata[i])->record);
        status = bh_admin_check_drain(call, draft, target ? 0 : node->record->id, target);
    }
    return status;
}

int bh_admin_drain_node(struct bh_admin_call *call)
{
    const struct bh_node *node = find_node(call);
    int status = node ? check_drain(call, node, 0) : -ENOENT;
    if (status < 0)
        return status;
    Bh__NodeRecord *record = bh_model_edit_node(node, call->arena);
    record->draining = true;
    return store(call, record);
}

int bh_admin_resume_node(struct bh_admin_call *call)
{
    const struct bh_node *node = find_node(call);
    if (!node)
        return -ENOENT;
    Bh__NodeRecord *record = bh_model_edit_node(node, call->arena);
    record->draining = false;
    for (size_t i = 0; i < record->n_targets; i++) {
        if (record->targets[i]->given_up)
            bh_admin_warn(call, "target %" PRIu64 " stays removed: see `bulkhead target resume`",
                          record->targets[i]->id);
    }
    return store(call, record);
}

/* The successor enters each of the node's StorageSets, in the change that starts the drain. */
int bh_admin_replace_node(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    const struct bh_node *node = find_node(call);
    if (!node)
        return -ENOENT;
    const struct bh_node *successor = bh_admin_find(call, call->realm->nodes, "node",
                                                    request->n_nodes == 1 ? request->nodes[0] : "");
    if (!successor)
        return -ENOENT;
    if (successor == node)
        return bh_fail(call->error, -EINVAL, "a node cannot replace itself: name another");
    int status = check_not_held(call, node);
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(call->realm, node->record->id);
    g_autoptr(GPtrArray) drafts = g_ptr_array_new_with_free_func((GDestroyNotify)bh_draft_free);
    for (guint i = 0; status == 0 && i < sets->len; i++) {
        struct bh_draft *draft = bh_draft_new(((struct bh_storageset *)sets->pdata[i])->record);
        g_ptr_array_add(drafts, draft);
        if (!bh_model_is_member(&draft->record, successor->record->id))
            status = bh_admin_add_member(call, draft, successor->record->name);
        if (status == 0)
            status = bh_admin_check_drain(call, draft, node->record->id, 0);
    }
    if (status < 0)
        return status;
    for (guint i = 0; i < drafts->len; i++)
        bh_records_put(call->realm, &bh_draft_record(drafts->pdata[i])->base);
    Bh__NodeRecord *record = bh_model_edit_node(node, call->arena);
    record->draining = true;
    return store(call, record);
}

int bh_admin_maintain_node(struct bh_admin_call *call)
{
    const struct bh_node *node = find_node(call);
    if (!node)
        return -ENOENT;
    const Bh__Verdict *verdict = bh_verdict_on_stopping(call->realm, node, NULL, call->arena);
    if (call->request->on && !verdict->safe)
        bh_admin_warn(call, "do not stop it yet: %s", verdict->reason);
    Bh__NodeRecord *record = bh_model_edit_node(node, call->arena);
    record->maintenance = call->request->on;
    return store(call, record);
}

/* Slots still name its targets, so the record has to stay for now. */
static int give_up_node(struct bh_admin_call *call, const struct bh_node *node)
{
    Bh__NodeRecord *record = bh_model_edit_node(node, call->arena);
    record->draining = true;
    record->maintenance = false;
    for (size_t i = 0; i < record->n_targets; i++)
        record->targets[i]->given_up = true;
    bh_admin_warn(call,
                  "the targets of node %s are given up: remove it again once `bulkhead node list` "
                  "shows it as drained",
                  record->name);
    return store(call, record);
}

int bh_admin_delete_node(struct bh_admin_call *call)
{
    const struct bh_node *node = find_node(call);
    if (!node)
        return -ENOENT;
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(call->realm, node->record->id);
    for (guint i = 0; i < sets->len; i++) {
        const struct bh_storageset *set = sets->pdata[i];
        if (!bh_model_node_slots(call->realm, set, node))
            continue;
        if (call->request->force)
            return give_up_node(call, node);
        return bh_fail(call->error, -EBUSY,
                       "node %s holds data of StorageSet %s: run `bulkhead node drain %s --wait` "
                       "first or, if it is gone for good, add --force",
                       node->record->name, set->record->name, node->record->name);
    }
    for (guint i = 0; i < sets->len; i++) {
        g_autoptr(bh_draft_t) draft =
            bh_draft_new(((struct bh_storageset *)sets->pdata[i])->record);
        bh_draft_drop_node(draft, node->record->id);
        bh_records_put(call->realm, &bh_draft_record(draft)->base);
    }
    int status = bh_admin_commit(call, &node->record->base, NULL);
    for (guint i = 0; status == 0 && i < sets->len; i++)
        bh_storageset_refresh(call->realm, sets->pdata[i]);
    return status;
}

int bh_admin_check_node(struct bh_admin_call *call)
{
    const struct bh_node *node = find_node(call);
    if (node)
        call->reply->verdict = bh_verdict_on_stopping(call->realm, node, NULL, call->arena);
    return node ? 0 : -ENOENT;
}

int bh_admin_scrub_nodes(struct bh_admin_call *call)
{
    const struct bh_node *only = call->request->name[0] ? find_node(call) : NULL;
    if (call->request->name[0] && !only)
        return -ENOENT;
    for (GTreeNode *at = g_tree_node_first(call->realm->nodes); at; at = g_tree_node_next(at)) {
        const struct bh_node *node = g_tree_node_value(at);
        if (only && node != only)
            continue;
        if (!node->connection && node->record->address[0])
            bh_admin_warn(call, "node %s is down, and scrubs when it is back", node->record->name);
        Bh__NodeRecord *record = bh_model_edit_node(node, call->arena);
        record->scrub_token++;
        bh_records_put(call->realm, &record->base);
    }
    return bh_admin_commit(call, NULL, NULL);
}

int bh_admin_drain_target(struct bh_admin_call *call)
{
    const struct bh_target *target = find_target(call);
    int status = target ? check_drain(call, target->node, target->record->id) : -ENOENT;
    if (status < 0)
        return status;
    Bh__NodeRecord *node;
    edit_target(call, target, &node)->draining = true;
    return store(call, node);
}

/* A target that is used again deletes the shards of its former slots. */
static int check_not_last_copy(struct bh_admin_call *call, const struct bh_target *target)
{
    if (!target->record->given_up || call->request->force)
        return 0;
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(call->realm, target->node->record->id);
    for (guint i = 0; i < sets->len; i++) {
        const struct bh_storageset *set = sets->pdata[i];
        if (bh_model_damaged_shards(call->realm, set))
            return bh_fail(call->error, -EBUSY,
                           "StorageSet %s lacks shards whose last copy may be on this target, "
                           "which would delete them: see `bulkhead fsck`, or add --force",
                           set->record->name);
    }
    return 0;
}

int bh_admin_resume_target(struct bh_admin_call *call)
{
    const struct bh_target *target = find_target(call);
    int status = target ? check_not_last_copy(call, target) : -ENOENT;
    if (status < 0)
        return status;
    Bh__NodeRecord *node;
    Bh__TargetRecord *record = edit_target(call, target, &node);
    record->draining = record->replaceable = record->given_up = false;
    if (node->draining)
        bh_admin_warn(call, "its node still drains: run `bulkhead node resume %s`", node->name);
    return store(call, node);
}

/* Its slots go wherever they can now, and the rest to the drive that takes its place. */
int bh_admin_replace_target(struct bh_admin_call *call)
{
    const struct bh_target *target = find_target(call);
    if (!target)
        return -ENOENT;
    const Bh__Verdict *verdict =
        bh_verdict_on_stopping(call->realm, target->node, target, call->arena);
    if (!verdict->safe && !call->request->force)
        return bh_fail(call->error, -EBUSY, "%s; or add --force", verdict->reason);
    Bh__NodeRecord *node;
    Bh__TargetRecord *record = edit_target(call, target, &node);
    record->replaceable = true;
    record->draining = record->draining || check_drain(call, target->node, record->id) == 0;
    return store(call, node);
}

/* The record goes once no slot names it and its node's config no longer does. */
int bh_admin_delete_target(struct bh_admin_call *call)
{
    const struct bh_target *target = find_target(call);
    if (!target)
        return -ENOENT;
    uint64_t id = target->record->id;
    if (bh_model_target_slots(call->realm, NULL, id) && !call->request->force)
        return bh_fail(call->error, -EBUSY,
                       "target %" PRIu64 " holds data: run `bulkhead target drain %" PRIu64
                       " --wait` first or, if it is gone for good, add --force",
                       id, id);
    Bh__NodeRecord *node;
    edit_target(call, target, &node)->given_up = true;
    return store(call, node);
}

int bh_admin_check_target(struct bh_admin_call *call)
{
    const struct bh_target *target = find_target(call);
    if (target)
        call->reply->verdict =
            bh_verdict_on_stopping(call->realm, target->node, target, call->arena);
    return target ? 0 : -ENOENT;
}
