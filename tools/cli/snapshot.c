#include "tools/cli/command_table.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <stdio.h>

#define SNAPSHOTS "/v1/tenants/%s/volumes/%s/snapshots"

static const struct bh_column columns[] = {
    {"name", "SNAPSHOT"},       {"created", "CREATED"},
    {"scheduled", "SCHEDULED"}, {"used_bytes", "SIZE"},
    {"own_bytes", "OWN"},       {"inodes", "INODES"},
    {"clients", "CLIENTS"},     {0},
};

static int create(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name;
    int rc = bh_spelling_snapshot(bh_call_argument(call, 0), &name, error);
    if (rc != 0)
        return rc;
    g_autofree char *path = bh_rest_path(SNAPSHOTS, name.tenant, name.volume);
    g_autoptr(json_t) body = json_object();
    bh_put_text(body, "name", name.snapshot);
    return bh_rest_call_once(call, "POST", path, body, NULL, error);
}

static int list(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = NULL;
    int rc = bh_admin_volume_path(bh_call_argument(call, 0), "/snapshots", &path, error);
    return rc < 0 ? rc : bh_admin_list(call, path, columns, error);
}

static int act(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name;
    int rc = bh_spelling_snapshot(bh_call_argument(call, 0), &name, error);
    if (rc != 0)
        return rc;
    bool back = g_str_equal(call->command->verb, "rollback");
    g_autofree char *path = bh_rest_path(back ? SNAPSHOTS "/%s/rollback" : SNAPSHOTS "/%s",
                                         name.tenant, name.volume, name.snapshot);
    if (g_str_equal(call->command->verb, "show"))
        return bh_admin_show(call, path, error);
    return bh_rest_call_once(call, back ? "POST" : "DELETE", path, NULL, NULL, error);
}

const struct bh_command bh_snapshot_commands[] = {
    {"snapshot", "create", "TENANT/VOLUME@NAME", 1, 1, 0, 0, create, "Take a snapshot"},
    {"snapshot", "list", "TENANT/VOLUME", 1, 1, 0, REPORTS, list, "List the snapshots"},
    {"snapshot", "show", "TENANT/VOLUME@NAME", 1, 1, 0, REPORTS, act, "Show a snapshot"},
    {"snapshot", "delete", "TENANT/VOLUME@NAME", 1, 1, 0, 0, act, "Delete a snapshot"},
    {"volume", "rollback", "TENANT/VOLUME@NAME", 1, 1, 0, 0, act, "Roll a volume back"},
    {0},
};
