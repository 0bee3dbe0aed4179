/* Admins' requests: what all changes share. */
#include "mds/realm/admin.h"

#include "common/log.h"
#include "mds/realm/audit.h"
#include "mds/realm/name.h"

#include <sodium.h>
#include <string.h>

#define TOKEN_BYTES 16

static void digest_request(const Bh__AdminRequest *request, uint8_t digest[BH_RECEIPT_BYTES])
{
    g_autofree uint8_t *packed = g_malloc(bh__admin_request__get_packed_size(request));
    size_t length = bh__admin_request__pack(request, packed);
    crypto_generichash(digest, BH_RECEIPT_BYTES, packed, length, NULL, 0);
}

static bool already_applied(const struct bh_admin_call *call)
{
    if (call->request->request_token.len == 0)
        return false;
    uint8_t digest[BH_RECEIPT_BYTES];
    digest_request(call->request, digest);
    for (size_t slot = 0; slot < BH_RECEIPT_SLOTS; slot++) {
        if (memcmp(call->realm->receipts[slot], digest, sizeof(digest)) == 0)
            return true;
    }
    return false;
}

int bh_admin_commit(struct bh_admin_call *call, const ProtobufCMessage *remove,
                    const ProtobufCMessage *put)
{
    if (call->request->request_token.len > 0) {
        uint8_t digest[BH_RECEIPT_BYTES];
        digest_request(call->request, digest);
        Bh__ReceiptRecord receipt = BH__RECEIPT_RECORD__INIT;
        receipt.slot = (uint32_t)(++call->header.last_receipt % BH_RECEIPT_SLOTS);
        receipt.digest = (ProtobufCBinaryData){sizeof(digest), digest};
        bh_records_put(call->realm, &receipt.base);
    }
    bh_records_put(call->realm, &call->header.base);
    if (remove)
        bh_records_delete(call->realm, remove);
    if (put)
        bh_records_put(call->realm, put);
    bh_realm_audit_changing(call->realm);
    return bh_records_commit(call->realm, call->error);
}

int bh_admin_check_new(struct bh_admin_call *call, GTree *tree, int limit, const char *noun,
                       const char *name)
{
    int status = bh_name_check(noun, name, call->error);
    if (status == 0 && g_tree_lookup(tree, name))
        return bh_fail(call->error, -EEXIST, "%s %s already exists: choose another name", noun,
                       name);
    if (status == 0 && g_tree_nnodes(tree) >= limit)
        return bh_fail(call->error, -ENOSPC, "a realm has at most %d %ss: delete one first", limit,
                       noun);
    return status;
}

int bh_admin_issue(struct bh_admin_call *call, enum bh_role role, const char *name)
{
    return bh_admin_issue_for(call, role, name, 0);
}

int bh_admin_issue_for(struct bh_admin_call *call, enum bh_role role, const char *name,
                       uint32_t life_sec)
{
    char *certificate = NULL;
    int status = bh_authority_issue_for(call->realm->authority, role, name, life_sec,
                                        call->request->public_key.data,
                                        call->request->public_key.len, &certificate, call->error);
    if (status == 0) {
        g_ptr_array_add(call->arena, certificate);
        call->reply->certificate = certificate;
    }
    return status;
}

void bh_admin_tend(struct bh_admin_call *call, uint64_t node)
{
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(call->realm, node);
    for (guint i = 0; i < sets->len; i++) {
        struct bh_storageset *set = sets->pdata[i];
        set->calm = false;
        bh_storageset_tend(call->realm, set, &(struct bh_error){0});
    }
}

void bh_admin_warn(struct bh_admin_call *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    call->reply->warning = bh_arena_keep(call->arena, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

/* A retry skips the change, and is answered from the realm as it is by then. */
static const struct verb {
    int (*change)(struct bh_admin_call *call);
    int (*answer)(struct bh_admin_call *call);
} verbs[] = {
    [BH__ADMIN_REQUEST__VERB__STATUS] = {NULL, bh_describe_status},
    [BH__ADMIN_REQUEST__VERB__NODE_ADD] = {bh_admin_add_node, bh_admin_answer_node},
    [BH__ADMIN_REQUEST__VERB__NODE_LIST] = {NULL, bh_describe_nodes},
    [BH__ADMIN_REQUEST__VERB__NODE_DELETE] = {bh_admin_delete_node, NULL},
    [BH__ADMIN_REQUEST__VERB__STORAGESET_CREATE] = {bh_admin_create_storageset,
                                                    bh_admin_answer_storageset},
    [BH__ADMIN_REQUEST__VERB__STORAGESET_LIST] = {NULL, bh_describe_storagesets},
    [BH__ADMIN_REQUEST__VERB__STORAGESET_DELETE] = {bh_admin_delete_storageset, NULL},
    [BH__ADMIN_REQUEST__VERB__TENANT_CREATE] = {bh_admin_create_tenant, bh_describe_tenants},
    [BH__ADMIN_REQUEST__VERB__TENANT_LIST] = {NULL, bh_describe_tenants},
    [BH__ADMIN_REQUEST__VERB__TENANT_DELETE] = {bh_admin_delete_tenant, NULL},
    [BH__ADMIN_REQUEST__VERB__VOLUME_CREATE] = {bh_admin_create_volume, bh_describe_volumes},
    [BH__ADMIN_REQUEST__VERB__VOLUME_LIST] = {NULL, bh_describe_volumes},
    [BH__ADMIN_REQUEST__VERB__VOLUME_SET] = {bh_admin_set_volume, bh_describe_volumes},
    [BH__ADMIN_REQUEST__VERB__VOLUME_DELETE] = {bh_admin_delete_volume, NULL},
    [BH__ADMIN_REQUEST__VERB__VOLUME_CREDENTIAL] = {bh_admin_add_credential,
                                                    bh_admin_answer_credential},
    [BH__ADMIN_REQUEST__VERB__TENANT_SET] = {bh_admin_set_tenant, bh_describe_tenants},
    [BH__ADMIN_REQUEST__VERB__VOLUME_ONBOARD] = {bh_admin_onboard, bh_admin_answer_credential},
    [BH__ADMIN_REQUEST__VERB__CREDENTIAL_LIST] = {NULL, bh_admin_list_credentials},
    [BH__ADMIN_REQUEST__VERB__CREDENTIAL_REVOKE] = {bh_admin_revoke_credential, NULL},
    [BH__ADMIN_REQUEST__VERB__CREDENTIAL_RENEW] = {NULL, bh_admin_renew},
    [BH__ADMIN_REQUEST__VERB__CREDENTIAL_IDENTIFY] = {NULL, bh_admin_identify_credential},
    [BH__ADMIN_REQUEST__VERB__VOLUME_RESERVE_KEY] = {bh_admin_reserve_key, bh_describe_volumes},
    [BH__ADMIN_REQUEST__VERB__VOLUME_SET_KEY] = {bh_admin_set_key, bh_describe_volumes},
    [BH__ADMIN_REQUEST__VERB__NODE_TOKEN] = {bh_admin_invite_node, bh_admin_answer_invitation},
    [BH__ADMIN_REQUEST__VERB__NODE_JOIN] = {bh_admin_join_node, bh_admin_answer_join},
    [BH__ADMIN_REQUEST__VERB__NODE_SET] = {bh_admin_set_node, NULL},
    [BH__ADMIN_REQUEST__VERB__NODE_DRAIN] = {bh_admin_drain_node, NULL},
    [BH__ADMIN_REQUEST__VERB__NODE_RESUME] = {bh_admin_resume_node, NULL},
    [BH__ADMIN_REQUEST__VERB__NODE_REPLACE] = {bh_admin_replace_node, NULL},
    [BH__ADMIN_REQUEST__VERB__NODE_MAINTENANCE] = {bh_admin_maintain_node, NULL},
    [BH__ADMIN_REQUEST__VERB__NODE_CHECK] = {NULL, bh_admin_check_node},
    [BH__ADMIN_REQUEST__VERB__NODE_SCRUB] = {bh_admin_scrub_nodes, NULL},
    [BH__ADMIN_REQUEST__VERB__TARGET_DRAIN] = {bh_admin_drain_target, NULL},
    [BH__ADMIN_REQUEST__VERB__TARGET_RESUME] = {bh_admin_resume_target, NULL},
    [BH__ADMIN_REQUEST__VERB__TARGET_REPLACE] = {bh_admin_replace_target, NULL},
    [BH__ADMIN_REQUEST__VERB__TARGET_DELETE] = {bh_admin_delete_target, NULL},
    [BH__ADMIN_REQUEST__VERB__TARGET_CHECK] = {NULL, bh_admin_check_target},
    [BH__ADMIN_REQUEST__VERB__STORAGESET_SET] = {bh_admin_set_storageset, bh_describe_storagesets},
    [BH__ADMIN_REQUEST__VERB__STORAGESET_ADD] = {bh_admin_grow_storageset,
                                                 bh_admin_answer_storageset},
    [BH__ADMIN_REQUEST__VERB__STORAGESET_REMOVE] = {bh_admin_shrink_storageset,
                                                    bh_describe_storagesets},
};

int bh_realm_admin(struct bh_realm *realm, const Bh__AdminRequest *request, GPtrArray *arena,
                   Bh__AdminReply *reply, struct bh_error *error)
{
    if ((uint32_t)request->verb >= G_N_ELEMENTS(verbs))
        return bh_fail(error, -EOPNOTSUPP, "the MDS does not know this command: upgrade it");
    if (request->request_token.len != 0 && request->request_token.len != TOKEN_BYTES)
        return bh_fail(error, -EINVAL, "the request's token is malformed: send %d random bytes",
                       TOKEN_BYTES);
    const struct verb *verb = &verbs[request->verb];
    struct bh_admin_call call = {realm, request, arena, reply, error, *realm->header};
    /* Checked first, because some changes touch the families before they commit. */
    int status = verb->change ? bh_records_check(realm, error) : 0;
    if (status == 0 && verb->change && !already_applied(&call))
        status = verb->change(&call);
    if (status == 0 && verb->answer)
        status = verb->answer(&call);
    reply->realm = realm->header->id;
    return status;
}

int bh_realm_load_families(struct bh_realm *realm, struct bh_families *families,
                           struct bh_error *error)
{
    realm->families = families;
    for (GTreeNode *at = g_tree_node_first(realm->volumes); at; at = g_tree_node_next(at)) {
        Bh__VolumeInfo info = bh_export_volume(realm, g_tree_node_value(at));
        int status = bh_families_load(families, &info, error);
        const char *name = g_tree_node_key(at);
        if (status == -EPROTONOSUPPORT)
            return bh_fail(error, status, "volume %s: %s", name, error->text);
        if (status < 0)
            bh_log_error("volume %s is stopped: %s", name, error->text);
    }
    GHashTableIter tombstones;
    g_hash_table_iter_init(&tombstones, realm->tombstones);
    for (void *family; g_hash_table_iter_next(&tombstones, &family, NULL);)
        bh_families_erase(families, *(uint64_t *)family);
    return 0;
}
