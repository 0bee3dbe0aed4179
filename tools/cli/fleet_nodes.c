/* The commands about nodes and their targets. */
#include "tools/cli/describe.h"
#include "tools/cli/fleet.h"
#include "tools/cli/fleet_commands.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const struct bh_column bh_node_columns[] = {
    {"name", "NODE"},
    {"state", "STATE"},
    {"duty", "DUTY"},
    {"rack", "RACK"},
    {"address", "ADDRESS"},
    {"tcp_connections", "TCP"},
    {"rdma_connections", "RDMA"},
    {"targets_up", "TARGETS-UP"},
    {"used_bytes", "USED"},
    {"free_bytes", "FREE"},
    {"storagesets", "STORAGESETS"},
    {0},
};

static const struct bh_column target_columns[] = {
    {"id", "TARGET"},
    {"node", "NODE"},
    {"state", "STATE"},
    {"duty", "DUTY"},
    {"capacity_bytes", "CAPACITY"},
    {"used_bytes", "USED"},
    {"free_bytes", "FREE"},
    {"last_scrub", "SCRUBBED"},
    {"damaged_shards", "DAMAGED"},
    {"path", "PATH"},
    {0},
};

/* For a command whose first argument, if any, names a node. */
static Bh__AdminRequest about_node(const struct bh_call *call, Bh__AdminRequest__Verb verb)
{
    Bh__AdminRequest request = bh_admin_request(verb, NULL, bh_call_argument(call, 0));
    const char *rack = call->option[BH_OPTION_RACK];
    if (rack && strcmp(rack, "none") != 0)
        request.rack = (char *)rack;
    return request;
}

static int about_target(const struct bh_call *call, Bh__AdminRequest__Verb verb,
                        Bh__AdminRequest *request, struct bh_error *error)
{
    *request = bh_admin_request(verb, NULL, NULL);
    return bh_spelling_number("a target's ID", bh_call_argument(call, 0), 1, INT64_MAX,
                              &request->target, error);
}

static json_t *all_targets(const json_t *report)
{
    json_t *targets = json_array();
    const json_t *nodes = json_object_get(report, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        json_array_extend(targets, json_object_get(json_array_get(nodes, i), "targets"));
    return targets;
}

/* It lives as long as the report. */
static const json_t *find_target(const json_t *report, uint64_t id)
{
    g_autoptr(json_t) targets = all_targets(report);
    for (size_t i = 0; i < json_array_size(targets); i++) {
        if (bh_number_of(json_array_get(targets, i), "id") == id)
            return json_array_get(targets, i);
    }
    return NULL;
}

static int is_drained(const json_t *report, const Bh__AdminRequest *request, struct bh_error *error)
{
    const json_t *target = find_target(report, request->target);
    const char *name = target ? bh_text_of(target, "node") : request->name;
    const json_t *node = bh_fleet_find(report, "nodes", name);
    const char *duty = bh_text_of(target ? target : node, "duty");
    if (!node || strcmp(duty, "drained") == 0)
        return 0;
    if (strcmp(duty, "active") == 0)
        return bh_fail(error, -ECANCELED, "the drain was ended by a `resume`: start it again");
    const json_t *names = json_object_get(node, "storagesets");
    const json_t *set = NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        set = bh_fleet_find(report, "storagesets", json_string_value(json_array_get(names, i)));
        if (bh_number_of(set, "rebuilding_slots") || bh_number_of(set, "waiting_slots"))
            break;
    }
    g_autofree char *state = bh_fleet_repair_state(set);
    return bh_fail(error, -EAGAIN, "the drain on node %s is not done: %s", name, state);
}

static int is_scrubbed(const json_t *report, const Bh__AdminRequest *request,
                       struct bh_error *error)
{
    g_autoptr(json_t) targets = all_targets(report);
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const json_t *target = json_array_get(targets, i);
        const char *node = bh_text_of(target, "node");
        if (json_is_true(json_object_get(target, "scrub_pending")) &&
            (!*request->name || strcmp(node, request->name) == 0))
            return bh_fail(error, -EAGAIN,
                           "target %" PRIu64 " of node %s is %s, and its scrub is not done: see "
                           "`bulkhead target show`",
                           bh_number_of(target, "id"), node, bh_text_of(target, "state"));
    }
    return 0;
}

static int check(const struct bh_call *call, Bh__AdminRequest request, struct bh_error *error)
{
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query_once(call, request, &report, error);
    if (rc < 0)
        return rc;
    bool safe = json_is_true(json_object_get(report, "safe"));
    g_autofree char *reason = bh_report_text("reason", json_object_get(report, "reason"));
    g_autoptr(json_t) verdict =
        json_pack("{sbso}", "safe", safe, "reason", bh_describe_text(reason));
    if (call->option[BH_OPTION_JSON])
        bh_report_json(verdict);
    else if (safe)
        printf("It is safe to stop: %s.\n", reason);
    return safe ? 0 : bh_fail(error, -EBUSY, "it is not safe to stop: %s", reason);
}

int bh_run_node_add(const struct bh_call *call, struct bh_error *error)
{
    int rc = bh_admin_certify_once(call, about_node(call, BH_VERB(NODE_ADD)), error);
    if (rc == 0)
        printf("Added the node %s. Move its credential, %s, to that host.\n",
               bh_call_argument(call, 0), call->option[BH_OPTION_OUT]);
    return rc;
}

int bh_run_node_list(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query_once(call, about_node(call, BH_VERB(NODE_LIST)), &report, error);
    if (rc < 0)
        return rc;
    const json_t *nodes = json_object_get(report, "nodes");
    if (!bh_call_argument(call, 0)) {
        bh_report_list(call, nodes, bh_node_columns);
        return 0;
    }
    bh_report_object(call, json_array_get(nodes, 0));
    const json_t *targets = json_object_get(json_array_get(nodes, 0), "targets");
    if (!call->option[BH_OPTION_JSON] && json_array_size(targets) > 0) {
        putchar('\n');
        bh_report_table(targets, target_columns);
    }
    return 0;
}

int bh_run_node_set(const struct bh_call *call, struct bh_error *error)
{
    return bh_admin_change_once(call, about_node(call, BH_VERB(NODE_SET)), error);
}

int bh_run_node_check(const struct bh_call *call, struct bh_error *error)
{
    return check(call, about_node(call, BH_VERB(NODE_CHECK)), error);
}

int bh_run_node_maintenance(const struct bh_call *call, struct bh_error *error)
{
    Bh__AdminRequest request = about_node(call, BH_VERB(NODE_MAINTENANCE));
    const char *word = bh_call_argument(call, 1);
    request.on = strcmp(word, "on") == 0;
    if (!request.on && strcmp(word, "off") != 0)
        return bh_fail(error, -EINVAL, "'%s' is no state of maintenance: write on or off", word);
    return bh_admin_change_once(call, request, error);
}

int bh_run_node_drain(const struct bh_call *call, struct bh_error *error)
{
    return bh_fleet_change(call, about_node(call, BH_VERB(NODE_DRAIN)), is_drained, error);
}

int bh_run_node_resume(const struct bh_call *call, struct bh_error *error)
{
    return bh_admin_change_once(call, about_node(call, BH_VERB(NODE_RESUME)), error);
}

int bh_run_node_replace(const struct bh_call *call, struct bh_error *error)
{
    Bh__AdminRequest request = about_node(call, BH_VERB(NODE_REPLACE));
    request.nodes = (char **)call->arguments->pdata + 1;
    request.n_nodes = 1;
    return bh_fleet_change(call, request, is_drained, error);
}

int bh_run_node_scrub(const struct bh_call *call, struct bh_error *error)
{
    return bh_fleet_change(call, about_node(call, BH_VERB(NODE_SCRUB)), is_scrubbed, error);
}

int bh_run_node_delete(const struct bh_call *call, struct bh_error *error)
{
    return bh_fleet_change(call, about_node(call, BH_VERB(NODE_DELETE)), NULL, error);
}

int bh_run_target_list(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query_once(call, about_node(call, BH_VERB(NODE_LIST)), &report, error);
    if (rc < 0)
        return rc;
    g_autoptr(json_t) targets = all_targets(report);
    bh_report_list(call, targets, target_columns);
    return 0;
}

int bh_run_target_show(const struct bh_call *call, struct bh_error *error)
{
    Bh__AdminRequest request;
    g_autoptr(json_t) report = NULL;
    int rc = about_target(call, BH_VERB(NODE_LIST), &request, error);
    if (rc == 0)
        rc = bh_admin_query_once(call, request, &report, error);
    if (rc < 0)
        return rc;
    const json_t *target = find_target(report, request.target);
    if (!target)
        return bh_fail(error, -ENOENT, "there is no target %" PRIu64 ": see `bulkhead target list`",
                       request.target);
    bh_report_object(call, target);
    return 0;
}

int bh_run_target_check(const struct bh_call *call, struct bh_error *error)
{
    Bh__AdminRequest request;
    int rc = about_target(call, BH_VERB(TARGET_CHECK), &request, error);
    return rc < 0 ? rc : check(call, request, error);
}

static int change_target(const struct bh_call *call, Bh__AdminRequest__Verb verb,
                         struct bh_error *error)
{
    Bh__AdminRequest request;
    int rc = about_target(call, verb, &request, error);
    return rc < 0 ? rc : bh_fleet_change(call, request, is_drained, error);
}

int bh_run_target_drain(const struct bh_call *call, struct bh_error *error)
{
    return change_target(call, BH_VERB(TARGET_DRAIN), error);
}

int bh_run_target_resume(const struct bh_call *call, struct bh_error *error)
{
    return change_target(call, BH_VERB(TARGET_RESUME), error);
}

int bh_run_target_replace(const struct bh_call *call, struct bh_error *error)
{
    int rc = change_target(call, BH_VERB(TARGET_REPLACE), error);
    if (rc == 0)
        puts(
            "When `bulkhead node check` allows it, stop that node's server, mount the new drive at "
            "the same path, and start it again.");
    return rc;
}

int bh_run_target_delete(const struct bh_call *call, struct bh_error *error)
{
    int rc = change_target(call, BH_VERB(TARGET_DELETE), error);
    if (rc == 0)
        puts("The target is no longer used. Take its line out of its server's config.");
    return rc;
}
