/* How a node enters the realm: by an admin's hand or with a token, and in which rack. */
#include "mds/realm/admin.h"

#include "mds/realm/name.h"

#include <sodium.h>
#include <string.h>
#include <time.h>

#define JOIN_MAX_SEC (BH_JOIN_MAX_DAYS * 86400)

static int check_rack(struct bh_admin_call *call, const Bh__NodeRecord *node)
{
    const char *rack = call->request->rack;
    if (!bh_text_is_line(rack, BH_RACK_MAX_BYTES))
        return bh_fail(call->error, -EINVAL,
                       "that cannot name a rack: give one line of text, of up to %d bytes",
                       BH_RACK_MAX_BYTES);
    if (node->reported_rack[0] && strcmp(node->reported_rack, rack) != 0)
        return bh_fail(call->error, -EINVAL,
                       "the config of node %s puts it in rack %s: change `rack` there", node->name,
                       node->reported_rack);
    return 0;
}

/* A copy of the record that the request names, or a new one; with the request's rack, if any. */
static int edit_or_make(struct bh_admin_call *call, Bh__NodeRecord **record)
{
    const Bh__AdminRequest *request = call->request;
    const struct bh_node *node = g_tree_lookup(call->realm->nodes, request->name);
    if (node) {
        *record = bh_model_edit_node(node, call->arena);
    } else {
        *record = bh_arena_message(call->arena, &bh__node_record__descriptor);
        (*record)->id = ++call->header.last_node;
        (*record)->name = request->name;
    }
    int status = node ? 0
                      : bh_admin_check_new(call, call->realm->nodes, BH_REALM_MAX_NODES, "node",
                                           request->name);
    if (status < 0 || !request->rack[0])
        return status;
    (*record)->rack = request->rack;
    return check_rack(call, *record);
}

static int store(struct bh_admin_call *call, const Bh__NodeRecord *record)
{
    int status = bh_admin_commit(call, NULL, &record->base);
    if (status == 0)
        bh_admin_tend(call, record->id);
    return status;
}

/* A node that exists gets another certificate: it has no other way to replace a lost one. */
int bh_admin_add_node(struct bh_admin_call *call)
{
    if (g_tree_lookup(call->realm->nodes, call->request->name))
        bh_admin_warn(call, "that node already exists, and now has one more credential");
    Bh__NodeRecord *record;
    int status = edit_or_make(call, &record);
    if (status == 0)
        status = bh_admin_issue(call, BH_ROLE_NODE, call->request->name);
    return status < 0 ? status : store(call, record);
}

int bh_admin_answer_node(struct bh_admin_call *call)
{
    int status = bh_describe_nodes(call);
    return status < 0 ? status : bh_admin_answer_join(call);
}

int bh_admin_set_node(struct bh_admin_call *call)
{
    const struct bh_node *node =
        bh_admin_find(call, call->realm->nodes, "node", call->request->name);
    if (!node)
        return -ENOENT;
    Bh__NodeRecord *record = bh_model_edit_node(node, call->arena);
    record->rack = call->request->rack;
    int status = check_rack(call, record);
    if (status == 0)
        status = store(call, record);
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(call->realm, record->id);
    for (guint i = 0; status == 0 && i < sets->len; i++) {
        const Bh__StorageSetRecord *set = ((struct bh_storageset *)sets->pdata[i])->record;
        g_autoptr(GArray) targets = bh_storageset_survey(call->realm, set);
        uint32_t domains = bh_storageset_domains(call->realm, targets);
        if (domains < bh_storageset_width(set))
            bh_admin_warn(call,
                          "StorageSet %s needs %u racks and now spans %u, so the loss of a rack "
                          "costs it several shards: add nodes in other racks",
                          set->name, bh_storageset_width(set), domains);
    }
    return status;
}

static bool is_join_id(const char *text)
{
    return strspn(text, "0123456789abcdef") == BH_JOIN_ID_DIGITS && !text[BH_JOIN_ID_DIGITS];
}

/* It takes the place of any earlier token for that node. */
int bh_admin_invite_node(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    if (!is_join_id(request->join_id) || request->expires_sec < 1 ||
        request->expires_sec > JOIN_MAX_SEC)
        return bh_fail(call->error, -EINVAL,
                       "a token needs an id of %d hexadecimal digits, and lasts 1 to %d seconds",
                       BH_JOIN_ID_DIGITS, JOIN_MAX_SEC);
    Bh__NodeRecord *record;
    int status = edit_or_make(call, &record);
    if (status == 0)
        status = bh_admin_answer_invitation(call);
    if (status < 0)
        return status;
    if (record->address[0])
        bh_admin_warn(call, "that node has joined before: the token gives it one more credential");
    record->join_id = request->join_id;
    record->join_expires_sec = time(NULL) + request->expires_sec;
    return store(call, record);
}

int bh_admin_answer_invitation(struct bh_admin_call *call)
{
    return call->reply->certificate[0] ? 0
                                       : bh_admin_issue(call, BH_ROLE_JOIN, call->request->join_id);
}

/* The refusal is the same whether or not the node exists. */
int bh_admin_join_node(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    const struct bh_node *node = g_tree_lookup(call->realm->nodes, request->name);
    if (!node || !is_join_id(request->join_id) || !is_join_id(node->record->join_id) ||
        sodium_memcmp(node->record->join_id, request->join_id, BH_JOIN_ID_DIGITS) != 0)
        return bh_fail(call->error, -EACCES,
                       "the token has been used or replaced, or is for another node: get a new "
                       "one from `bulkhead node token`");
    if (time(NULL) > node->record->join_expires_sec)
        return bh_fail(call->error, -EACCES,
                       "the token has expired: get a new one from `bulkhead node token`");
    int status = bh_admin_answer_join(call);
    if (status < 0)
        return status;
    Bh__NodeRecord *record = bh_model_edit_node(node, call->arena);
    record->join_id = "";
    record->join_expires_sec = 0;
    return store(call, record);
}

/* A retry has the same key, since its receipt covers the whole request. */
int bh_admin_answer_join(struct bh_admin_call *call)
{
    return call->reply->certificate[0] ? 0
                                       : bh_admin_issue(call, BH_ROLE_NODE, call->request->name);
}
