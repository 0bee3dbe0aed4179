#include "mds/api/activity_hosts.h"

#include "common/clock.h"
#include "mds/api/caller.h"

#include <inttypes.h>

#define MAX_KNOWN 32768
#define MOUNT_POINT_BYTES 512
#define ASK_TIMEOUT_MS 500
#define RETRY_MS 10000 /* for a client that has left, or whose family is silent */

struct whereabouts {
    char *host; /* NULL if it could not be learnt */
    char *mount_point;
    uint64_t until_ms;
};

static GMutex lock;
static GHashTable *known; /* by key_of; under the lock */

static char *key_of(const Bh__ActivityRow *row, uint64_t client)
{
    return g_strdup_printf("%" PRIx64 ".%" PRIx64 ".%" PRIx64, row->family, row->volume_id, client);
}

static void free_whereabouts(void *pointer)
{
    struct whereabouts *where = pointer;
    g_free(where->host);
    g_free(where->mount_point);
    g_free(where);
}

/* Without `info`, only that it is not worth asking for a while. */
static void remember(const Bh__ActivityRow *row, uint64_t client, const Bh__ClientInfo *info)
{
    struct whereabouts *where = g_new0(struct whereabouts, 1);
    where->until_ms = info ? UINT64_MAX : bh_now_ms() + RETRY_MS;
    if (info) {
        where->host = g_strdup(info->host);
        where->mount_point = g_strndup(info->mount_point, MOUNT_POINT_BYTES);
    }
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (!known)
        known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_whereabouts);
    if (g_hash_table_size(known) == MAX_KNOWN)
        g_hash_table_remove_all(known);
    g_hash_table_insert(known, key_of(row, client), where);
}

static void put_text(json_t *object, const char *key, const char *bytes)
{
    g_autofree char *text = bytes && *bytes ? g_utf8_make_valid(bytes, -1) : NULL;
    if (text)
        json_object_set_new(object, key, json_string(text));
}

/* False if its family should be asked. `object` may be NULL. */
static bool recall(const Bh__ActivityRow *row, json_t *object)
{
    g_autofree char *key = key_of(row, row->client);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    const struct whereabouts *where = known ? g_hash_table_lookup(known, key) : NULL;
    if (where && object) {
        put_text(object, "host", where->host);
        put_text(object, "mount_point", where->mount_point);
    }
    return where && bh_now_ms() < where->until_ms;
}

static void ask_family(struct bh_api_call *call, const Bh__ActivityReply *activity,
                       const Bh__ActivityRow *row)
{
    Bh__ListClients body = BH__LIST_CLIENTS__INIT;
    Bh__Request *request = BH_API_REQUEST(LIST_CLIENTS, list_clients, &body);
    request->actor = call->actor;
    struct bh_route *route = &call->caller->volume;
    bh_route_attach_id(route, row->tenant, row->volume, row->family, row->volume_id);
    Bh__Reply *reply = NULL;
    if (bh_route_call(route, request, (struct bh_route_terms){.timeout_ms = ASK_TIMEOUT_MS}, &reply,
                      &(struct bh_error){0}) == 0) {
        for (size_t i = 0; reply->clients && i < reply->clients->n_clients; i++)
            remember(row, reply->clients->clients[i]->id, reply->clients->clients[i]);
        bh__reply__free_unpacked(reply, NULL);
    }
    for (size_t i = 0; i < activity->n_rows; i++) {
        const Bh__ActivityRow *other = activity->rows[i];
        if (other->family == row->family && other->volume_id == row->volume_id &&
            !recall(other, NULL))
            remember(other, other->client, NULL);
    }
}

void bh_api_add_hosts(struct bh_api_call *call, const Bh__ActivityReply *reply, json_t *shown)
{
    uint64_t last_ask_ms = bh_now_ms() + ASK_TIMEOUT_MS;
    for (size_t i = 0; i < reply->n_rows; i++) {
        const Bh__ActivityRow *row = reply->rows[i];
        json_t *object = json_array_get(shown, i);
        if (row->client && !recall(row, object) && bh_now_ms() <= last_ask_ms) {
            ask_family(call, reply, row);
            recall(row, object);
        }
    }
}
