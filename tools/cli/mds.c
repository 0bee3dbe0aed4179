#include "tools/cli/mds.h"

#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define CHANGE_TIMEOUT_MS 120000
#define DEFAULT_WAIT_SEC 3600
#define MAX_WAIT_SEC 604800
#define POLL_MS 100

static const struct bh_column columns[] = {
    {"address", "MDS"},         {"up", "UP"},         {"state", "STATE"},
    {"primaries", "PRIMARIES"}, {"copies", "COPIES"}, {0},
};

static int ask(struct bh_admin *admin, Bh__ClusterRequest *body, Bh__Reply **reply,
               struct bh_error *error)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_CLUSTER;
    request.cluster = body;
    /* Any MDS carries out a change, so a copy sent to a slow one could undo a later command. */
    struct bh_route_terms once = {.timeout_ms = CHANGE_TIMEOUT_MS, .pinned = true};
    int rc = body->verb == BH__CLUSTER_REQUEST__VERB__LIST
                 ? bh_admin_call(admin, &request, reply, error)
                 : bh_route_call(admin->settings.route, &request, once, reply, error);
    if (rc == 0 && !(*reply)->cluster)
        return bh_fail(error, -EPROTO, "the MDS sent a malformed reply: check its version");
    return rc;
}

int bh_mds_survey(struct bh_admin *admin, uint64_t family, Bh__Reply **reply,
                  struct bh_error *error)
{
    Bh__ClusterRequest body = BH__CLUSTER_REQUEST__INIT;
    body.locate = true;
    body.family = family;
    return ask(admin, &body, reply, error);
}

const Bh__MdsStatus *bh_mds_find(const Bh__ClusterReply *cluster, const char *address)
{
    for (size_t i = 0; i < cluster->n_members; i++)
        if (strcmp(cluster->members[i]->address, address) == 0)
            return cluster->members[i];
    return NULL;
}

static const char *state_name(Bh__MdsState state)
{
    static const char *const names[] = {"active", "standby", "leaving"};
    return (size_t)state < G_N_ELEMENTS(names) ? names[state] : "unknown";
}

static json_t *describe_member(const Bh__MdsStatus *member)
{
    return json_pack("{so sb ss sI sI}", "address", bh_describe_text(member->address), "up",
                     member->up, "state", state_name(member->state), "primaries",
                     (json_int_t)member->primaries, "copies", (json_int_t)member->copies);
}

static json_t *describe_lone(const char *address)
{
    return json_pack("{ss sb ss sn sn}", "address", address, "up", true, "state", "alone",
                     "primaries", "copies");
}

static void warn_of_faults(const Bh__ClusterReply *cluster)
{
    if (*cluster->etcd_fault)
        bh_report_warning("nothing can fail over, and this may be out of date: %s",
                          cluster->etcd_fault);
    if (cluster->short_families)
        bh_report_warning("%u of %u families (the volumes and the realm) have too few copies in "
                          "sync: wait, or start the MDS that are down",
                          cluster->short_families, cluster->families);
}

/* `cluster` is NULL for an MDS that runs alone. */
static json_t *describe_members(const struct bh_admin *admin, const Bh__ClusterReply *cluster)
{
    json_t *rows = json_array();
    if (!cluster)
        json_array_append_new(rows, describe_lone(bh_route_latest(admin->settings.route)));
    for (size_t i = 0; cluster && i < cluster->n_members; i++) {
        size_t place = 0;
        while (place < i && strcmp(bh_text_of(json_array_get(rows, place), "address"),
                                   cluster->members[i]->address) < 0)
            place++;
        json_array_insert_new(rows, place, describe_member(cluster->members[i]));
    }
    return rows;
}

int bh_run_mds_list(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(Bh__Reply) reply = NULL;
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_mds_survey(&admin, 0, &reply, error);
    if (rc < 0 && rc != -ENOSYS)
        return rc;
    g_autoptr(json_t) rows = describe_members(&admin, reply ? reply->cluster : NULL);
    bh_report_list(call, rows, columns);
    if (reply)
        warn_of_faults(reply->cluster);
    return 0;
}

static int find_family(struct bh_admin *admin, const char *volume, uint64_t *family,
                       struct bh_error *error)
{
    struct bh_volume_name name;
    int rc = bh_spelling_volume(volume, &name, error);
    if (rc < 0)
        return rc;
    Bh__AdminRequest body = bh_admin_request(BH_VERB(VOLUME_LIST), name.tenant, name.volume);
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ADMIN;
    request.admin = &body;
    g_autoptr(Bh__Reply) reply = NULL;
    rc = bh_admin_call(admin, &request, &reply, error);
    if (rc != 0)
        return rc;
    if (!reply->admin || reply->admin->n_volumes != 1)
        return bh_fail(error, -EPROTO, "the MDS sent a malformed reply: check its version");
    *family = reply->admin->volumes[0]->family;
    return 0;
}

static json_t *describe_placement(const struct bh_admin *admin, const Bh__ClusterReply *cluster)
{
    const char *lone = bh_route_latest(admin->settings.route);
    if (!cluster)
        return json_pack("{ss s[s]}", "primary", lone, "in_sync", lone);
    json_t *in_sync = json_array();
    for (size_t i = 0; i < cluster->n_in_sync; i++)
        json_array_append_new(in_sync, bh_describe_text(cluster->in_sync[i]));
    return json_pack("{so so sI sI so}", "primary",
                     *cluster->primary ? bh_describe_text(cluster->primary) : json_null(),
                     "in_sync", in_sync, "families", (json_int_t)cluster->families,
                     "short_families", (json_int_t)cluster->short_families, "etcd_fault",
                     *cluster->etcd_fault ? bh_describe_text(cluster->etcd_fault) : json_null());
}

static int no_member(const char *address, struct bh_error *error)
{
    return bh_fail(error, -ENOENT, "there is no MDS at %.262s: see 'bulkhead mds list'", address);
}

int bh_run_mds_show(const struct bh_call *call, struct bh_error *error)
{
    const char *word = bh_call_argument(call, 0);
    bool is_volume = word && strchr(word, '/');
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(Bh__Reply) reply = NULL;
    uint64_t family = 0;
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0 && is_volume)
        rc = find_family(&admin, word, &family, error);
    if (rc == 0)
        rc = bh_mds_survey(&admin, family, &reply, error);
    if (rc < 0 && rc != -ENOSYS)
        return rc;
    const Bh__ClusterReply *cluster = reply ? reply->cluster : NULL;
    if (!word || is_volume) {
        g_autoptr(json_t) placement = describe_placement(&admin, cluster);
        bh_report_object(call, placement);
        return 0;
    }
    g_autoptr(json_t) rows = describe_members(&admin, cluster);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (strcmp(bh_text_of(json_array_get(rows, i), "address"), word) == 0) {
            bh_report_object(call, json_array_get(rows, i));
            return 0;
        }
    }
    return no_member(word, error);
}

/* The survey finds an MDS that answers. If that one then dies, the change is made at another. */
static int change(struct bh_admin *admin, Bh__ClusterRequest *body, Bh__Reply **reply,
                  struct bh_error *error)
{
    int rc = -EHOSTUNREACH;
    for (int attempt = 0; attempt < 3 && (rc == -EHOSTUNREACH || rc == -EREMOTE); attempt++) {
        g_autoptr(Bh__Reply) survey = NULL;
        rc = bh_mds_survey(admin, 0, &survey, error);
        if (rc < 0)
            return rc;
        rc = ask(admin, body, reply, error);
        if (rc == -ENOENT && attempt > 0 && body->state == BH__MDS_STATE__MDS_REMOVED)
            return 0;
    }
    return rc;
}

static int set_state(struct bh_admin *admin, const char *address, Bh__MdsState state,
                     struct bh_error *error)
{
    Bh__ClusterRequest body = BH__CLUSTER_REQUEST__INIT;
    body.verb = BH__CLUSTER_REQUEST__VERB__SET_STATE;
    body.address = (char *)address;
    body.state = state;
    g_autoptr(Bh__Reply) reply = NULL;
    return change(admin, &body, &reply, error);
}

/* -EBUSY while the MDS still has what `state` takes from it. */
static int check_relieved(struct bh_admin *admin, const char *address, Bh__MdsState state,
                          struct bh_error *error)
{
    g_autoptr(Bh__Reply) reply = NULL;
    int rc = bh_mds_survey(admin, 0, &reply, error);
    if (rc != 0)
        return rc;
    if (*reply->cluster->etcd_fault)
        return bh_fail(error, -EBUSY, "%s", reply->cluster->etcd_fault);
    const Bh__MdsStatus *member = bh_mds_find(reply->cluster, address);
    if (!member)
        return no_member(address, error);
    if (member->state != state)
        return bh_fail(error, -ECANCELED,
                       "another command has made the MDS at %s %s: run this again if it should win",
                       address, state_name(member->state));
    bool leaving = state == BH__MDS_STATE__MDS_LEAVING;
    uint32_t left = leaving ? member->copies : member->primaries;
    if (left)
        return bh_fail(error, -EBUSY,
                       "the MDS at %s still has %u %s, and goes on giving them up: see 'bulkhead "
                       "mds list', and run this again",
                       address, left, leaving ? "copies" : "primaries");
    return leaving ? set_state(admin, address, BH__MDS_STATE__MDS_REMOVED, error) : 0;
}

static int relieve(const struct bh_call *call, Bh__MdsState state, struct bh_error *error)
{
    const char *address = bh_call_argument(call, 0);
    const char *timeout = call->option[BH_OPTION_TIMEOUT];
    uint64_t wait_sec = DEFAULT_WAIT_SEC;
    g_auto(bh_admin_t) admin = {0};
    int rc =
        timeout ? bh_spelling_number("--timeout", timeout, 0, MAX_WAIT_SEC, &wait_sec, error) : 0;
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = set_state(&admin, address, state, error);
    if (rc < 0)
        return rc;
    uint64_t deadline_ms = bh_now_ms() + wait_sec * 1000;
    while ((rc = check_relieved(&admin, address, state, error)) == -EBUSY &&
           bh_now_ms() < deadline_ms)
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    return rc;
}

int bh_run_mds_handover(const struct bh_call *call, struct bh_error *error)
{
    int rc = relieve(call, BH__MDS_STATE__MDS_STANDBY, error);
    if (rc == 0)
        printf("The MDS at %s is the primary of nothing. Undo this with 'bulkhead mds resume'.\n",
               bh_call_argument(call, 0));
    return rc;
}

int bh_run_mds_remove(const struct bh_call *call, struct bh_error *error)
{
    int rc = relieve(call, BH__MDS_STATE__MDS_LEAVING, error);
    if (rc == 0)
        printf("Removed the MDS at %s. Stop it, delete its directory, and take it out of the "
               "'mds' lists.\n",
               bh_call_argument(call, 0));
    return rc;
}

int bh_run_mds_resume(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc
                  : set_state(&admin, bh_call_argument(call, 0), BH__MDS_STATE__MDS_ACTIVE, error);
}

int bh_run_mds_rebuild(const struct bh_call *call, struct bh_error *error)
{
    uint64_t members = 0;
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(Bh__Reply) reply = NULL;
    int rc = bh_spelling_number("--members", call->option[BH_OPTION_MEMBERS], 1,
                                BH_ADDRESS_LIST_MAX, &members, error);
    if (rc == 0 && members == 1 && !call->option[BH_OPTION_FORCE])
        return bh_fail(error, -EPERM,
                       "--members 1 takes the best copy that is up, which may lack changes: give "
                       "the number of MDS that the realm had, or add --force");
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    Bh__ClusterRequest body = BH__CLUSTER_REQUEST__INIT;
    body.verb = BH__CLUSTER_REQUEST__VERB__REBUILD;
    body.member_count = (uint32_t)members;
    if (rc == 0)
        rc = change(&admin, &body, &reply, error);
    if (rc == 0 && reply)
        printf("Wrote the records of %u families. etcd now has %u.\n", reply->cluster->rebuilt,
               reply->cluster->families);
    return rc;
}
