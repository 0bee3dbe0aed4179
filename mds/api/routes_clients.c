/* A volume's clients, and the nodes that they must reach. */
#include "common/network.h"
#include "mds/api/caller.h"
#include "mds/api/shapes.h"

static const struct bh_api_field lock_fields[] = {
    {"inode", BH_API_NUMBER, .source = "ino"},
    {"kind", BH_API_TEXT, BH_API_OWN, "flock or record"},
    {"type", BH_API_TEXT, BH_API_OWN, "read or write"},
    {"start", BH_API_NUMBER},
    {"last", BH_API_NUMBER, BH_API_OWN | BH_API_NULLABLE, "Null if it has no end"},
    {"pid", BH_API_NUMBER},
    {0},
};
static const struct bh_api_field client_fields[] = {
    {"id", BH_API_ID},
    {"volume", BH_API_TEXT, BH_API_OWN, "TENANT/VOLUME"},
    {"snapshot", BH_API_TEXT, BH_API_NULLABLE, "That it has mounted; null for the volume itself"},
    {"host", BH_API_TEXT},
    {"mount_point", BH_API_TEXT},
    {"pid", BH_API_NUMBER},
    {"address", BH_API_TEXT, 0, "From which it last joined"},
    {"credential", BH_API_NUMBER, BH_API_NULLABLE, "Its id; null for an admin's certificate"},
    {"root_squash", BH_API_FLAG},
    {"read_only", BH_API_FLAG},
    {"connected", BH_API_FLAG},
    {"release", BH_API_TEXT, BH_API_NULLABLE, "Of its program; null while it is not connected"},
    {"silent_ms", BH_API_NUMBER},
    {"lease_count", BH_API_NUMBER},
    {"lock_count", BH_API_NUMBER, 0, "It may exceed the number listed"},
    {"request_count", BH_API_NUMBER},
    {"recall_count", BH_API_NUMBER},
    {"locks", BH_API_OBJECT, BH_API_OWN | BH_API_ARRAY, .fields = lock_fields},
    {0},
};
static const struct bh_api_field node_fields[] = {
    {"id", BH_API_NUMBER},
    {"address", BH_API_TEXT},
    {"rdma_addresses", BH_API_TEXT, BH_API_NULLABLE},
    {0},
};
static const struct bh_api_field map_fields[] = {
    {"clock_ms", BH_API_SIGNED, BH_API_OWN, "The MDS's Unix time"},
    {"nodes", BH_API_OBJECT, BH_API_ARRAY, .fields = node_fields},
    {0},
};

static json_t *show_client(const struct bh_api_call *call, const Bh__ClientInfo *client)
{
    json_t *locks = json_array();
    for (size_t i = 0; i < client->n_locks; i++) {
        const Bh__Lock *lock = client->locks[i];
        json_t *shown = bh_api_show(lock_fields, lock);
        json_object_update_new(
            shown, json_pack("{ss ss}", "kind", lock->flock ? "flock" : "record", "type",
                             lock->type == BH__LOCK__TYPE__SOLE ? "write" : "read"));
        if (lock->last < INT64_MAX)
            json_object_set_new(shown, "last", json_integer((json_int_t)lock->last));
        json_array_append_new(locks, shown);
    }
    json_t *object = bh_api_show(client_fields, client);
    json_object_set_new(object, "volume", json_sprintf("%s/%s", call->tenant, call->volume));
    json_object_set_new(object, "locks", locks);
    return object;
}

static int list_clients(struct bh_api_call *call)
{
    Bh__ListClients request = BH__LIST_CLIENTS__INIT;
    Bh__Reply *reply;
    int status =
        bh_api_ask_volume(call, BH_API_REQUEST(LIST_CLIENTS, list_clients, &request), &reply);
    if (status != 0)
        return status;
    json_t *clients = json_array();
    for (size_t i = 0; reply->clients && i < reply->clients->n_clients; i++)
        json_array_append_new(clients, show_client(call, reply->clients->clients[i]));
    bh_api_add_page(call, clients, "id");
    return 0;
}

static int evict_client(struct bh_api_call *call)
{
    Bh__EvictClient request = BH__EVICT_CLIENT__INIT;
    int status = bh_api_path_number(call, "client", &request.client);
    if (status == 0)
        status =
            bh_api_ask_volume(call, BH_API_REQUEST(EVICT_CLIENT, evict_client, &request), NULL);
    return status == -ENOENT && call->reply_lost ? 0 : status;
}

static int show_map(struct bh_api_call *call)
{
    const Bh__Network *network;
    int status = bh_api_find_network(call, &network);
    if (status != 0)
        return status;
    bool inside = bh_network_admits(network, &call->caller->local, &call->caller->remote);
    if (!inside && call->actor->role == BH__ROLE__MOUNT_ONLY)
        return bh_fail(&call->error, -EACCES,
                       "the volume is served only on its tenant's network: connect from %s",
                       network->subnet);
    Bh__Attach request = BH__ATTACH__INIT;
    request.want_map = true;
    Bh__Reply *reply;
    status = bh_api_ask_volume(call, BH_API_REQUEST(ATTACH, attach, &request), &reply);
    if (status != 0)
        return status;
    if (!reply->health || !reply->health->map)
        return bh_fail(&call->error, -EAGAIN,
                       "the MDS does not know the volume's nodes yet: try again");
    bh_network_translate_map(inside ? network : NULL, reply->health->map);
    bh_api_answer(call, reply->health->map);
    return json_object_set_new(call->reply, "clock_ms", json_integer(reply->clock_ms));
}

const struct bh_api_route bh_api_client_routes[] = {
    {"GET", BH_API_VOLUME_PATH "/clients", "List a volume's clients",
     BH_API_ADMINS | BH_API_AUDITOR, list_clients, .reply = client_fields, .list = "clients"},
    {"DELETE", BH_API_VOLUME_PATH "/clients/{client}", "Evict a client", BH_API_ADMINS,
     evict_client},
    {"GET", BH_API_VOLUME_PATH "/map", "Show where a volume's clients find its storage nodes",
     BH_API_ALL_ROLES & ~BH_API_BILLING, show_map, .reply = map_fields},
    {0},
};
