/* Mount credentials, and renewing any certificate. */
#include "mds/api/shapes.h"

#include <inttypes.h>

#define CREDENTIALS BH_API_VOLUME_PATH "/credentials"

/* clang-format off */
#define OPTIONS \
    {"label", BH_API_TEXT, 0, "Names it. With one that exists, that one is certified again"}, \
    {"root_squash", BH_API_FLAG}, \
    {"read_only", BH_API_FLAG}, \
    {"life_sec", BH_API_NUMBER, 0, "Of each certificate; a year if left out"}
/* clang-format on */

const struct bh_api_field bh_api_credential_options[] = {OPTIONS, {0}};
const struct bh_api_field bh_api_credential_fields[] = {
    {"id", BH_API_NUMBER},
    OPTIONS,
    {"created", BH_API_DATE, .source = "created_sec"},
    {0},
};

static const struct bh_api_field new_credential[] = {
    OPTIONS,
    {"public_key", BH_API_BYTES, BH_API_OWN,
     "A DER SubjectPublicKeyInfo on P-256. Without it, the MDS makes the key pair"},
    {0},
};
static const struct bh_api_field issued[] = {BH_API_ADMISSION_FIELDS, {0}};

void bh_api_show_admission(struct bh_api_call *call, const Bh__AdminReply *reply)
{
    const Bh__Credential *credential = reply->n_credentials ? reply->credentials[0] : NULL;
    const Bh__Network *network = reply->n_tenants ? reply->tenants[0]->network : NULL;
    json_object_set_new(call->reply, "credential",
                        bh_api_show(bh_api_credential_fields, credential));
    json_object_set_new(call->reply, "network", bh_api_show(bh_api_tenant_network_fields, network));
}

static int list_credentials(struct bh_api_call *call)
{
    Bh__AdminReply *reply;
    int status = bh_api_relay(call, &reply);
    if (status != 0)
        return status;
    json_t *all = json_array();
    for (size_t i = 0; i < reply->n_credentials; i++)
        json_array_append_new(all, bh_api_show(bh_api_credential_fields, reply->credentials[i]));
    bh_api_add_page(call, all, "id");
    return 0;
}

static int get_credential(struct bh_api_call *call)
{
    uint64_t id;
    Bh__AdminReply *reply = NULL;
    int status = bh_api_path_number(call, "credential", &id);
    if (status == 0)
        status = bh_api_relay(call, &reply);
    if (status != 0)
        return status;
    for (size_t i = 0; i < reply->n_credentials; i++) {
        if (reply->credentials[i]->id == id) {
            bh_api_answer(call, reply->credentials[i]);
            return 0;
        }
    }
    return bh_fail(&call->error, -ENOENT,
                   "%s/%s has no credential %" PRIu64 ": see `bulkhead credential list`",
                   call->tenant, call->volume, id);
}

static int create_credential(struct bh_api_call *call)
{
    Bh__AdminRequest request = bh_api_admin_request(call, BH_API_VERB(VOLUME_CREDENTIAL));
    Bh__Credential wish = BH__CREDENTIAL__INIT;
    request.credential = &wish;
    g_autofree uint8_t *public_key =
        g_base64_decode(bh_api_text(call, "public_key"), &request.public_key.len);
    request.public_key.data = public_key;
    Bh__AdminReply *reply = NULL;
    int status = bh_api_fill(call, &wish.base);
    if (status == 0)
        status = bh_api_certify(call, &request, &reply);
    if (status == 0)
        bh_api_show_admission(call, reply);
    return status;
}

static int revoke_credential(struct bh_api_call *call)
{
    Bh__AdminRequest request = bh_api_admin_request(call, BH_API_VERB(CREDENTIAL_REVOKE));
    Bh__Credential which = BH__CREDENTIAL__INIT;
    request.credential = &which;
    int status = bh_api_path_number(call, "credential", &which.id);
    return status < 0 ? status : bh_api_ask_admin(call, &request, NULL);
}

static int renew(struct bh_api_call *call)
{
    Bh__AdminRequest request;
    int status = bh_api_prepare(call, &request);
    request.name = call->actor->name;
    return status < 0 ? status : bh_api_certify(call, &request, NULL);
}

const struct bh_api_route bh_api_credential_routes[] = {
    {"GET", CREDENTIALS, "List a volume's mount credentials", BH_API_ADMINS | BH_API_AUDITOR,
     list_credentials, BH_API_VERB(CREDENTIAL_LIST), .reply = bh_api_credential_fields,
     .list = "credentials"},
    {"POST", CREDENTIALS, "Create a mount credential. A mount's own certificate may not",
     BH_API_ADMINS | BH_API_MOUNT_ONLY, create_credential,
     .flags = BH_API_CREATES | BH_API_TOKENS_ONLY, .body = new_credential,
     .example = "{\"label\": \"training\", \"root_squash\": true}", .reply = issued},
    {"GET", CREDENTIALS "/{credential}", "Show a mount credential", BH_API_ADMINS | BH_API_AUDITOR,
     get_credential, BH_API_VERB(CREDENTIAL_LIST), .reply = bh_api_credential_fields},
    {"DELETE", CREDENTIALS "/{credential}", "Revoke a credential, which ends its mounts",
     BH_API_ADMINS, revoke_credential},
    {"POST", "/v1/renew", "Get a new certificate in place of the one shown", BH_API_CERTIFIED,
     renew, BH_API_VERB(CREDENTIAL_RENEW), .body = bh_api_public_key_fields,
     .reply = bh_api_issue_fields},
    {0},
};
