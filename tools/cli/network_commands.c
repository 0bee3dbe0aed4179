#include "tools/cli/command_table.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <stdio.h>

static const struct bh_column network_columns[] = {{"tenant", "TENANT"}, {"vlan", "VLAN"},
                                                   {"subnet", "SUBNET"}, {"ready", "READY"},
                                                   {"mds", "MDS"},       {0}};
static const struct bh_column host_columns[] = {{"name", "HOST"},       {"kind", "KIND"},
                                                {"address", "ADDRESS"}, {"state", "STATE"},
                                                {"trouble", "TROUBLE"}, {0}};

static int ask(const struct bh_call *call, const char *method, const json_t *body, json_t **reply,
               struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/tenants/%s/network", bh_call_argument(call, 0));
    return bh_rest_call_once(call, method, path, body, reply, error);
}

static int add_text(json_t *body, const char *key, const char *text, struct bh_error *error)
{
    if (!text || json_object_set_new(body, key, json_string(text)) == 0)
        return 0;
    return bh_fail(error, -EINVAL, "an address is not text: see `bulkhead network create --help`");
}

static int create_network(const struct bh_call *call, struct bh_error *error)
{
    const char *tag = call->option[BH_OPTION_VLAN];
    guint64 vlan = 0;
    if (tag && !g_ascii_string_to_unsigned(tag, 10, 1, 4094, &vlan, NULL))
        return bh_fail(error, -EINVAL, "--vlan is '%.32s': use 1 to 4094, or leave it out", tag);
    g_autoptr(json_t) body = vlan ? json_pack("{si}", "vlan", (int)vlan) : json_object();
    g_autoptr(json_t) network = NULL;
    int rc = add_text(body, "subnet", call->option[BH_OPTION_SUBNET], error);
    if (rc == 0)
        rc = add_text(body, "servers", call->option[BH_OPTION_SERVER_RANGE], error);
    if (rc == 0)
        rc = ask(call, "PUT", body, &network, error);
    if (rc < 0)
        return rc;
    json_object_del(network, "hosts");
    json_object_del(network, "ready");
    bh_report_object(call, network);
    return 0;
}

static int list_networks(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) networks = NULL;
    int rc = bh_rest_list_once(call, "/v1/networks", &networks, error);
    if (rc == 0)
        bh_report_list(call, networks, network_columns);
    return rc;
}

static int show_network(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) network = NULL;
    int rc = ask(call, "GET", NULL, &network, error);
    if (rc < 0)
        return rc;
    bh_report_object(call, network);
    const json_t *hosts = json_object_get(network, "hosts");
    if (!call->option[BH_OPTION_JSON] && json_array_size(hosts) > 0) {
        putchar('\n');
        bh_report_table(hosts, host_columns);
    }
    return 0;
}

static int delete_network(const struct bh_call *call, struct bh_error *error)
{
    return ask(call, "DELETE", NULL, NULL, error);
}

const struct bh_command bh_network_commands[] = {
    {"network", "create", "TENANT", 1, 1, WITH(SUBNET), WITH(VLAN) | WITH(SERVER_RANGE) | REPORTS,
     create_network, "Confine a tenant's volumes to a VLAN and subnet"},
    {"network", "list", "", 0, 0, 0, REPORTS, list_networks, "List tenants' networks"},
    {"network", "show", "TENANT", 1, 1, 0, REPORTS, show_network,
     "Show a tenant's network, its MDS addresses, and how each host stands with it"},
    {"network", "delete", "TENANT", 1, 1, 0, 0, delete_network,
     "Delete a tenant's network, which opens its volumes to all networks"},
    {0},
};
