/* The metadata servers, and which of them holds what. */
#include "common/release.h"
#include "mds/api/caller.h"
#include "mds/api/shapes.h"

#define REALM_FAMILY 0

static const char *const states[] = {"active", "standby", "leaving", "removed", NULL};

static const struct bh_api_field member_fields[] = {
    {"address", BH_API_TEXT},
    {"up", BH_API_FLAG},
    {"state", BH_API_TEXT, BH_API_OWN, "active, standby or leaving; alone, without etcd"},
    {"primaries", BH_API_NUMBER, BH_API_OWN | BH_API_NULLABLE, "The realm counts as one"},
    {"copies", BH_API_NUMBER, BH_API_OWN | BH_API_NULLABLE, "Those in sync"},
    {"release", BH_API_TEXT, BH_API_NULLABLE, "Of its program; null while it is down"},
    {0},
};
static const struct bh_api_field placement_fields[] = {
    {"primary", BH_API_TEXT, BH_API_NULLABLE},
    {"in_sync", BH_API_TEXT, BH_API_ARRAY},
    {"families", BH_API_NUMBER, 0, "This and the rest are absent without etcd"},
    {"short_families", BH_API_NUMBER, 0, "Those with too few copies in sync"},
    {"etcd_fault", BH_API_TEXT, BH_API_NULLABLE, "If set, the rest is as last known"},
    {0},
};
static const struct bh_api_field state_fields[] = {
    {"state", BH_API_TEXT, BH_API_REQUIRED, .choices = states},
    {0},
};
static const struct bh_api_field rebuild_fields[] = {
    {"members", BH_API_NUMBER, BH_API_REQUIRED, "How many MDS had copies", "member_count"},
    {0},
};
static const struct bh_api_field rebuilt_fields[] = {
    {"rebuilt", BH_API_NUMBER},
    {"families", BH_API_NUMBER},
    {0},
};

static const char *own_address(const struct bh_api_call *call)
{
    const struct bh_api_options *options = call->caller->options;
    return options->advertised ? options->advertised : options->address;
}

/* -ENOSYS if this MDS runs alone. */
static int survey(struct bh_api_call *call, uint64_t family, const Bh__ClusterReply **cluster)
{
    Bh__ClusterRequest request = BH__CLUSTER_REQUEST__INIT;
    request.locate = true;
    request.family = family;
    Bh__Reply *reply;
    int status = bh_api_ask_realm(call, BH_API_REQUEST(CLUSTER, cluster, &request), &reply);
    *cluster = status == 0 ? reply->cluster : NULL;
    return status;
}

/* `cluster` is NULL if this MDS runs alone. */
static int show_placement(struct bh_api_call *call, uint64_t family,
                          const Bh__ClusterReply **cluster)
{
    int status = survey(call, family, cluster);
    if (status < 0 && status != -ENOSYS)
        return status;
    const char *own = own_address(call);
    json_object_update_new(call->reply,
                           *cluster ? bh_api_show(placement_fields, *cluster)
                                    : json_pack("{ss s[s]}", "primary", own, "in_sync", own));
    for (const char *const *name =
             (const char *[]){"families", "short_families", "etcd_fault", NULL};
         *call->actor->tenant && *name; name++)
        json_object_del(call->reply, *name); /* they are the whole realm's */
    return 0;
}

static json_t *show_member(const Bh__MdsStatus *member)
{
    json_t *object = bh_api_show(member_fields, member);
    bool known = (uint32_t)member->state <= BH__MDS_STATE__MDS_REMOVED;
    json_object_update_new(object, json_pack("{ss sI sI}", "state",
                                             known ? states[member->state] : "unknown", "primaries",
                                             (json_int_t)member->primaries, "copies",
                                             (json_int_t)member->copies));
    return object;
}

static int list_members(struct bh_api_call *call)
{
    const Bh__ClusterReply *cluster;
    int status = show_placement(call, REALM_FAMILY, &cluster);
    if (status < 0)
        return status;
    json_t *members = cluster ? json_array()
                              : json_pack("[{ss sb ss sn sn ss}]", "address", own_address(call),
                                          "up", true, "state", "alone", "primaries", "copies",
                                          "release", bh_this_release.name);
    for (size_t i = 0; cluster && i < cluster->n_members; i++)
        json_array_append_new(members, show_member(cluster->members[i]));
    bh_api_add_page(call, members, "address");
    return 0;
}

static int locate_volume(struct bh_api_call *call)
{
    const Bh__VolumeStatus *volume;
    const Bh__ClusterReply *cluster;
    int status = bh_api_find_volume(call, &volume);
    return status != 0 ? status : show_placement(call, volume->family, &cluster);
}

/* Any MDS carries out a change, so a copy sent to a slow one could undo a later call. */
static int change(struct bh_api_call *call)
{
    Bh__ClusterRequest request = BH__CLUSTER_REQUEST__INIT;
    request.verb = (Bh__ClusterRequest__Verb)call->route->verb;
    request.address = bh_api_text(call, "address");
    const Bh__ClusterReply *cluster;
    Bh__Reply *reply = NULL;
    int status = bh_api_fill(call, &request.base);
    if (status == 0)
        status = survey(call, REALM_FAMILY, &cluster);
    if (status == 0)
        status = bh_api_ask_again(call, BH_API_REQUEST(CLUSTER, cluster, &request), &reply);
    if (status == 0)
        bh_api_answer(call, reply->cluster);
    return status;
}

const struct bh_api_route bh_api_mds_routes[] = {
    {"GET", "/v1/mds", "List the MDS, and show which hold the realm's own records",
     BH_API_FLEET_READERS, list_members, .reply = member_fields, .list = "mds",
     .beside = placement_fields},
    {"PATCH", "/v1/mds/{address}", "Make an MDS hand over, leave or resume", BH_API_OPERATORS,
     change, BH__CLUSTER_REQUEST__VERB__SET_STATE, .body = state_fields,
     .example = "{\"state\": \"standby\"}"},
    {"POST", "/v1/mds/rebuild", "Write the records that etcd has lost", BH_API_OPERATORS, change,
     BH__CLUSTER_REQUEST__VERB__REBUILD, .body = rebuild_fields, .example = "{\"members\": 3}",
     .reply = rebuilt_fields},
    {"GET", BH_API_VOLUME_PATH "/placement", "Show which MDS hold a volume", BH_API_FLEET_READERS,
     locate_volume, .reply = placement_fields},
    {0},
};
