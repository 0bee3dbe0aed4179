/* Snapshots. Only a volume's family knows them. */
#include "common/clock.h"
#include "mds/api/caller.h"
#include "mds/api/shapes.h"
#include "mds/realm/name.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define SNAPSHOTS BH_API_VOLUME_PATH "/snapshots"
#define SNAPSHOT BH_API_SNAPSHOT_PATH
#define VERB(name) BH__MEMBER_REQUEST__VERB__##name
#define DEFAULT_TIMEOUT_SEC 120
#define MAX_TIMEOUT_SEC 3600

static const struct bh_api_field snapshot_fields[] = {
    {"name", BH_API_TEXT, BH_API_OWN, "TENANT/VOLUME@NAME"},
    {"id", BH_API_ID, 0, "Never reused within the family; a later snapshot's is higher"},
    {"created", BH_API_DATE, .source = "created_sec"},
    {"scheduled", BH_API_FLAG, 0, "The volume's schedule made it, and will delete it"},
    {"used_bytes", BH_API_NUMBER, 0, "By its files, shared or not"},
    {"own_bytes", BH_API_NUMBER, 0, "Held by it alone: what deleting it would free"},
    {"settling", BH_API_FLAG, BH_API_OWN, "own_bytes is still being worked out"},
    {"inodes", BH_API_NUMBER},
    {"clients", BH_API_NUMBER, 0, "That have mounted it"},
    {0},
};

/* clang-format off */
#define TIMEOUT_FIELD \
    {"timeout_sec", BH_API_NUMBER, BH_API_OWN, "How long to wait for clients; 120 if left out"}
/* clang-format on */

static const struct bh_api_field new_snapshot[] = {
    {"name", BH_API_TEXT, BH_API_REQUIRED},
    TIMEOUT_FIELD,
    {0},
};
static const struct bh_api_field rollback[] = {TIMEOUT_FIELD, {0}};

/* A dead client is evicted after a lease time, but a live one is waited for without end. */
static int wait_for_clients(struct bh_api_call *call, struct bh_steps *steps,
                            const Bh__VolumeStatus *volume, Bh__MemberRequest *request,
                            Bh__MemberReply **members)
{
    uint64_t timeout_sec = bh_api_given(call, "timeout_sec") ? bh_api_number(call, "timeout_sec")
                                                             : DEFAULT_TIMEOUT_SEC;
    if (timeout_sec < 1 || timeout_sec > MAX_TIMEOUT_SEC)
        return bh_fail(&call->error, -EINVAL, "'timeout_sec' must be from 1 to %d",
                       MAX_TIMEOUT_SEC);
    steps->terms.timeout_ms = timeout_sec * 1000;
    uint64_t deadline_ms = bh_now_ms() + steps->terms.timeout_ms;
    int status = bh_steps_ask_members(steps, volume, request, members);
    if (status != -EHOSTUNREACH || !steps->reply_lost || bh_now_ms() < deadline_ms)
        return status;
    return bh_fail(&call->error, -ETIMEDOUT,
                   "gave up after %" PRIu64 " s of waiting for the clients of %s/%s, or its MDS: "
                   "see `bulkhead status` and `bulkhead client list`, then try again, perhaps with "
                   "a longer --timeout",
                   timeout_sec, call->tenant, call->volume);
}

static int ask(struct bh_api_call *call, char *name, Bh__MemberReply **members)
{
    Bh__MemberRequest request = BH__MEMBER_REQUEST__INIT;
    request.verb = (Bh__MemberRequest__Verb)call->route->verb;
    request.name = name;
    const Bh__VolumeStatus *volume = NULL;
    int status = call->route->list ? 0 : bh_name_check("snapshot", name, &call->error);
    if (status == 0)
        status = bh_api_find_volume(call, &volume);
    if (status != 0)
        return status;
    /* The family compares only tokens, and one Idempotency-Key may come with another name. */
    uint8_t token[16];
    crypto_generichash(token, sizeof token, (uint8_t *)name, strlen(name), call->request_token.data,
                       call->request_token.len);
    request.request_token = (ProtobufCBinaryData){sizeof token, token};
    struct bh_steps steps = bh_api_steps(call);
    status = call->route->body ? wait_for_clients(call, &steps, volume, &request, members)
                               : bh_steps_ask_members(&steps, volume, &request, members);
    return bh_api_steps_end(call, &steps, status) ?: status;
}

static json_t *show(const struct bh_api_call *call, const Bh__MemberReply *members, size_t index)
{
    const Bh__MemberInfo *info = members->members[index];
    json_t *object = bh_api_show(snapshot_fields, info);
    json_object_set_new(object, "name",
                        json_sprintf("%s/%s@%s", call->tenant, call->volume, info->name));
    json_object_set_new(object, "settling", json_boolean(members->settling));
    return object;
}

static int list(struct bh_api_call *call)
{
    Bh__MemberReply *members;
    int status = ask(call, "", &members);
    if (status != 0)
        return status;
    json_t *snapshots = json_array();
    for (size_t i = 0; i < members->n_members; i++) {
        if (*members->members[i]->name)
            json_array_append_new(snapshots, show(call, members, i));
    }
    bh_api_add_page(call, snapshots, "id");
    return 0;
}

static int one(struct bh_api_call *call)
{
    Bh__MemberReply *members;
    char *name = bh_api_text(call, call->route->body ? "name" : "snapshot");
    int status = ask(call, name, &members);
    if (status != 0)
        return status;
    if (!members->n_members)
        return bh_fail(&call->error, -ENOENT,
                       "the snapshot %s/%s@%s was made, and deleted since: make it again",
                       call->tenant, call->volume, name);
    return json_object_update_new(call->reply, show(call, members, 0));
}

static int change(struct bh_api_call *call)
{
    Bh__MemberReply *members;
    return ask(call, bh_api_text(call, "snapshot"), &members);
}

const struct bh_api_route bh_api_snapshot_routes[] = {
    {"GET", SNAPSHOTS, "List a volume's snapshots, oldest first", BH_API_ALL_ROLES, list,
     VERB(LIST), .reply = snapshot_fields, .list = "snapshots"},
    {"POST", SNAPSHOTS, "Take a snapshot, which holds every write that has returned", BH_API_ADMINS,
     one, VERB(SNAPSHOT), BH_API_CREATES, .body = new_snapshot, .example = "{\"name\": \"monday\"}",
     .reply = snapshot_fields},
    {"GET", SNAPSHOT, "Show a snapshot", BH_API_ALL_ROLES, one, VERB(LIST),
     .reply = snapshot_fields},
    {"DELETE", SNAPSHOT, "Delete a snapshot that is not mounted", BH_API_ADMINS, change,
     VERB(DELETE_SNAPSHOT)},
    {"POST", SNAPSHOT "/rollback", "Put a volume back as it was at a snapshot", BH_API_ADMINS,
     change, VERB(ROLL_BACK), .body = rollback},
    {0},
};
