#include "mds/api/shapes.h"

#include "mds/api/caller.h"

#include <sodium.h>
#include <string.h>

const struct bh_api_field bh_api_public_key_fields[] = {BH_API_PUBLIC_KEY_FIELD, {0}};
const struct bh_api_field bh_api_issue_fields[] = {BH_API_ISSUE_FIELDS, {0}};

int bh_api_prepare(struct bh_api_call *call, Bh__AdminRequest *request)
{
    *request = bh_api_admin_request(call, call->route->verb);
    if (bh_api_given(call, "node"))
        request->name = bh_api_text(call, "node");
    if (json_object_get(call->path, "storageset"))
        request->name = bh_api_text(call, "storageset");
    int status =
        bh_api_given(call, "target") ? bh_api_path_number(call, "target", &request->target) : 0;
    return status < 0 ? status : bh_api_fill(call, &request->base);
}

int bh_api_relay(struct bh_api_call *call, Bh__AdminReply **reply)
{
    Bh__AdminRequest request;
    int status = bh_api_prepare(call, &request);
    g_autofree char **changes = g_new(char *, json_object_size(call->body));
    request.changes = changes;
    bool sets = request.verb == BH_API_VERB(TENANT_SET) || request.verb == BH_API_VERB(VOLUME_SET);
    for (void *at = json_object_iter(call->body); sets && at;
         at = json_object_iter_next(call->body, at))
        changes[request.n_changes++] = (char *)json_object_iter_key(at);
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
