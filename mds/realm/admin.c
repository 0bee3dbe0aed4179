/* Admins' requests: what all changes share. */
#include "mds/realm/admin.h"

#include "common/log.h"
#include "mds/realm/audit.h"
#include "mds/realm/name.h"

#include <sodium.h>
#include <string.h>

#define TOKEN_BYTES 16
#define VERB(name) BH__ADMIN_REQUEST__VERB__##name

/* The first verb of the job that this one is a step of, or STATUS. */
static Bh__AdminRequest__Verb job_of(Bh__AdminRequest__Verb verb)
{
    if (verb == VERB(CLONE_BEGIN) || verb == VERB(CLONE_FINISH) || verb == VERB(CLONE_CANCEL))
        return VERB(CLONE_BEGIN);
    if (verb == VERB(DELETE_BEGIN) || verb == VERB(DELETE_FINISH) || verb == VERB(DELETE_CANCEL))
        return VERB(DELETE_BEGIN);
    return VERB(STATUS);
}

/* All steps of a job have one digest. Only the last leaves a receipt, so a failed job can be
 * retried. */
static bool leaves_receipt(const Bh__AdminRequest *request)
{
    return request->request_token.len > 0 &&
           (!job_of(request->verb) || request->verb == VERB(CLONE_FINISH) ||
            request->verb == VERB(DELETE_FINISH));
}

static void digest_request(const Bh__AdminRequest *request, uint8_t digest[BH_RECEIPT_BYTES])
{
    Bh__AdminRequest job = BH__ADMIN_REQUEST__INIT;
    job.verb = job_of(request->verb);
    job.tenant = request->tenant;
    job.name = request->name;
    job.request_token = request->request_token;
    const Bh__AdminRequest *whole = job.verb ? &job : request;
    g_autofree uint8_t *packed = g_malloc(bh__admin_request__get_packed_size(whole));
    size_t length = bh__admin_request__pack(whole, packed);
    crypto_generichash(digest, BH_RECEIPT_BYTES, packed, length, NULL, 0);
}

bool bh_admin_already_applied(const struct bh_realm *realm, const Bh__AdminRequest *request)
{
    if (request->request_token.len == 0)
        return false;
    uint8_t digest[BH_RECEIPT_BYTES];
    digest_request(request, digest);
    for (size_t slot = 0; slot < BH_RECEIPT_SLOTS; slot++) {
        if (memcmp(realm->receipts[slot], digest, sizeof(digest)) == 0)
            return true;
    }
    return false;
}

int bh_admin_commit(struct bh_admin_call *call, const ProtobufCMessage *remove,
                    const ProtobufCMessage *put)
{
    if (leaves_receipt(call->request)) {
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
    [VERB(STATUS)] = {NULL, bh_describe_status},
    [VERB(NODE_ADD)] = {bh_admin_add_node, bh_admin_answer_node},
    [VERB(NODE_LIST)] = {NULL, bh_describe_nodes},
    [VERB(NODE_DELETE)] = {bh_admin_delete_node, NULL},
    [VERB(STORAGESET_CREATE)] = {bh_admin_create_storageset, bh_admin_answer_storageset},
    [VERB(STORAGESET_LIST)] = {NULL, bh_describe_storagesets},
    [VERB(STORAGESET_DELETE)] = {bh_admin_delete_storageset, NULL},
    [VERB(TENANT_CREATE)] = {bh_admin_create_tenant, bh_describe_tenants},
    [VERB(TENANT_LIST)] = {NULL, bh_describe_tenants},
    [VERB(TENANT_DELETE)] = {bh_admin_delete_tenant, NULL},
    [VERB(VOLUME_CREATE)] = {bh_admin_create_volume, bh_describe_volumes},
    [VERB(VOLUME_LIST)] = {NULL, bh_describe_volumes},
    [VERB(VOLUME_SET)] = {bh_admin_set_volume, bh_describe_volumes},
    [VERB(VOLUME_DELETE)] = {bh_admin_give_up_volume, NULL},
    [VERB(VOLUME_CREDENTIAL)] = {bh_admin_add_credential, bh_admin_answer_credential},
    [VERB(TENANT_SET)] = {bh_admin_set_tenant, bh_describe_tenants},
    [VERB(VOLUME_ONBOARD)] = {bh_admin_onboard, bh_admin_answer_credential},
    [VERB(CREDENTIAL_LIST)] = {NULL, bh_admin_list_credentials},
    [VERB(CREDENTIAL_REVOKE)] = {bh_admin_revoke_credential, NULL},
    [VERB(CREDENTIAL_RENEW)] = {NULL, bh_admin_renew},
    [VERB(CREDENTIAL_IDENTIFY)] = {NULL, bh_admin_identify_credential},
    [VERB(VOLUME_RESERVE_KEY)] = {bh_admin_reserve_key, bh_describe_volumes},
    [VERB(VOLUME_SET_KEY)] = {bh_admin_set_key, bh_describe_volumes},
    [VERB(NODE_TOKEN)] = {bh_admin_invite_node, bh_admin_answer_invitation},
    [VERB(NODE_JOIN)] = {bh_admin_join_node, bh_admin_answer_join},
    [VERB(NODE_SET)] = {bh_admin_set_node, NULL},
    [VERB(NODE_DRAIN)] = {bh_admin_drain_node, NULL},
    [VERB(NODE_RESUME)] = {bh_admin_resume_node, NULL},
    [VERB(NODE_REPLACE)] = {bh_admin_replace_node, NULL},
    [VERB(NODE_MAINTENANCE)] = {bh_admin_maintain_node, NULL},
    [VERB(NODE_CHECK)] = {NULL, bh_admin_check_node},
    [VERB(NODE_SCRUB)] = {bh_admin_scrub_nodes, NULL},
    [VERB(TARGET_DRAIN)] = {bh_admin_drain_target, NULL},
    [VERB(TARGET_RESUME)] = {bh_admin_resume_target, NULL},
    [VERB(TARGET_REPLACE)] = {bh_admin_replace_target, NULL},
    [VERB(TARGET_DELETE)] = {bh_admin_delete_target, NULL},
    [VERB(TARGET_CHECK)] = {NULL, bh_admin_check_target},
    [VERB(STORAGESET_SET)] = {bh_admin_set_storageset, bh_describe_storagesets},
    [VERB(STORAGESET_ADD)] = {bh_admin_grow_storageset, bh_admin_answer_storageset},
    [VERB(STORAGESET_REMOVE)] = {bh_admin_shrink_storageset, bh_describe_storagesets},
    [VERB(CLONE_BEGIN)] = {bh_admin_begin_clone, bh_describe_volumes},
    [VERB(CLONE_FINISH)] = {bh_admin_finish_clone, bh_describe_volumes},
    [VERB(CLONE_CANCEL)] = {bh_admin_cancel_clone, bh_describe_same_volume},
    [VERB(DELETE_BEGIN)] = {bh_admin_begin_deletion, NULL},
    [VERB(DELETE_FINISH)] = {bh_admin_finish_deletion, bh_describe_same_volume},
    [VERB(DELETE_CANCEL)] = {bh_admin_cancel_deletion, bh_describe_same_volume},
    [VERB(VOLUME_MARK)] = {bh_admin_mark_volume, bh_describe_same_volume},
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
    /* The steps of a job see to their own repeats. */
    if (status == 0 && verb->change &&
        (job_of(request->verb) || !bh_admin_already_applied(realm, request)))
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
        const Bh__VolumeRecord *volume = g_tree_node_value(at);
        const struct bh_ledger *ledger = bh_model_ledger(realm, volume->family);
        if (volume != ledger->volumes->pdata[0])
            continue;
        Bh__VolumeInfo info = bh_export_family(realm, ledger->record);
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
