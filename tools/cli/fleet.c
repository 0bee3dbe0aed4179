/* The commands about the storage fleet: node, storageset and status. */
#include "common/clock.h"
#include "common/log.h"
#include "tools/cli/admin.h"
#include "tools/cli/describe.h"
#include "tools/cli/fleet_commands.h"
#include "tools/cli/report.h"
#include "tools/cli/volume.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define WAIT_POLL_MS 100
#define WAIT_MAX_SEC UINT32_MAX

static const struct bh_column node_columns[] = {
    {"name", "NODE"},
    {"state", "STATE"},
    {"address", "ADDRESS"},
    {"targets_up", "TARGETS-UP"},
    {"used_bytes", "USED"},
    {"free_bytes", "FREE"},
    {"storagesets", "STORAGESETS"},
    {0},
};

static const struct bh_column target_columns[] = {
    {"id", "TARGET"},
    {"state", "STATE"},
    {"capacity_bytes", "CAPACITY"},
    {"used_bytes", "USED"},
    {"free_bytes", "FREE"},
    {"path", "PATH"},
    {0},
};

static const struct bh_column storageset_columns[] = {
    {"name", "STORAGESET"},
    {"state", "STATE"},
    {"ec", "EC"},
    {"capacity_bytes", "CAPACITY"},
    {"free_bytes", "FREE"},
    {"volumes", "VOLUMES"},
    {"lost_targets", "LOST-TARGETS"},
    {0},
};

int bh_run_node_add(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    int rc = bh_admin_certify_once(call, bh_admin_request(BH_VERB(NODE_ADD), NULL, name), error);
    if (rc == 0)
        printf("Added the node %s. Move its credential, %s, to that host.\n", name,
               call->option[BH_OPTION_OUT]);
    return rc;
}

int bh_run_node_list(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    g_autoptr(json_t) report = NULL;
    int rc =
        bh_admin_query_once(call, bh_admin_request(BH_VERB(NODE_LIST), NULL, name), &report, error);
    if (rc < 0)
        return rc;
    const json_t *nodes = json_object_get(report, "nodes");
    if (!name) {
        bh_report_list(call, nodes, node_columns);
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

int bh_run_node_delete(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    return bh_admin_change_once(call, bh_admin_request(BH_VERB(NODE_DELETE), NULL, name), error);
}

int bh_run_storageset_create(const struct bh_call *call, struct bh_error *error)
{
    Bh__AdminRequest request =
        bh_admin_request(BH_VERB(STORAGESET_CREATE), NULL, bh_call_argument(call, 0));
    request.nodes = (char **)call->arguments->pdata + 1;
    request.n_nodes = call->arguments->len - 1;
    int rc = bh_spelling_code(call->option[BH_OPTION_EC], &request.data_shards,
                              &request.parity_shards, error);
    return rc < 0 ? rc : bh_admin_change_once(call, request, error);
}

int bh_run_storageset_list(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query_once(call, bh_admin_request(BH_VERB(STORAGESET_LIST), NULL, name),
                                 &report, error);
    if (rc < 0)
        return rc;
    const json_t *sets = json_object_get(report, "storagesets");
    if (name)
        bh_report_object(call, json_array_get(sets, 0));
    else
        bh_report_list(call, sets, storageset_columns);
    return 0;
}

int bh_run_storageset_delete(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    return bh_admin_change_once(call, bh_admin_request(BH_VERB(STORAGESET_DELETE), NULL, name),
                                error);
}

/* 0 if all data is protected, -EAGAIN if it may become so, and -EIO if it cannot. */
static int check_protection(const json_t *report, struct bh_error *error)
{
    const json_t *stopped = json_array_get(json_object_get(report, "volumes"), 0);
    if (stopped)
        return bh_fail(error, -EIO, "the volume %s is stopped: %s", bh_text_of(stopped, "name"),
                       bh_text_of(stopped, "cause"));
    int rc = 0;
    const json_t *sets = json_object_get(report, "storagesets");
    for (size_t i = 0; i < json_array_size(sets); i++) {
        const json_t *set = json_array_get(sets, i);
        const char *name = bh_text_of(set, "name");
        const char *state = bh_text_of(set, "state");
        if (bh_number_of(set, "lost_targets") > 0)
            return bh_fail(error, -EIO,
                           "the StorageSet %s has lost %" PRIu64 " of its targets, and repair is "
                           "not built: bring their directories back, or copy its volumes to "
                           "another StorageSet",
                           name, bh_number_of(set, "lost_targets"));
        if (strcmp(state, "protected") != 0)
            rc = bh_fail(error, -EAGAIN,
                         "the StorageSet %s is still %s: start the nodes that 'bulkhead status' "
                         "shows as down",
                         name, state);
    }
    return rc;
}

static int await_protection(struct bh_admin *admin, uint64_t timeout_sec, json_t **report,
                            struct bh_error *error)
{
    uint64_t deadline_ms = bh_now_ms() + timeout_sec * 1000;
    for (;;) {
        g_clear_pointer(report, json_decref);
        int rc =
            bh_admin_query(admin, bh_admin_request(BH_VERB(STATUS), NULL, NULL), report, error);
        if (rc == 0)
            rc = check_protection(*report, error);
        if ((rc != -EAGAIN && rc != -EHOSTUNREACH) || bh_now_ms() >= deadline_ms)
            return rc;
        g_usleep(WAIT_POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
}

static void print_status(const struct bh_call *call, const char *mds, json_t *report)
{
    bool protected = check_protection(report, NULL) == 0;
    json_t *stopped = json_object_get(report, "volumes");
    json_t *fault = json_object_get(report, "mds_fault");
    if (call->option[BH_OPTION_JSON]) {
        json_object_set(report, "stopped_volumes", stopped);
        json_object_set(report, "mds_fault", fault ? fault : json_null());
        json_object_del(report, "tenants");
        json_object_del(report, "volumes");
        json_object_set_new(report, "protected", json_boolean(protected));
        bh_report_json(report);
        return;
    }
    const char *verdict =
        protected ? "all data is fully protected" : "some data is NOT fully protected";
    printf("Realm %s at %s: %s\n", bh_text_of(report, "realm"), mds,
           json_array_size(stopped) ? "some volumes are STOPPED" : verdict);
    if (fault) {
        g_autofree char *line = g_strdup(json_string_value(fault));
        bh_log_flatten(line);
        printf("WARNING: %s\n", line);
    }
    putchar('\n');
    bh_report_table(json_object_get(report, "storagesets"), storageset_columns);
    putchar('\n');
    bh_report_table(json_object_get(report, "nodes"), node_columns);
    bh_volume_print_stopped(stopped);
}

int bh_run_status(const struct bh_call *call, struct bh_error *error)
{
    const char *timeout = call->option[BH_OPTION_TIMEOUT];
    uint64_t timeout_sec = WAIT_MAX_SEC;
    if (timeout && !call->option[BH_OPTION_WAIT])
        return bh_fail(error, -EINVAL, "--timeout limits --wait: give both");
    if (timeout && bh_spelling_number("--timeout", timeout, 0, WAIT_MAX_SEC, &timeout_sec, error))
        return -EINVAL;

    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0 && call->option[BH_OPTION_WAIT])
        rc = await_protection(&admin, timeout_sec, &report, error);
    else if (rc == 0)
        rc = bh_admin_query(&admin, bh_admin_request(BH_VERB(STATUS), NULL, NULL), &report, error);
    if (rc == 0)
        print_status(call, admin.settings.mds, report);
    return rc;
}
