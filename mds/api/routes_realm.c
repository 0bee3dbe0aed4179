/* The realm as a whole: its status, this API's description, and what backups and fsck ask. */
#include "mds/api/openapi.h"
#include "mds/api/shapes.h"

#include <sodium.h>
#include <string.h>

static const struct bh_api_field status_fields[] = {
    {"realm", BH_API_TEXT, BH_API_OWN, "Its id, in hexadecimal"},
    {"clock_ms", BH_API_SIGNED, BH_API_OWN, "The MDS's Unix time"},
    {"mds_fault", BH_API_TEXT, BH_API_NULLABLE, "What is wrong with the MDS itself"},
    {"settling", BH_API_FLAG, 0, "Some nodes have yet to report: ask again soon"},
    {"storagesets", BH_API_OBJECT, BH_API_OWN | BH_API_ARRAY, "On the first page",
     .fields = bh_api_storageset_fields},
    {"volumes", BH_API_OBJECT, BH_API_OWN | BH_API_ARRAY,
     "On the first page: up to 256 that are stopped", .fields = bh_api_volume_fields},
    {0},
};

static const struct bh_api_field upkeep_request[] = {
    {"request", BH_API_OBJECT, BH_API_REQUIRED, "See proto/backup.proto", "upkeep",
     .message = &bh__upkeep_request__descriptor},
    {0},
};

static const struct bh_api_field upkeep_reply[] = {
    {"reply", BH_API_OBJECT, 0, NULL, "upkeep", .message = &bh__upkeep_reply__descriptor},
    {0},
};

static int show_status(struct bh_api_call *call)
{
    Bh__AdminReply *reply;
    int status = bh_api_relay(call, &reply);
    if (status != 0)
        return status;
    g_autofree char *id = g_malloc(2 * reply->realm.len + 1);
    sodium_bin2hex(id, 2 * reply->realm.len + 1, reply->realm.data, reply->realm.len);
    json_t *sets = json_array();
    for (size_t i = 0; i < reply->n_storagesets; i++)
        json_array_append_new(sets, bh_api_show_storageset(reply->storagesets[i]));
    json_t *volumes = json_array();
    for (size_t i = 0; i < reply->n_volumes; i++)
        json_array_append_new(volumes, bh_api_show_volume(call, reply->volumes[i]));
    json_object_update_new(call->reply, bh_api_show(status_fields, reply));
    json_object_update_new(call->reply, json_pack("{ss sI so so}", "realm", id, "clock_ms",
                                                  (json_int_t)g_get_real_time() / 1000,
                                                  "storagesets", sets, "volumes", volumes));
    for (size_t i = 0; i < reply->n_nodes; i++)
        bh_api_add(call, bh_api_show_node(reply->nodes[i]));
    bh_api_next(call, reply->next);
    return 0;
}

/* Made once, since anyone may ask. */
static int show_openapi(struct bh_api_call *call)
{
    static char *text;
    static GMutex lock;
    g_mutex_lock(&lock);
    if (!text)
        text = bh_api_openapi();
    call->raw = g_bytes_new_static(text, strlen(text));
    g_mutex_unlock(&lock);
    return 0;
}

static int keep_up(struct bh_api_call *call)
{
    Bh__Request request = BH__REQUEST__INIT;
    Bh__Reply *reply = NULL;
    int status = bh_api_fill(call, &request.base);
    if (status == 0)
        status = (*call->volume ? bh_api_ask_volume : bh_api_ask_realm)(call, &request, &reply);
    if (status == 0)
        bh_api_answer(call, reply);
    return status;
}

const struct bh_api_route bh_api_realm_routes[] = {
    {"GET", "/v1/openapi.json", "Get this description", BH_API_ANYONE, show_openapi,
     .media = "application/json"},
    {"GET", "/v1/status", "Show the health of the realm", BH_API_FLEET_READERS, show_status,
     BH_API_VERB(STATUS), .reply = bh_api_node_fields, .list = "nodes", .beside = status_fields},
    {"POST", "/v1/upkeep", "Take one step of a backup or a check, in the realm's own records",
     BH_API_REALM_ADMIN, keep_up, .flags = BH_API_BULKY, .body = upkeep_request,
     .example = "{\"request\": {\"verb\": \"list\"}}", .reply = upkeep_reply},
    {"POST", BH_API_VOLUME_PATH "/upkeep", "Take one step of a backup or a check, in a volume",
     BH_API_REALM_ADMIN, keep_up, .flags = BH_API_BULKY, .body = upkeep_request,
     .example = "{\"request\": {\"verb\": \"list\"}}", .reply = upkeep_reply},
    {0},
};
