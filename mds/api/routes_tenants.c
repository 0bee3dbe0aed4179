#include "mds/api/shapes.h"

#define TENANT "/v1/tenants/{tenant}"
#define READERS (BH_API_ALL_ROLES & ~BH_API_MOUNT_ONLY)

/* clang-format off */
#define DEFAULT_CAPS \
    {"default_max_bandwidth", BH_API_NUMBER, BH_API_NULLABLE, \
     "The max_bandwidth that each of its new volumes gets; null for none"}, \
    {"default_max_iops", BH_API_NUMBER, BH_API_NULLABLE, "Likewise"}, \
    {"default_max_metadata_ops", BH_API_NUMBER, BH_API_NULLABLE, "Likewise"}
/* clang-format on */

const struct bh_api_field bh_api_tenant_network_fields[] = {
    {"vlan", BH_API_NUMBER},
    {"subnet", BH_API_TEXT},
    {"servers", BH_API_TEXT},
    {"mds", BH_API_TEXT, BH_API_ARRAY, "For the config of the tenant's clients"},
    {0},
};

static const struct bh_api_field tenant_fields[] = {
    {"name", BH_API_TEXT},
    {"volumes", BH_API_NUMBER},
    {"quota_bytes", BH_API_NUMBER, BH_API_NULLABLE},
    {"quota_inodes", BH_API_NUMBER, BH_API_NULLABLE},
    {"used_bytes", BH_API_NUMBER},
    {"inodes", BH_API_NUMBER},
    DEFAULT_CAPS,
    {"network", BH_API_OBJECT, BH_API_NULLABLE, .fields = bh_api_tenant_network_fields},
    {0},
};
static const struct bh_api_field new_tenant[] = {
    {"name", BH_API_TEXT, BH_API_REQUIRED, .source = "tenant"},
    {"quota_bytes", BH_API_NUMBER, BH_API_NULLABLE, "Of all its volumes together"},
    {"quota_inodes", BH_API_NUMBER, BH_API_NULLABLE, "Likewise"},
    DEFAULT_CAPS,
    {0},
};
static const struct bh_api_field settings[] = {
    {"quota_bytes", BH_API_NUMBER, BH_API_NULLABLE, "Null for none"},
    {"quota_inodes", BH_API_NUMBER, BH_API_NULLABLE, "Null for none"},
    DEFAULT_CAPS,
    {0},
};

int bh_api_find_network(struct bh_api_call *call, const Bh__Network **network)
{
    Bh__AdminRequest request = bh_api_admin_request(call, BH_API_VERB(TENANT_LIST));
    Bh__AdminReply *reply;
    int status = bh_api_ask_admin(call, &request, &reply);
    *network = status == 0 && reply->n_tenants ? reply->tenants[0]->network : NULL;
    return status;
}

static int list_tenants(struct bh_api_call *call)
{
    Bh__AdminRequest request = bh_api_admin_request(call, BH_API_VERB(TENANT_LIST));
    request.tenant = call->actor->tenant;
    Bh__AdminReply *reply;
    int status = bh_api_ask_admin(call, &request, &reply);
    if (status != 0)
        return status;
    for (size_t i = 0; i < reply->n_tenants; i++) {
        if (g_strcmp0(reply->tenants[i]->name, call->after) > 0)
            bh_api_add(call, bh_api_show(tenant_fields, reply->tenants[i]));
    }
    bh_api_next(call, reply->next);
    return 0;
}

static int relay(struct bh_api_call *call)
{
    Bh__AdminReply *reply;
    int status = bh_api_relay(call, &reply);
    if (status == 0 && reply->n_tenants)
        bh_api_answer(call, reply->tenants[0]);
    return status;
}

const struct bh_api_route bh_api_tenant_routes[] = {
    {"GET", "/v1/tenants", "List the tenants", READERS, list_tenants,
     .flags = BH_API_CONFINES_TENANT, .reply = tenant_fields, .list = "tenants"},
    {"POST", "/v1/tenants", "Create a tenant", BH_API_REALM_ADMIN, relay,
     BH_API_VERB(TENANT_CREATE), BH_API_CREATES, .body = new_tenant,
     .example = "{\"name\": \"acme\", \"quota_bytes\": 1099511627776}", .reply = tenant_fields},
    {"GET", TENANT, "Show a tenant", READERS, relay, BH_API_VERB(TENANT_LIST),
     .reply = tenant_fields},
    {"PATCH", TENANT, "Change a tenant's quotas or default caps", BH_API_REALM_ADMIN, relay,
     BH_API_VERB(TENANT_SET), .body = settings, .example = "{\"quota_inodes\": 10000000}",
     .reply = tenant_fields},
    {"DELETE", TENANT, "Delete a tenant that has no volumes", BH_API_REALM_ADMIN, bh_api_relay_only,
     BH_API_VERB(TENANT_DELETE)},
    {0},
};
