/* Volumes, and onboarding. */
#include "mds/api/caller.h"
#include "mds/api/shapes.h"
#include "mds/audit/event.h"
#include "mds/audit/sender.h"

#define VOLUMES "/v1/tenants/{tenant}/volumes"
#define LISTERS (BH_API_ALL_ROLES & ~BH_API_MOUNT_ONLY)
#define FRESH_TIMEOUT_MS 2000

static const char *const ciphers[] = {"aes-256-xts", "aes-256-gcm", "none", NULL};
static const char *const states[] = {"running", "cloning", "deleting", "deleted", "stopped", NULL};

static const struct bh_api_field rule_fields[] = {
    {"every_sec", BH_API_NUMBER, BH_API_REQUIRED},
    {"keep", BH_API_NUMBER, BH_API_REQUIRED, "How many of these snapshots"},
    {0},
};

/* clang-format off */
#define RATES \
    {"max_bandwidth", BH_API_NUMBER, BH_API_NULLABLE, \
     "Cap on the bytes read and written in a second, from 1 MiB; null for none"}, \
    {"min_bandwidth", BH_API_NUMBER, BH_API_NULLABLE, "Guarantee of the same"}, \
    {"max_iops", BH_API_NUMBER, BH_API_NULLABLE, \
     "Cap on the data operations in a second, from 10; null for none"}, \
    {"min_iops", BH_API_NUMBER, BH_API_NULLABLE, "Guarantee of the same"}, \
    {"max_metadata_ops", BH_API_NUMBER, BH_API_NULLABLE, \
     "Cap on the metadata operations in a second, from 10; null for none"}, \
    {"min_metadata_ops", BH_API_NUMBER, BH_API_NULLABLE, "Guarantee of the same"}
#define QOS \
    RATES, \
    {"weight", BH_API_NUMBER, 0, "Its share when volumes compete, from 1 to 1000"}
#define QOS_SETTINGS \
    RATES, \
    {"weight", BH_API_NUMBER, BH_API_NULLABLE, \
     "Its share when volumes compete, from 1 to 1000; null for 1"}
#define OWN_SETTINGS \
    {"protect", BH_API_FLAG, 0, "Refuse to delete or erase it"}, \
    {"audit_opens", BH_API_FLAG, 0, "Log which host and user opens which file"}, \
    {"schedule", BH_API_OBJECT, BH_API_ARRAY, "Of snapshots; empty for none", \
     .fields = rule_fields}, \
    {"abandon_after_sec", BH_API_NUMBER, BH_API_NULLABLE, \
     "It is abandoned once unused for this long; null for never"}, \
    {"reclaim_after_sec", BH_API_NUMBER, BH_API_NULLABLE, \
     "It is deleted once abandoned for this long; null for never"}
/* clang-format on */

static const struct bh_api_field allowance_fields[] = {QOS, {0}};

const struct bh_api_field bh_api_volume_fields[] = {
    {"name", BH_API_TEXT, BH_API_OWN, "TENANT/VOLUME"},
    {"tenant", BH_API_TEXT},
    {"state", BH_API_TEXT, .choices = states},
    {"advice", BH_API_TEXT, BH_API_NULLABLE, "If cloning, deleting or deleted: how to go on"},
    {"cause", BH_API_TEXT, BH_API_NULLABLE, "Why it is stopped", "failure"},
    {"family", BH_API_NUMBER},
    {"id", BH_API_NUMBER, 0, "Within the family"},
    {"family_volumes", BH_API_NUMBER, 0, "That share its key and quota, itself included"},
    {"origin", BH_API_TEXT, BH_API_NULLABLE, "Of a clone: TENANT/VOLUME@NAME, as named then"},
    {"storageset", BH_API_TEXT},
    {"cipher", BH_API_TEXT, .choices = ciphers},
    {"key_reference", BH_API_TEXT, 0, "Empty for operators and billing"},
    {"other_key_references", BH_API_TEXT, BH_API_ARRAY, "Those of rewraps; likewise"},
    {"quota_bytes", BH_API_NUMBER, BH_API_NULLABLE},
    {"quota_inodes", BH_API_NUMBER, BH_API_NULLABLE},
    {"used_bytes", BH_API_NUMBER, 0, "By its files, shared or not"},
    {"own_bytes", BH_API_NUMBER, 0, "That no snapshot or other volume holds"},
    {"family_bytes", BH_API_NUMBER, 0, "Held by the family: what the quota counts", "held_bytes"},
    {"settling", BH_API_FLAG, BH_API_OWN | BH_API_NULLABLE,
     "Those two are still being worked out; null unless the figures are fresh"},
    {"compacting", BH_API_FLAG, 0, "The family has data that its nodes are to compact"},
    {"compacted_bytes", BH_API_NUMBER, 0, "That compaction has moved for the family so far"},
    {"inodes", BH_API_NUMBER},
    {"snapshots", BH_API_NUMBER},
    {"clients", BH_API_NUMBER, 0, "Those of its snapshots too"},
    QOS,
    {"allowance", BH_API_OBJECT, 0, "As realm admins set them: the most that a tenant admin may",
     .fields = allowance_fields},
    OWN_SETTINGS,
    {"retention_sec", BH_API_NUMBER, BH_API_NULLABLE, "Null unless it is write-once"},
    {"retained_until", BH_API_DATE, BH_API_NULLABLE, "When the last file's retention ends",
     "retained_until_sec"},
    {"last_used", BH_API_DATE, BH_API_NULLABLE, .source = "last_used_sec"},
    {"abandoned", BH_API_DATE, BH_API_NULLABLE, "When it was found so", "abandoned_sec"},
    {"reclaim_due", BH_API_DATE, BH_API_OWN | BH_API_NULLABLE, "When it is to be deleted for that"},
    {"created", BH_API_DATE, .source = "created_sec"},
    {0},
};

/* clang-format off */
#define SETTINGS \
    {"quota_bytes", BH_API_NUMBER, BH_API_NULLABLE, "Null for none"}, \
    {"quota_inodes", BH_API_NUMBER, BH_API_NULLABLE, "Null for none"}, \
    QOS_SETTINGS, \
    OWN_SETTINGS
#define FOUNDATIONS \
    {"storageset", BH_API_TEXT, BH_API_REQUIRED}, \
    {"cipher", BH_API_TEXT, 0, "aes-256-xts if left out", .choices = ciphers}, \
    {"key_reference", BH_API_TEXT, 0, "Where clients find its key. Needed with any cipher"}, \
    {"retention_sec", BH_API_NUMBER, BH_API_NULLABLE, "Makes it write-once, for good"}, \
    {"root_uid", BH_API_NUMBER, 0, "The owner of its root directory"}, \
    {"root_gid", BH_API_NUMBER}, \
    {"root_mode", BH_API_TEXT, 0, "That directory's mode in octal, such as 2775; 755 if left out"}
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
    {"snapshots", BH_API_FLAG, 0, "Delete its snapshots too", "with_snapshots"},
    {0},
};
static const struct bh_api_field remains[] = {
    {"snapshots", BH_API_NUMBER, BH_API_OWN, "That outlive it, and keep its name taken"},
    {0},
};
static const struct bh_api_field new_clone[] = {
    {"name", BH_API_TEXT, BH_API_REQUIRED},
    {"tenant", BH_API_TEXT, 0, "If given, it must be the snapshot's"},
    QOS_SETTINGS,
    OWN_SETTINGS,
    {0},
};
static const struct bh_api_field selection[] = {
    {"all", BH_API_FLAG, BH_API_OWN, "Also the deleted volumes whose snapshots remain"},
    {"abandoned", BH_API_FLAG, BH_API_OWN, "Only the abandoned ones"},
    {0},
};
static const struct bh_api_field freshness[] = {
    {"fresh", BH_API_FLAG, BH_API_OWN, "Take the figures from its family, if that answers in 2 s"},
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
    if (*seen.failure)
        json_object_set_new(object, "state", json_string("stopped"));
    if (*seen.origin)
        json_object_set_new(object, "origin", json_sprintf("%s/%s", seen.tenant, seen.origin));
    if (seen.abandoned_sec && seen.reclaim_after_sec)
        json_object_set_new(object, "reclaim_due",
                            bh_api_date(seen.abandoned_sec + (int64_t)seen.reclaim_after_sec));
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
    if (bh_api_flag(call, "all"))
        request.which = BH__ADMIN_REQUEST__WHICH__ALL;
    Bh__AdminReply *reply;
    int status = bh_api_ask_admin(call, &request, &reply);
    if (status != 0)
        return status;
    for (size_t i = 0; i < reply->n_volumes; i++) {
        if (reply->volumes[i]->abandoned_sec || !bh_api_flag(call, "abandoned"))
            bh_api_add(call, bh_api_show_volume(call, reply->volumes[i]));
    }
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

/* The family's word on the volume. `head` is NULL if it has been deleted, or never made. */
static int survey(struct bh_steps *steps, const Bh__VolumeStatus *volume, Bh__MemberReply **members,
                  const Bh__MemberInfo **head)
{
    Bh__MemberRequest list = BH__MEMBER_REQUEST__INIT;
    int status = bh_steps_ask_members(steps, volume, &list, members);
    bool found = status == 0 && (*members)->n_members && !*(*members)->members[0]->name;
    *head = found ? (*members)->members[0] : NULL;
    return status;
}

static int show_volume(struct bh_api_call *call)
{
    const Bh__VolumeStatus *found;
    int status = bh_api_find_volume(call, &found);
    if (status != 0)
        return status;
    Bh__VolumeStatus volume = *found;
    struct bh_steps steps = bh_api_steps(call);
    steps.terms = (struct bh_route_terms){.timeout_ms = FRESH_TIMEOUT_MS};
    Bh__MemberReply *members;
    const Bh__MemberInfo *head;
    bool fresh = bh_api_flag(call, "fresh") && !*volume.failure &&
                 survey(&steps, found, &members, &head) == 0;
    if (fresh) {
        volume.used_bytes = head ? head->used_bytes : 0;
        volume.own_bytes = head ? head->own_bytes : 0;
        volume.inodes = head ? head->inodes : 0;
        volume.held_bytes = members->held_bytes;
        volume.snapshots = members->snapshots;
        volume.last_used_sec = members->last_used_sec;
    }
    json_object_update_new(call->reply, bh_api_show_volume(call, &volume));
    if (fresh)
        json_object_set_new(call->reply, "settling", json_boolean(members->settling));
    return 0;
}

static int clone_volume(struct bh_api_call *call)
{
    Bh__AdminRequest request;
    const Bh__VolumeStatus *clone = NULL;
    struct bh_steps steps = bh_api_steps(call);
    int status = bh_api_prepare(call, &request);
    request.origin_tenant = (char *)call->tenant;
    request.origin_volume = (char *)call->volume;
    request.origin_snapshot = bh_api_text(call, "snapshot");
    if (status == 0)
        status = bh_steps_clone(&steps, &request, &clone);
    if (status == 0)
        json_object_update_new(call->reply, bh_api_show_volume(call, clone));
    return bh_api_steps_end(call, &steps, status);
}

/* With the call's error. */
static int refuse_deletion(struct bh_api_call *call, int status)
{
    g_autoptr(Bh__AuditEvent) event = bh_audit_event_new(call->actor, "volume.delete");
    bh_audit_event_set(&event->tenant, call->tenant, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&event->volume, call->volume, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&event->refusal, call->error.text, BH_AUDIT_TEXT_BYTES);
    bh_audit_post(event);
    return status;
}

/* The realm's figures lag, and a client may hold files that it has yet to commit. */
static int check_empty(struct bh_api_call *call, struct bh_steps *steps,
                       const Bh__VolumeStatus *volume)
{
    Bh__MemberReply *members;
    const Bh__MemberInfo *head;
    int status = survey(steps, volume, &members, &head);
    if (!head || (!head->clients && head->inodes <= 1))
        return status;
    if (head->clients)
        status = bh_fail(&call->error, -EBUSY,
                         "the volume %s/%s is mounted: unmount or evict the clients that `bulkhead "
                         "client list` shows",
                         call->tenant, call->volume);
    else
        status = bh_fail(&call->error, -ENOTEMPTY,
                         "the volume %s/%s holds files: add --force, or ?force=true, to destroy "
                         "them with it",
                         call->tenant, call->volume);
    return refuse_deletion(call, status);
}

/* A family that is stopped cannot keep snapshots, nor be asked whether it has any. */
static int give_up(struct bh_api_call *call)
{
    if (bh_api_flag(call, "force") && bh_api_flag(call, "snapshots"))
        return bh_api_relay(call, NULL);
    return refuse_deletion(
        call, bh_fail(&call->error, -ENOTEMPTY,
                      "the volume %s/%s is stopped, and may hold files and snapshots: add --force "
                      "and --snapshots, or ?force=true&snapshots=true, to destroy them with it",
                      call->tenant, call->volume));
}

/* Whether the volume is missing is left to the deletion, which may be a repeat. */
static int delete_volume(struct bh_api_call *call)
{
    const Bh__VolumeStatus *volume = NULL;
    int status = bh_api_find_volume(call, &volume);
    if (status < 0 && status != -ENOENT)
        return status;
    json_object_set_new(call->reply, "snapshots", json_integer(0));
    if (volume && *volume->failure)
        return give_up(call);
    struct bh_steps steps = bh_api_steps(call);
    Bh__AdminRequest request;
    uint32_t snapshots = 0;
    status = bh_api_prepare(call, &request);
    /* So that what is deleted is what was checked, and not a later volume of the name. */
    request.family = volume ? volume->family : 0;
    request.volume_id = volume ? volume->id : 0;
    if (status == 0 && volume && !volume->protect && !bh_api_flag(call, "force"))
        status = check_empty(call, &steps, volume);
    if (status == 0)
        status = bh_steps_delete(&steps, &request, &snapshots);
    json_object_set_new(call->reply, "snapshots", json_integer(snapshots));
    return bh_api_steps_end(call, &steps, status);
}

const struct bh_api_route bh_api_volume_routes[] = {
    {"GET", "/v1/volumes", "List the volumes of all tenants", LISTERS, list_volumes,
     .flags = BH_API_CONFINES_TENANT, .query = selection, .reply = bh_api_volume_fields,
     .list = "volumes"},
    {"GET", VOLUMES, "List a tenant's volumes", LISTERS, list_volumes, .query = selection,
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
    {"GET", BH_API_VOLUME_PATH, "Show a volume", BH_API_ALL_ROLES, show_volume, .query = freshness,
     .reply = bh_api_volume_fields},
    {"PATCH", BH_API_VOLUME_PATH, "Change a volume's settings", BH_API_ADMINS, relay,
     BH_API_VERB(VOLUME_SET), .body = settings, .example = "{\"quota_bytes\": 21474836480}",
     .reply = bh_api_volume_fields},
    {"DELETE", BH_API_VOLUME_PATH, "Delete a volume that has no clients", BH_API_ADMINS,
     delete_volume, BH_API_VERB(VOLUME_DELETE), .query = deletion, .reply = remains},
    {"POST", BH_API_SNAPSHOT_PATH "/clones", "Make a volume that starts as a snapshot is",
     BH_API_ADMINS, clone_volume, BH_API_VERB(CLONE_BEGIN), BH_API_CREATES, .body = new_clone,
     .example = "{\"name\": \"experiment\"}", .reply = bh_api_volume_fields},
    {0},
};
