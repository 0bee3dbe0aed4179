#include "mds/api/route.h"

#define PATH "/v1/tenants/{tenant}/network"
#define VERB(name) BH__NETWORK_REQUEST__VERB__##name
#define READERS (BH_API_ADMINS | BH_API_OPERATOR | BH_API_AUDITOR)

static const struct bh_api_field wish_fields[] = {
    {"vlan", BH_API_NUMBER, BH_API_NULLABLE, "The 802.1Q tag, from 1 to 4094; null for untagged"},
    {"subnet", BH_API_TEXT, BH_API_REQUIRED, "ADDRESS/BITS, in IPv4 or IPv6"},
    {"servers", BH_API_TEXT, 0, "FIRST-LAST, kept for nodes and MDS; by default the upper half"},
    {0}};

static const struct bh_api_field host_fields[] = {
    {"name", BH_API_TEXT, 0, "A node's name, or an MDS's own address"},
    {"kind", BH_API_TEXT, .choices = (const char *const[]){"node", "mds", NULL}},
    {"address", BH_API_TEXT, BH_API_NULLABLE, "On this network"},
    {"state", BH_API_TEXT,
     .choices = (const char *const[]){"ready", "pending", "failed", "down", NULL}},
    {"trouble", BH_API_TEXT, BH_API_NULLABLE},
    {0}};

static const struct bh_api_field network_fields[] = {
    {"tenant", BH_API_TEXT},
    {"vlan", BH_API_NUMBER, BH_API_NULLABLE, "Null for untagged"},
    {"subnet", BH_API_TEXT},
    {"servers", BH_API_TEXT, 0, "The range that the tenant's own hosts must leave free"},
    {"mds", BH_API_TEXT, BH_API_ARRAY, "For the key `mds` in the config of the tenant's clients"},
    {"ready", BH_API_FLAG, 0, "Whether every node and MDS that is up serves it"},
    {"hosts", BH_API_OBJECT, BH_API_ARRAY,
     "Empty in a list, and for a caller that is confined to the tenant", .fields = host_fields},
    {0}};

static int ask(struct bh_api_call *call, Bh__Network *wish, Bh__NetworkReply **answer)
{
    Bh__NetworkRequest request = BH__NETWORK_REQUEST__INIT;
    request.verb = call->route->verb;
    request.tenant = (char *)call->tenant;
    request.network = wish;
    if (call->route->list) {
        request.after = (char *)call->after;
        request.limit = call->limit;
    }
    Bh__Reply *reply;
    int status = bh_api_ask_realm(call, BH_API_REQUEST(NETWORK, network, &request), &reply);
    if (status < 0)
        return status;
    *answer = reply->network;
    bool names_one = request.verb == VERB(CREATE) || request.verb == VERB(SHOW);
    if (!*answer || (names_one && (*answer)->n_networks != 1))
        return bh_fail(&call->error, -EPROTO, "the realm's reply is malformed: upgrade every MDS");
    if (names_one)
        bh_api_answer(call, (*answer)->networks[0]);
    return 0;
}

static int create_network(struct bh_api_call *call)
{
    Bh__Network wish = BH__NETWORK__INIT;
    Bh__NetworkReply *answer;
    int status = bh_api_fill(call, &wish.base);
    if (status == 0)
        status = ask(call, &wish, &answer);
    if (status == 0 && !answer->created)
        call->status = 200;
    return status;
}

static int show_network(struct bh_api_call *call)
{
    Bh__NetworkReply *answer;
    return ask(call, NULL, &answer);
}

static int delete_network(struct bh_api_call *call)
{
    Bh__NetworkReply *answer;
    int status = ask(call, NULL, &answer);
    return status == -ENOENT && call->reply_lost ? 0 : status;
}

static int list_networks(struct bh_api_call *call)
{
    Bh__NetworkReply *answer;
    int status = ask(call, NULL, &answer);
    if (status != 0)
        return status;
    for (size_t i = 0; i < answer->n_networks; i++)
        bh_api_add(call, bh_api_show(network_fields, answer->networks[i]));
    bh_api_next(call, answer->next);
    return 0;
}

const struct bh_api_route bh_api_network_routes[] = {
    {"GET", "/v1/networks", "List tenants' networks", READERS, list_networks, VERB(LIST),
     BH_API_CONFINES_TENANT, .reply = network_fields, .list = "networks"},
    {"PUT", PATH, "Give a tenant its network; a repeat answers 200", BH_API_REALM_ADMIN,
     create_network, VERB(CREATE), BH_API_CREATES, .body = wish_fields,
     .example = "{\"vlan\": 101, \"subnet\": \"10.20.1.0/24\"}", .reply = network_fields},
    {"GET", PATH, "Show a tenant's network, and how each host stands with it", READERS,
     show_network, VERB(SHOW), .reply = network_fields},
    {"DELETE", PATH, "Delete a tenant's network, which opens its volumes to all networks",
     BH_API_REALM_ADMIN, delete_network, VERB(DELETE)},
    {0}};
