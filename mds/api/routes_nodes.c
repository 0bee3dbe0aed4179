/* Storage nodes and their targets. */
#include "mds/api/caller.h"
#include "mds/api/shapes.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define NODE "/v1/nodes/{node}"
#define TARGET "/v1/targets/{target}"
#define TOKEN_PREFIX "bulkhead-join-"
#define TOKEN_VERSION 1
#define TOKEN_ENCODING sodium_base64_VARIANT_URLSAFE_NO_PADDING
#define TOKEN_LIFE_SEC 3600

static const char *const duties[] = {"active", "maintenance", "draining", "drained", NULL};

static const struct bh_api_field target_fields[] = {
    {"id", BH_API_NUMBER},
    {"node", BH_API_TEXT, BH_API_OWN},
    {"path", BH_API_TEXT},
    {"state", BH_API_TEXT, 0, "up, down, lost, failed or removed"},
    {"duty", BH_API_TEXT, .choices = duties},
    {"slots", BH_API_NUMBER},
    {"capacity_bytes", BH_API_NUMBER},
    {"free_bytes", BH_API_NUMBER},
    {"used_bytes", BH_API_NUMBER},
    {"last_scrub", BH_API_DATE, .source = "scrubbed_sec"},
    {"scrub_pending", BH_API_FLAG},
    {"scrubbed_bytes", BH_API_NUMBER},
    {"mended_shards", BH_API_NUMBER},
    {"damaged_shards", BH_API_NUMBER},
    {0},
};

const struct bh_api_field bh_api_node_fields[] = {
    {"name", BH_API_TEXT},
    {"id", BH_API_NUMBER},
    {"state", BH_API_TEXT, BH_API_OWN, "up or down"},
    {"duty", BH_API_TEXT, .choices = duties},
    {"rack", BH_API_TEXT, BH_API_NULLABLE},
    {"release", BH_API_TEXT, BH_API_NULLABLE, "Of its program; null while it is down"},
    {"address", BH_API_TEXT},
    {"rdma_addresses", BH_API_TEXT, BH_API_NULLABLE, "With commas between"},
    {"tcp_connections", BH_API_NUMBER},
    {"rdma_connections", BH_API_NUMBER, BH_API_OWN | BH_API_NULLABLE},
    {"clock_ahead_ms", BH_API_SIGNED, 0, "Of the MDS's clock"},
    {"storagesets", BH_API_TEXT, BH_API_ARRAY},
    {"targets", BH_API_OBJECT, BH_API_OWN | BH_API_ARRAY, .fields = target_fields},
    {"targets_up", BH_API_NUMBER, BH_API_OWN},
    {"used_bytes", BH_API_NUMBER, BH_API_OWN, "On the targets that are up"},
    {"free_bytes", BH_API_NUMBER, BH_API_OWN, "Likewise"},
    {0},
};

static const struct bh_api_field force_fields[] = {
    {"force", BH_API_FLAG, 0, "Even if data is put at risk or lost"},
    {0},
};
static const struct bh_api_field clock_fields[] = {
    {"clock_ms", BH_API_SIGNED, 0, "The MDS's Unix time"},
    {0},
};
static const struct bh_api_field verdict_fields[] = {
    {"safe", BH_API_FLAG},
    {"reason", BH_API_TEXT},
    {0},
};
static const struct bh_api_field new_node[] = {
    {"name", BH_API_TEXT, BH_API_REQUIRED},
    {"rack", BH_API_TEXT, BH_API_NULLABLE},
    BH_API_PUBLIC_KEY_FIELD,
    {0},
};
static const struct bh_api_field rack_fields[] = {
    {"rack", BH_API_TEXT, BH_API_REQUIRED | BH_API_NULLABLE},
    {0},
};
static const struct bh_api_field successor_fields[] = {
    {"successor", BH_API_TEXT, BH_API_REQUIRED | BH_API_OWN, "The node that takes its place"},
    {0},
};
static const struct bh_api_field on_fields[] = {{"on", BH_API_FLAG, BH_API_REQUIRED}, {0}};
static const struct bh_api_field invitation_fields[] = {
    {"rack", BH_API_TEXT, BH_API_NULLABLE},
    {"expires_sec", BH_API_NUMBER, 0, "From now; an hour if left out"},
    {"mds", BH_API_TEXT, BH_API_OWN, "The node's list of MDS; just this one if left out"},
    {0},
};
static const struct bh_api_field token_fields[] = {
    {"token", BH_API_TEXT, 0, "For `bulkhead node join`"},
    {0},
};
static const struct bh_api_field target_query[] = {
    {"node", BH_API_TEXT, BH_API_OWN, "Only this one's"},
    {0},
};

static json_t *show_target(const Bh__NodeStatus *node, const Bh__TargetStatus *target)
{
    json_t *object = bh_api_show(target_fields, target);
    json_object_set_new(object, "node", json_string(node->name));
    return object;
}

json_t *bh_api_show_node(const Bh__NodeStatus *node)
{
    uint64_t used_bytes = 0;
    uint64_t free_bytes = 0;
    int targets_up = 0;
    json_t *targets = json_array();
    for (size_t i = 0; i < node->n_targets; i++) {
        const Bh__TargetStatus *target = node->targets[i];
        json_array_append_new(targets, show_target(node, target));
        if (target->state != BH__TARGET_STATUS__STATE__UP)
            continue;
        targets_up++;
        used_bytes += target->used_bytes;
        free_bytes += target->free_bytes;
    }
    json_t *object = bh_api_show(bh_api_node_fields, node);
    json_object_update_new(object, json_pack("{ss so si sI sI}", "state", node->up ? "up" : "down",
                                             "targets", targets, "targets_up", targets_up,
                                             "used_bytes", (json_int_t)MIN(used_bytes, INT64_MAX),
                                             "free_bytes", (json_int_t)MIN(free_bytes, INT64_MAX)));
    if (*node->rdma_addresses)
        json_object_set_new(object, "rdma_connections", json_integer(node->rdma_connections));
    return object;
}

static int list_nodes(struct bh_api_call *call)
{
    Bh__AdminReply *reply;
    int status = bh_api_relay(call, &reply);
    if (status != 0)
        return status;
    for (size_t i = 0; i < reply->n_nodes; i++)
        bh_api_add(call, bh_api_show_node(reply->nodes[i]));
    bh_api_next(call, reply->next);
    json_object_set_new(call->reply, "clock_ms", json_integer(g_get_real_time() / 1000));
    return 0;
}

static int get_node(struct bh_api_call *call)
{
    Bh__AdminReply *reply;
    int status = bh_api_relay(call, &reply);
    if (status == 0 && reply->n_nodes)
        json_object_update_new(call->reply, bh_api_show_node(reply->nodes[0]));
    return status;
}

static int check(struct bh_api_call *call)
{
    Bh__AdminReply *reply;
    int status = bh_api_relay(call, &reply);
    if (status == 0)
        bh_api_answer(call, reply->verdict);
    return status;
}

static int replace_node(struct bh_api_call *call)
{
    Bh__AdminRequest request;
    int status = bh_api_prepare(call, &request);
    request.nodes = (char *[]){bh_api_text(call, "successor")};
    request.n_nodes = 1;
    return status < 0 ? status : bh_api_ask_admin(call, &request, NULL);
}

static int certify_node(struct bh_api_call *call)
{
    Bh__AdminRequest request;
    int status = bh_api_prepare(call, &request);
    if (request.verb == BH_API_VERB(NODE_JOIN))
        request.join_id = strchr(call->actor->name, ':') + 1;
    return status < 0 ? status : bh_api_certify(call, &request, NULL);
}

static json_t *spell_token(const Bh__JoinToken *token)
{
    g_autofree uint8_t *packed = g_malloc(bh__join_token__get_packed_size(token));
    size_t length = bh__join_token__pack(token, packed);
    size_t size = sodium_base64_encoded_len(length, TOKEN_ENCODING);
    g_autofree char *text = g_malloc(size);
    return json_sprintf(TOKEN_PREFIX "%s",
                        sodium_bin2base64(text, size, packed, length, TOKEN_ENCODING));
}

static int invite_node(struct bh_api_call *call)
{
    const struct bh_api_options *options = call->caller->options;
    Bh__JoinToken token = BH__JOIN_TOKEN__INIT;
    token.version = TOKEN_VERSION;
    token.node = bh_api_text(call, "node");
    token.mds = bh_api_given(call, "mds")
                    ? bh_api_text(call, "mds")
                    : (char *)(options->advertised ? options->advertised : options->address);
    g_auto(GStrv) addresses = bh_address_split(token.mds);
    if (!addresses || g_str_has_prefix(token.mds, "0.0.0.0:") ||
        g_str_has_prefix(token.mds, "[::]:"))
        return bh_fail(&call->error, -EINVAL,
                       "'mds' must say where the node finds the MDS: give HOST:PORT,...");
    Bh__AdminRequest request;
    int status = bh_api_prepare(call, &request);
    uint8_t random[16];
    char id[2 * sizeof random + 1];
    randombytes_buf(random, sizeof random); /* so that a repeat cannot revive a spent token */
    request.join_id = sodium_bin2hex(id, sizeof id, random, sizeof random);
    if (!bh_api_given(call, "expires_sec"))
        request.expires_sec = TOKEN_LIFE_SEC;
    if (status == 0)
        status = bh_api_certify(call, &request, NULL);
    if (status < 0)
        return status;
    token.credential = (char *)json_string_value(json_object_get(call->reply, "pem"));
    json_object_set_new(call->reply, "token", spell_token(&token));
    for (const struct bh_api_field *field = bh_api_issue_fields; field->name; field++)
        json_object_del(call->reply, field->name);
    return 0;
}

static int gather_targets(struct bh_api_call *call, json_t *targets)
{
    Bh__AdminRequest request = bh_api_admin_request(call, BH_API_VERB(NODE_LIST));
    request.name = bh_api_text(call, "node");
    request.after = "";
    request.limit = 0;
    do {
        Bh__AdminReply *reply;
        int status = bh_api_ask_admin(call, &request, &reply);
        if (status != 0)
            return status;
        for (size_t i = 0; i < reply->n_nodes; i++) {
            const Bh__NodeStatus *node = reply->nodes[i];
            for (size_t j = 0; j < node->n_targets; j++)
                json_array_append_new(targets, show_target(node, node->targets[j]));
        }
        request.after = reply->next;
    } while (*request.after);
    return 0;
}

static int list_targets(struct bh_api_call *call)
{
    json_t *targets = json_array();
    int status = gather_targets(call, targets);
    bh_api_add_page(call, targets, "id");
    return status;
}

static int get_target(struct bh_api_call *call)
{
    uint64_t id;
    g_autoptr(json_t) targets = json_array();
    int status = bh_api_path_number(call, "target", &id);
    if (status == 0)
        status = gather_targets(call, targets);
    if (status < 0)
        return status;
    for (size_t i = 0; i < json_array_size(targets); i++) {
        json_t *target = json_array_get(targets, i);
        if ((uint64_t)json_integer_value(json_object_get(target, "id")) == id)
            return json_object_update(call->reply, target);
    }
    return bh_fail(&call->error, -ENOENT,
                   "there is no target %" PRIu64 ": see `bulkhead target list`", id);
}

const struct bh_api_route bh_api_node_routes[] = {
    {"GET", "/v1/nodes", "List the storage nodes", BH_API_FLEET_READERS, list_nodes,
     BH_API_VERB(NODE_LIST), .reply = bh_api_node_fields, .list = "nodes", .beside = clock_fields},
    {"POST", "/v1/nodes", "Add a node, or give one another credential", BH_API_OPERATORS,
     certify_node, BH_API_VERB(NODE_ADD), BH_API_CREATES, .body = new_node,
     .example = "{\"name\": \"node-7\", \"rack\": \"r2\"}", .reply = bh_api_issue_fields},
    {"GET", NODE, "Show a node", BH_API_FLEET_READERS, get_node, BH_API_VERB(NODE_LIST),
     .reply = bh_api_node_fields},
    {"PATCH", NODE, "Put a node in a rack", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(NODE_SET), .body = rack_fields, .example = "{\"rack\": \"r2\"}"},
    {"DELETE", NODE, "Delete a node", BH_API_OPERATORS, bh_api_relay_only, BH_API_VERB(NODE_DELETE),
     .query = force_fields},
    {"GET", NODE "/check", "Ask whether a node may be stopped now", BH_API_FLEET_READERS, check,
     BH_API_VERB(NODE_CHECK), .reply = verdict_fields},
    {"POST", NODE "/drain", "Move all data off a node", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(NODE_DRAIN)},
    {"POST", NODE "/resume", "End a node's drain", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(NODE_RESUME)},
    {"POST", NODE "/replace", "Move a node's data to its successor", BH_API_OPERATORS, replace_node,
     BH_API_VERB(NODE_REPLACE), .body = successor_fields, .example = "{\"successor\": \"node-7\"}"},
    {"POST", NODE "/maintenance", "Begin or end a node's maintenance", BH_API_OPERATORS,
     bh_api_relay_only, BH_API_VERB(NODE_MAINTENANCE), .body = on_fields,
     .example = "{\"on\": true}"},
    {"POST", NODE "/scrub", "Scrub a node now", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(NODE_SCRUB)},
    {"POST", NODE "/token", "Make a token with which a node joins, once", BH_API_OPERATORS,
     invite_node, BH_API_VERB(NODE_TOKEN), BH_API_CREATES, .body = invitation_fields,
     .example = "{\"expires_sec\": 600}", .reply = token_fields},
    {"POST", NODE "/join", "Spend a join token for the node's credential", BH_API_JOINER,
     certify_node, BH_API_VERB(NODE_JOIN), .body = bh_api_public_key_fields,
     .reply = bh_api_issue_fields},
    {"POST", "/v1/scrub", "Scrub every node now", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(NODE_SCRUB)},

    {"GET", "/v1/targets", "List the targets", BH_API_FLEET_READERS, list_targets,
     .query = target_query, .reply = target_fields, .list = "targets"},
    {"GET", TARGET, "Show a target", BH_API_FLEET_READERS, get_target, .reply = target_fields},
    {"DELETE", TARGET, "Give a target up", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(TARGET_DELETE), .query = force_fields},
    {"GET", TARGET "/check", "Ask whether a target may be stopped now", BH_API_FLEET_READERS, check,
     BH_API_VERB(TARGET_CHECK), .reply = verdict_fields},
    {"POST", TARGET "/drain", "Move all data off a target", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(TARGET_DRAIN)},
    {"POST", TARGET "/resume", "End a target's drain", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(TARGET_RESUME), .body = force_fields},
    {"POST", TARGET "/replace", "Expect a new drive at a target's path", BH_API_OPERATORS,
     bh_api_relay_only, BH_API_VERB(TARGET_REPLACE), .body = force_fields},
    {0},
};
