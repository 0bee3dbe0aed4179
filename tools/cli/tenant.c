#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/volume.h"

static const struct bh_column columns[] = {
    {"name", "TENANT"},
    {"volumes", "VOLUMES"},
    {"used_bytes", "USED"},
    {"quota_bytes", "QUOTA"},
    {"inodes", "INODES"},
    {"quota_inodes", "INODE-QUOTA"},
    {0},
};

static char *tenant_path(const struct bh_call *call)
{
    return bh_rest_path("/v1/tenants/%s", bh_call_argument(call, 0));
}

int bh_run_tenant_create(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) body = json_object();
    bh_put_text(body, "name", bh_call_argument(call, 0));
    int rc = bh_volume_read_settings(call, body, error);
    return rc < 0 ? rc : bh_rest_call_once(call, "POST", "/v1/tenants", body, NULL, error);
}

int bh_run_tenant_list(const struct bh_call *call, struct bh_error *error)
{
    return bh_admin_list(call, "/v1/tenants", columns, error);
}

int bh_run_tenant_show(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = tenant_path(call);
    return bh_admin_show(call, path, error);
}

int bh_run_tenant_set(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = tenant_path(call);
    g_autoptr(json_t) body = json_object();
    int rc = bh_volume_read_settings(call, body, error);
    if (rc == 0 && json_object_size(body) == 0)
        return bh_fail(error, -EINVAL,
                       "there is nothing to set: give --quota, or another option that 'bulkhead "
                       "tenant set --help' lists");
    return rc < 0 ? rc : bh_rest_call_once(call, "PATCH", path, body, NULL, error);
}

int bh_run_tenant_delete(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = tenant_path(call);
    return bh_rest_call_once(call, "DELETE", path, NULL, NULL, error);
}
