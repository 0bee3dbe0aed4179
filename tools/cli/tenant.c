#include "tools/cli/admin.h"
#include "tools/cli/report.h"

static const struct bh_column columns[] = {{"name", "TENANT"}, {"volumes", "VOLUMES"}, {0}};

int bh_run_tenant_create(const struct bh_call *call, struct bh_error *error)
{
    const char *tenant = bh_call_argument(call, 0);
    return bh_admin_change_once(call, bh_admin_request(BH_VERB(TENANT_CREATE), tenant, NULL),
                                error);
}

int bh_run_tenant_list(const struct bh_call *call, struct bh_error *error)
{
    const char *tenant = bh_call_argument(call, 0);
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query_once(call, bh_admin_request(BH_VERB(TENANT_LIST), tenant, tenant),
                                 &report, error);
    if (rc < 0)
        return rc;
    const json_t *tenants = json_object_get(report, "tenants");
    if (tenant)
        bh_report_object(call, json_array_get(tenants, 0));
    else
        bh_report_list(call, tenants, columns);
    return 0;
}

int bh_run_tenant_delete(const struct bh_call *call, struct bh_error *error)
{
    const char *tenant = bh_call_argument(call, 0);
    return bh_admin_change_once(call, bh_admin_request(BH_VERB(TENANT_DELETE), tenant, NULL),
                                error);
}
