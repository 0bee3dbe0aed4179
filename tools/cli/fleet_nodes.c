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
    {"release", "RELEASE"},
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

json_t *bh_fleet_rack(const struct bh_call *call)
{
    const char *rack = call->option[BH_OPTION_RACK];
    json_t *body = json_object();
    bh_put_text(body, "rack", g_strcmp0(rack, "none") == 0 ? NULL : rack);
    return body;
}

static int check_target_id(const struct bh_call *call, struct bh_error *error)
{
    return bh_spelling_number("a target's ID", bh_call_argument(call, 0), 1, INT64_MAX,
                              &(uint64_t){0}, error);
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

static int is_drained(const json_t *report, const struct bh_call *call, struct bh_error *error)
{
    const char *word = bh_call_argument(call, 0);
    bool of_target = g_str_equal(call->noun, "target");
    const json_t *target = of_target ? find_target(report, g_ascii_strtoull(word, NULL, 10)) : NULL;
    const char *name = of_target ? bh_text_of(target, "node") : word;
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

static int is_scrubbed(const json_t *report, const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    g_autoptr(json_t) targets = all_targets(report);
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const json_t *target = json_array_get(targets, i);
        const char *node = bh_text_of(target, "node");
        if (bh_flag_of(target, "scrub_pending") && (!name || strcmp(node, name) == 0))
            return bh_fail(error, -EAGAIN,
                           "target %" PRIu64 " of node %s is %s, and its scrub is not done: see "
                           "`bulkhead target show`",
                           bh_number_of(target, "id"), node, bh_text_of(target, "state"));
    }
    return 0;
}

static int check(const struct bh_call *call, const char *nouns, struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/%s/%s/check", nouns, bh_call_argument(call, 0));
    g_autoptr(json_t) report = NULL;
    int rc = bh_rest_call_once(call, "GET", path, NULL, &report, error);
    if (rc < 0)
        return rc;
    bool safe = bh_flag_of(report, "safe");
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
    g_autoptr(json_t) body = bh_fleet_rack(call);
    bh_put_text(body, "name", bh_call_argument(call, 0));
    int rc = bh_admin_certify_once(call, "/v1/nodes", body, error);
    if (rc == 0)
        printf("Added the node %s. Move its credential, %s, to that host.\n",
               bh_call_argument(call, 0), call->option[BH_OPTION_OUT]);
    return rc;
}

static int check_all_up(const json_t *nodes, struct bh_error *error)
{
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        if (!g_str_equal(bh_text_of(node, "state"), "up"))
            return bh_fail(error, -EAGAIN,
                           "the node %s is not up: start its bulkhead-server, or see its log",
                           bh_text_of(node, "name"));
    }
    return 0;
}

static int list_nodes(const struct bh_call *call, struct bh_error *error)
{
    struct bh_wait wait;
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) nodes = NULL;
    int rc = bh_wait_open(call, &wait, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc < 0)
        return rc;
    do {
        g_clear_pointer(&nodes, json_decref);
        rc = bh_rest_list(&admin, "/v1/nodes", &nodes, error);
        if (rc == 0 && call->option[BH_OPTION_WAIT])
            rc = check_all_up(nodes, error);
    } while (call->option[BH_OPTION_WAIT] && bh_wait_again(&wait, rc, error));
    if (rc == 0)
        bh_report_list(call, nodes, bh_node_columns);
    return rc;
}

int bh_run_node_list(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    if (!name)
        return list_nodes(call, error);
    g_autofree char *path = bh_rest_path("/v1/nodes/%s", name);
    g_autoptr(json_t) node = NULL;
    int rc = bh_rest_call_once(call, "GET", path, NULL, &node, error);
    if (rc < 0)
        return rc;
    bh_report_object(call, node);
    const json_t *targets = json_object_get(node, "targets");
    if (!call->option[BH_OPTION_JSON] && json_array_size(targets) > 0) {
        putchar('\n');
        bh_report_table(targets, target_columns);
    }
    return 0;
}

int bh_run_node_set(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) body = bh_fleet_rack(call);
    if (json_object_size(body) == 0)
        json_object_set_new(body, "rack", json_null());
    return bh_fleet_change(call, "PATCH", "/v1/nodes/%s", body, NULL, error);
}

int bh_run_node_check(const struct bh_call *call, struct bh_error *error)
{
    return check(call, "nodes", error);
}

int bh_run_node_maintenance(const struct bh_call *call, struct bh_error *error)
{
    const char *word = bh_call_argument(call, 1);
    bool on = strcmp(word, "on") == 0;
    if (!on && strcmp(word, "off") != 0)
        return bh_fail(error, -EINVAL, "'%s' is no state of maintenance: write on or off", word);
    g_autoptr(json_t) body = json_pack("{sb}", "on", on);
    return bh_fleet_change(call, "POST", "/v1/nodes/%s/maintenance", body, NULL, error);
}

int bh_run_node_drain(const struct bh_call *call, struct bh_error *error)
{
    return bh_fleet_change(call, "POST", "/v1/nodes/%s/drain", NULL, is_drained, error);
}

int bh_run_node_resume(const struct bh_call *call, struct bh_error *error)
{
    return bh_fleet_change(call, "POST", "/v1/nodes/%s/resume", NULL, NULL, error);
}

int bh_run_node_replace(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) body = json_object();
    bh_put_text(body, "successor", bh_call_argument(call, 1));
    return bh_fleet_change(call, "POST", "/v1/nodes/%s/replace", body, is_drained, error);
}

int bh_run_node_scrub(const struct bh_call *call, struct bh_error *error)
{
    const char *path = bh_call_argument(call, 0) ? "/v1/nodes/%s/scrub" : "/v1/scrub";
    return bh_fleet_change(call, "POST", path, NULL, is_scrubbed, error);
}

int bh_run_node_delete(const struct bh_call *call, struct bh_error *error)
{
    return bh_fleet_change(call, "DELETE", "/v1/nodes/%s", NULL, NULL, error);
}

int bh_run_target_list(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = g_strdup("/v1/targets");
    bh_rest_path_add(&path, "node", bh_call_argument(call, 0));
    return bh_admin_list(call, path, target_columns, error);
}

int bh_run_target_show(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/targets/%s", bh_call_argument(call, 0));
    int rc = check_target_id(call, error);
    return rc < 0 ? rc : bh_admin_show(call, path, error);
}

int bh_run_target_check(const struct bh_call *call, struct bh_error *error)
{
    int rc = check_target_id(call, error);
    return rc < 0 ? rc : check(call, "targets", error);
}

static int change_target(const struct bh_call *call, const char *method, const char *path,
                         struct bh_error *error)
{
    int rc = check_target_id(call, error);
    return rc < 0 ? rc : bh_fleet_change(call, method, path, NULL, is_drained, error);
}

int bh_run_target_drain(const struct bh_call *call, struct bh_error *error)
{
    return change_target(call, "POST", "/v1/targets/%s/drain", error);
}

int bh_run_target_resume(const struct bh_call *call, struct bh_error *error)
{
    return change_target(call, "POST", "/v1/targets/%s/resume", error);
}

int bh_run_target_replace(const struct bh_call *call, struct bh_error *error)
{
    int rc = change_target(call, "POST", "/v1/targets/%s/replace", error);
    if (rc == 0)
        puts(
            "When `bulkhead node check` allows it, stop that node's server, mount the new drive at "
            "the same path, and start it again.");
    return rc;
}

int bh_run_target_delete(const struct bh_call *call, struct bh_error *error)
{
    int rc = change_target(call, "DELETE", "/v1/targets/%s", error);
    if (rc == 0)
        puts("The target is no longer used. Take its line out of its server's config.");
    return rc;
}
