/* Volumes, and onboarding. */
#include "mds/api/shapes.h"

#define VOLUMES "/v1/tenants/{tenant}/volumes"
#define LISTERS (BH_API_ALL_ROLES & ~BH_API_MOUNT_ONLY)

static const char *const ciphers[] = {"aes-256-xts", "aes-256-gcm", "none", NULL};

const struct bh_api_field bh_api_volume_fields[] = {
    {"name", BH_API_TEXT, BH_API_OWN, "TENANT/VOLUME"},
    {"tenant", BH_API_TEXT},
    {"state", BH_API_TEXT, BH_API_OWN, "running or stopped"},
    {"cause", BH_API_TEXT, BH_API_NULLABLE, "Why it is stopped", "failure"},
    {"family", BH_API_NUMBER},
    {"storageset", BH_API_TEXT},
    {"cipher", BH_API_TEXT, .choices = ciphers},
    {"key_reference", BH_API_TEXT, 0, "Empty for operators and billing"},
    {"other_key_references", BH_API_TEXT, BH_API_ARRAY, "Those of rewraps; likewise"},
    {"quota_bytes", BH_API_NUMBER, BH_API_NULLABLE},
    {"quota_inodes", BH_API_NUMBER, BH_API_NULLABLE},
    {"used_bytes", BH_API_NUMBER},
    {"inodes", BH_API_NUMBER},
    {"clients", BH_API_NUMBER},
    {"protect", BH_API_FLAG},
    {"audit_opens", BH_API_FLAG},
    {"created", BH_API_DATE, .source = "created_sec"},
    {0},
};

/* clang-format off */
#define SETTINGS \
    {"quota_bytes", BH_API_NUMBER, BH_API_NULLABLE, "Null for none"}, \
    {"quota_inodes", BH_API_NUMBER, BH_API_NULLABLE, "Null for none"}, \
    {"protect", BH_API_FLAG, 0, "Refuse to delete or erase it"}, \
    {"audit_opens", BH_API_FLAG, 0, "Log which host and user opens which file"}
#define FOUNDATIONS \
    {"storageset", BH_API_TEXT, BH_API_REQUIRED}, \
    {"cipher", BH_API_TEXT, 0, "aes-256-xts if left out", .choices = ciphers}, \
    {"key_reference", BH_API_TEXT, 0, "Where clients find its key. Needed with any cipher"}, \
    {"root_uid", BH_API_NUMBER, 0, "The owner of its root directory"}, \
    {"root_gid", BH_API_NUMBER}
/* clang-format on */

static const struct bh_api_field settings[] = {SETTINGS, {0}};
static const struct bh_api_field new_volume[] = {
    {"name", BH_API_TEXT, BH_API_REQUIRED},
    FOUNDATIONS,
    SETTINGS,
    {0},
};
static const struct bh_api_field new_network[] = {
    {"vlan", BH_API_NUMBER, 0, "1 to 4094; untagged if left out"},
    {"subnet", BH_API_TEXT, BH_API_REQUIRED, "ADDRESS/BITS"},
    {"servers", BH_API_TEXT, 0, "FIRST-LAST, kept for nodes and MDS; the upper half if left out"},
    {0},
};
static const struct bh_api_field onboarding[] = {
    FOUNDATIONS,
    SETTINGS,
    {"network", BH_API_OBJECT, BH_API_NULLABLE, "The tenant's. Only from a realm admin",
     .fields = new_network},
    {"credential", BH_API_OBJECT, .fields = bh_api_credential_options},
    BH_API_PUBLIC_KEY_FIELD,
    {0},
};
static const struct bh_api_field onboarded[] = {
    {"created", BH_API_FLAG, 0, "The volume is new"},
    {"volume", BH_API_OBJECT, .fields = bh_api_volume_fields},
    BH_API_ADMISSION_FIELDS,
    {0},
};
static const struct bh_api_field deletion[] = {
    {"force", BH_API_FLAG, BH_API_OWN, "Even if it holds files, or is stopped"},
    {0},
};

json_t *bh_api_show_volume(const struct bh_api_call *call, const Bh__VolumeStatus *volume)
{
    Bh__VolumeStatus seen = *volume;
    if (call->actor->role == BH__ROLE__OPERATOR || call->actor->role == BH__ROLE__BILLING) {
        seen.key_reference = "";
        seen.n_other_key_references = 0;
    }
    json_t *object = bh_api_show(bh_api_volume_fields, &seen);
    json_object_set_new(object, "name", json_sprintf("%s/%s", seen.tenant, seen.name));
    json_object_set_new(object, "state", json_string(*seen.failure ? "stopped" : "running"));
    return object;
}

static int no_volume(struct bh_api_call *call)
{
    return bh_fail(&call->error, -EPROTO, "the realm named no volume: check its version");
}

int bh_api_find_volume(struct bh_api_call *call, const Bh__VolumeStatus **volume)
{
    Bh__AdminRequest request = bh_api_admin_request(call, BH_API_VERB(VOLUME_LIST));
    Bh__AdminReply *reply;
    int status = bh_api_ask_admin(call, &request, &reply);
    if (status != 0)
        return status;
    if (reply->n_volumes != 1)
        return no_volume(call);
    *volume = reply->volumes[0];
    return 0;
}

static int list_volumes(struct bh_api_call *call)
{
    Bh__AdminRequest request = bh_api_admin_request(call, BH_API_VERB(VOLUME_LIST));
    if (*call->actor->tenant)
        request.tenant = call->actor->tenant;
    Bh__AdminReply *reply;
    int status = bh_api_ask_admin(call, &request, &reply);
    if (status != 0)
        return status;
    for (size_t i = 0; i < reply->n_volumes; i++)
        bh_api_add(call, bh_api_show_volume(call, reply->volumes[i]));
    bh_api_next(call, reply->next);
    return 0;
}

static int relay(struct bh_api_call *call)
{
    Bh__AdminReply *reply;
    int status = bh_api_relay(call, &reply);
    if (status == 0 && reply->n_volumes)
        json_object_update_new(call->reply, bh_api_show_volume(call, reply->volumes[0]));
    return status;
}

/* The realm would make a missing tenant, and set a network, for anyone. */
static int check_tenants_part(struct bh_api_call *call, const Bh__AdminRequest *request)
{
    if (request->network)
        return bh_fail(&call->error, -EACCES,
                       "only a realm admin may set a network: leave 'network' out");
    const Bh__Network *network;
    return bh_api_find_network(call, &network);
}

static int onboard(struct bh_api_call *call)
{
    Bh__AdminRequest request;
    Bh__AdminReply *reply = NULL;
    int status = bh_api_prepare(call, &request);
    if (status == 0 && call->actor->role != BH__ROLE__REALM_ADMIN)
        status = check_tenants_part(call, &request);
    if (status == 0)
        status = bh_api_certify(call, &request, &reply);
    if (status != 0)
        return status;
    if (reply->n_volumes != 1)
        return no_volume(call);
    call->status = reply->created ? 201 : 200;
    json_object_set_new(call->reply, "created", json_boolean(reply->created));
    json_object_set_new(call->reply, "volume", bh_api_show_volume(call, reply->volumes[0]));
    bh_api_show_admission(call, reply);
    return 0;
}

/* Whether the volume is missing is left to the deletion, which may be a repeat. */
static int delete_volume(struct bh_api_call *call)
{
    const Bh__VolumeStatus *volume = NULL;
    int status = bh_api_flag(call, "force") ? 0 : bh_api_find_volume(call, &volume);
    if (status < 0 && status != -ENOENT)
        return status;
    if (volume && !volume->protect && (*volume->failure || volume->inodes > 1))
        return bh_fail(&call->error, -ENOTEMPTY,
                       "the volume %s/%s %s files: add --force, or ?force=true, to destroy them "
                       "with it",
                       volume->tenant, volume->name,
                       *volume->failure ? "is stopped, and may hold" : "holds");
    return bh_api_relay(call, NULL);
}

const struct bh_api_route bh_api_volume_routes[] = {
    {"GET", "/v1/volumes", "List the volumes of all tenants", LISTERS, list_volumes,
     .flags = BH_API_CONFINES_TENANT, .reply = bh_api_volume_fields, .list = "volumes"},
    {"GET", VOLUMES, "List a tenant's volumes", LISTERS, list_volumes,
     .reply = bh_api_volume_fields, .list = "volumes"},
    {"POST", VOLUMES, "Create a volume", BH_API_ADMINS, relay, BH_API_VERB(VOLUME_CREATE),
     BH_API_CREATES, .body = new_volume,
     .example = "{\"name\": \"scratch\", \"storageset\": \"default\", "
                "\"key_reference\": \"file:acme-scratch.key\"}",
     .reply = bh_api_volume_fields},
    {"PUT", BH_API_VOLUME_PATH,
     "Onboard: make whatever is missing of a tenant, its network, a volume and a mount credential",
     BH_API_ADMINS, onboard, BH_API_VERB(VOLUME_ONBOARD), BH_API_CREATES, .body = onboarding,
     .example = "{\"storageset\": \"default\", \"key_reference\": \"file:acme-data.key\", "
                "\"quota_bytes\": 1099511627776, \"credential\": {\"root_squash\": true}}",
     .reply = onboarded},
    {"GET", BH_API_VOLUME_PATH, "Show a volume", BH_API_ALL_ROLES, relay, BH_API_VERB(VOLUME_LIST),
     .reply = bh_api_volume_fields},
    {"PATCH", BH_API_VOLUME_PATH, "Change a volume's settings", BH_API_ADMINS, relay,
     BH_API_VERB(VOLUME_SET), .body = settings, .example = "{\"quota_bytes\": 21474836480}",
     .reply = bh_api_volume_fields},
    {"DELETE", BH_API_VOLUME_PATH, "Delete a volume that has no clients", BH_API_ADMINS,
     delete_volume, BH_API_VERB(VOLUME_DELETE), .query = deletion},
    {0},
};
