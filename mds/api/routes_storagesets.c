#include "mds/api/shapes.h"

#include <inttypes.h>

#define SET "/v1/storagesets/{storageset}"

/* clang-format off */
#define THROUGHPUT(flags) \
    {"bandwidth", BH_API_NUMBER, BH_API_NULLABLE | (flags), \
     "The bytes that it can serve in a second, before parity; null if unstated"}, \
    {"iops", BH_API_NUMBER, BH_API_NULLABLE | (flags), "Data operations, likewise"}, \
    {"metadata_ops", BH_API_NUMBER, BH_API_NULLABLE | (flags), "Metadata operations, likewise"}
/* clang-format on */

const struct bh_api_field bh_api_storageset_fields[] = {
    {"name", BH_API_TEXT},
    {"id", BH_API_NUMBER},
    {"state", BH_API_TEXT, 0, "protected, degraded or unavailable"},
    {"ec", BH_API_TEXT, BH_API_OWN, "Data and parity shards, as in 4+2"},
    {"nodes", BH_API_TEXT, BH_API_ARRAY},
    {"leaving_nodes", BH_API_TEXT, BH_API_ARRAY},
    {"groups", BH_API_NUMBER},
    {"lost_targets", BH_API_NUMBER},
    {"capacity_bytes", BH_API_NUMBER, 0, "Before parity"},
    {"free_bytes", BH_API_NUMBER, 0, "Before parity"},
    {"volumes", BH_API_NUMBER},
    {"rebuilding_slots", BH_API_NUMBER},
    {"waiting_slots", BH_API_NUMBER},
    {"rebuilt_bytes", BH_API_NUMBER},
    {"rebuild_total_bytes", BH_API_NUMBER},
    {"rebuild_left_sec", BH_API_NUMBER, BH_API_NULLABLE},
    {"obstacle", BH_API_TEXT, BH_API_NULLABLE, "What holds up repair"},
    {"unsettled_targets", BH_API_NUMBER},
    {"damaged_shards", BH_API_NUMBER},
    {"last_scrub", BH_API_DATE, .source = "scrubbed_sec"},
    {"grace_sec", BH_API_NUMBER},
    {"rebuilds_per_target", BH_API_NUMBER},
    {"spare_targets", BH_API_NUMBER},
    THROUGHPUT(0),
    {"guaranteed_bandwidth", BH_API_NUMBER, 0, "To its volumes together"},
    {"guaranteed_iops", BH_API_NUMBER},
    {"guaranteed_metadata_ops", BH_API_NUMBER},
    {0},
};

static const struct bh_api_field new_set[] = {
    {"name", BH_API_TEXT, BH_API_REQUIRED},
    {"data_shards", BH_API_NUMBER, BH_API_REQUIRED},
    {"parity_shards", BH_API_NUMBER, BH_API_REQUIRED},
    {"nodes", BH_API_TEXT, BH_API_REQUIRED | BH_API_ARRAY},
    THROUGHPUT(BH_API_OWN),
    {0},
};
static const struct bh_api_field settings[] = {
    {"grace_sec", BH_API_NUMBER, 0, "How long a target may be down before it is rebuilt"},
    {"rebuilds_per_target", BH_API_NUMBER},
    {"spare_targets", BH_API_NUMBER},
    THROUGHPUT(BH_API_OWN),
    {0},
};
static const struct bh_api_field node_names[] = {
    {"nodes", BH_API_TEXT, BH_API_REQUIRED | BH_API_ARRAY},
    {0},
};

json_t *bh_api_show_storageset(const Bh__StorageSetStatus *set)
{
    json_t *object = bh_api_show(bh_api_storageset_fields, set);
    json_object_set_new(object, "ec", json_sprintf("%u+%u", set->data_shards, set->parity_shards));
    return object;
}

static void answer(struct bh_api_call *call, const Bh__AdminReply *reply)
{
    for (size_t i = 0; i < reply->n_storagesets; i++) {
        json_t *set = bh_api_show_storageset(reply->storagesets[i]);
        if (call->route->list)
            bh_api_add(call, set);
        else
            json_object_update_new(call->reply, set);
    }
    bh_api_next(call, reply->next);
}

static int relay(struct bh_api_call *call)
{
    Bh__AdminReply *reply;
    int status = bh_api_relay(call, &reply);
    if (status == 0)
        answer(call, reply);
    return status;
}

static int send_with_settings(struct bh_api_call *call, Bh__AdminRequest *request)
{
    request->settings = g_new(char *, G_N_ELEMENTS(settings));
    g_ptr_array_add(call->arena, request->settings);
    for (const struct bh_api_field *field = settings; field->name; field++) {
        if (!bh_api_given(call, field->name))
            continue;
        char *line =
            json_is_null(json_object_get(call->body, field->name))
                ? g_strdup_printf("%s=none", field->name)
                : g_strdup_printf("%s=%" PRIu64, field->name, bh_api_number(call, field->name));
        g_ptr_array_add(call->arena, line);
        request->settings[request->n_settings++] = line;
    }
    Bh__AdminReply *reply;
    int status = bh_api_ask_admin(call, request, &reply);
    if (status == 0)
        answer(call, reply);
    return status;
}

static int create(struct bh_api_call *call)
{
    Bh__AdminRequest request;
    return bh_api_prepare(call, &request) ?: send_with_settings(call, &request);
}

static int set_settings(struct bh_api_call *call)
{
    Bh__AdminRequest request = bh_api_admin_request(call, BH_API_VERB(STORAGESET_SET));
    request.name = bh_api_text(call, "storageset");
    return send_with_settings(call, &request);
}

const struct bh_api_route bh_api_storageset_routes[] = {
    {"GET", "/v1/storagesets", "List the StorageSets", BH_API_FLEET_READERS, relay,
     BH_API_VERB(STORAGESET_LIST), .reply = bh_api_storageset_fields, .list = "storagesets"},
    {"POST", "/v1/storagesets", "Create a StorageSet", BH_API_OPERATORS, create,
     BH_API_VERB(STORAGESET_CREATE), BH_API_CREATES, .body = new_set,
     .example = "{\"name\": \"fast\", \"data_shards\": 2, \"parity_shards\": 1, "
                "\"nodes\": [\"node-1\", \"node-2\", \"node-3\"]}",
     .reply = bh_api_storageset_fields},
    {"GET", SET, "Show a StorageSet", BH_API_FLEET_READERS, relay, BH_API_VERB(STORAGESET_LIST),
     .reply = bh_api_storageset_fields},
    {"PATCH", SET, "State a StorageSet's throughput, or change how it is repaired",
     BH_API_OPERATORS, set_settings, .body = settings, .example = "{\"grace_sec\": 900}",
     .reply = bh_api_storageset_fields},
    {"DELETE", SET, "Delete a StorageSet that has no volumes", BH_API_OPERATORS, bh_api_relay_only,
     BH_API_VERB(STORAGESET_DELETE)},
    {"POST", SET "/add", "Add nodes to a StorageSet", BH_API_OPERATORS, relay,
     BH_API_VERB(STORAGESET_ADD), .body = node_names, .example = "{\"nodes\": [\"node-7\"]}",
     .reply = bh_api_storageset_fields},
    {"POST", SET "/remove", "Take nodes out of a StorageSet", BH_API_OPERATORS, relay,
     BH_API_VERB(STORAGESET_REMOVE), .body = node_names, .example = "{\"nodes\": [\"node-1\"]}",
     .reply = bh_api_storageset_fields},
    {0},
};
