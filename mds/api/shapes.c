#include "mds/api/shapes.h"

#include "common/qos/flow.h"
#include "mds/api/caller.h"

#include <sodium.h>
#include <string.h>

const struct bh_api_field bh_api_public_key_fields[] = {BH_API_PUBLIC_KEY_FIELD, {0}};
const struct bh_api_field bh_api_issue_fields[] = {BH_API_ISSUE_FIELDS, {0}};

static bool is_cap(const char *key)
{
    return g_str_has_prefix(key, "max_") || g_str_has_prefix(key, "default_max_");
}

/* The realm reads 0 as none, which is the opposite of what whoever writes a cap of 0 means. */
static int check_zero(struct bh_api_call *call, const char *key, const json_t *value)
{
    if (!json_is_integer(value) || json_integer_value(value))
        return 0;
    if (is_cap(key))
        return bh_fail(&call->error, -EINVAL,
                       "%s of 0 is too small to work: give more, or none (null) for no cap", key);
    if (g_str_equal(key, "weight"))
        return bh_fail(&call->error, -EINVAL, "the weight cannot be 0: give one from 1 to %d",
                       BH_QOS_MAX_WEIGHT);
    return 0;
}

/* A new volume starts from its tenant's or origin's QoS settings, so null differs from absent. */
static int name_changes(struct bh_api_call *call, Bh__AdminRequest *request)
{
    bool sets =
        request->verb == BH_API_VERB(TENANT_SET) || request->verb == BH_API_VERB(VOLUME_SET);
    request->changes = g_new(char *, json_object_size(call->body) + 1);
    g_ptr_array_add(call->arena, request->changes);
    int status = 0;
    for (void *at = json_object_iter(call->body); status == 0 && at;
         at = json_object_iter_next(call->body, at)) {
        const char *key = json_object_iter_key(at);
        if (sets || is_cap(key) || g_str_has_prefix(key, "min_") || g_str_equal(key, "weight"))
            request->changes[request->n_changes++] = (char *)key;
        status = check_zero(call, key, json_object_iter_value(at));
    }
    return status;
}

int bh_api_prepare(struct bh_api_call *call, Bh__AdminRequest *request)
{
    *request = bh_api_admin_request(call, call->route->verb);
    request->by_tenant = call->actor->role != BH__ROLE__REALM_ADMIN;
    if (bh_api_given(call, "node"))
        request->name = bh_api_text(call, "node");
    if (json_object_get(call->path, "storageset"))
        request->name = bh_api_text(call, "storageset");
    int status =
        bh_api_given(call, "target") ? bh_api_path_number(call, "target", &request->target) : 0;
    return status < 0 ? status : bh_api_fill(call, &request->base) ?: name_changes(call, request);
}

int bh_api_relay(struct bh_api_call *call, Bh__AdminReply **reply)
{
    Bh__AdminRequest request;
    int status = bh_api_prepare(call, &request);
    return status < 0 ? status : bh_api_ask_admin(call, &request, reply);
}

int bh_api_relay_only(struct bh_api_call *call)
{
    return bh_api_relay(call, NULL);
}

int bh_api_certify(struct bh_api_call *call, Bh__AdminRequest *request, Bh__AdminReply **reply)
{
    struct bh_key_pair *pair = bh_api_given(call, "public_key") ? NULL : bh_key_pair_new();
    if (pair) {
        request->public_key.data = bh_key_pair_public(pair, &request->public_key.len);
        g_ptr_array_add(call->arena, request->public_key.data);
    }
    g_autofree char *authority = bh_authority_certificate(call->caller->options->authority);
    g_autofree char *pem = NULL;
    Bh__AdminReply *answer = NULL;
    int status = bh_api_ask_admin(call, request, &answer);
    if (status == 0 && pair)
        status = bh_credential_format(pair, answer->certificate, authority, &pem, &call->error);
    if (status == 0)
        json_object_update_new(call->reply,
                               json_pack("{ss ss ss?}", "certificate", answer->certificate,
                                         "authority", authority, "pem", pem));
    if (pem)
        sodium_memzero(pem, strlen(pem));
    g_clear_pointer(&pair, bh_key_pair_free);
    if (reply)
        *reply = answer;
    return status;
}
