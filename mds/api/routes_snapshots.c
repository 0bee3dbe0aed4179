/* Snapshots. Only a volume's family knows them. */
#include "mds/api/shapes.h"

#include "mds/realm/name.h"

#define SNAPSHOTS BH_API_VOLUME_PATH "/snapshots"
#define SNAPSHOT SNAPSHOTS "/{snapshot}"
#define VERB(name) BH__MEMBER_REQUEST__VERB__##name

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
static const struct bh_api_field new_snapshot[] = {{"name", BH_API_TEXT, BH_API_REQUIRED}, {0}};

static int ask(struct bh_api_call *call, char *name, Bh__MemberReply **members)
{
    Bh__MemberRequest request = BH__MEMBER_REQUEST__INIT;
    request.verb = (Bh__MemberRequest__Verb)call->route->verb;
    request.name = name;
    request.request_token = call->request_token;
    Bh__Reply *reply = NULL;
    int status = call->route->list ? 0 : bh_name_check("snapshot", name, &call->error);
    if (status == 0)
        status = bh_api_ask_volume(call, BH_API_REQUEST(MEMBERS, members, &request), &reply);
    if (status != 0)
        return status;
    *members = reply->members;
    return *members ? 0 : bh_fail(&call->error, -EPROTO, "the volume's MDS is too old: upgrade it");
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
    int status = ask(call, bh_api_text(call, call->route->body ? "name" : "snapshot"), &members);
    if (status == 0 && members->n_members)
        json_object_update_new(call->reply, show(call, members, 0));
    return status;
}

const struct bh_api_route bh_api_snapshot_routes[] = {
    {"GET", SNAPSHOTS, "List a volume's snapshots, oldest first", BH_API_ALL_ROLES, list,
     VERB(LIST), .reply = snapshot_fields, .list = "snapshots"},
    {"POST", SNAPSHOTS, "Take a snapshot, which holds every write that has returned", BH_API_ADMINS,
     one, VERB(SNAPSHOT), BH_API_CREATES, .body = new_snapshot, .example = "{\"name\": \"monday\"}",
     .reply = snapshot_fields},
    {"GET", SNAPSHOT, "Show a snapshot", BH_API_ALL_ROLES, one, VERB(LIST),
     .reply = snapshot_fields},
    {"DELETE", SNAPSHOT, "Delete a snapshot that is not mounted", BH_API_ADMINS, one,
     VERB(DELETE_SNAPSHOT)},
    {"POST", SNAPSHOT "/rollback", "Put a volume back as it was at a snapshot", BH_API_ADMINS, one,
     VERB(ROLL_BACK)},
    {0},
};
