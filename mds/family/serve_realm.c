/* What storage nodes and admins ask of a family. */
#include "mds/family/calls.h"

#include "mds/family/clients.h"
#include "mds/family/reclaim.h"

#include <inttypes.h>

#define ASK_DEAD_MAX_CHUNKS 4096

/* These keep a list of BH_FAMILY_MAX_CLIENTS within one message. */
#define LISTED_LOCKS_PER_CLIENT 256
#define LISTED_LOCKS 8192
#define LISTED_MOUNT_POINT_BYTES (512U << 10)

int bh_serve_ask_dead(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__ChunkList *asked = call->request->ask_dead->list;
    if (!asked || asked->family != family->info->family || asked->n_chunks > ASK_DEAD_MAX_CHUNKS)
        return -EINVAL;
    /* The end of grace asks for a sweep. */
    if (bh_family_in_grace(family))
        return bh_fail(&call->error, -EAGAIN, "the volume is waiting for its clients: ask later");
    Bh__ChunkList dead = BH__CHUNK_LIST__INIT;
    dead.family = asked->family;
    dead.chunks = bh_arena_allocate(&family->outbox.arena, asked->n_chunks * sizeof *dead.chunks);
    for (size_t i = 0; i < asked->n_chunks; i++) {
        int is_dead = bh_reclaim_is_dead(family, asked->chunks[i]);
        if (is_dead < 0)
            return is_dead;
        if (is_dead)
            dead.chunks[dead.n_chunks++] = asked->chunks[i];
    }
    reply->dead_chunks = BH_ARENA_CLONE(&family->outbox.arena, dead);
    return 0;
}

struct roster {
    struct bh_arena *arena;
    GHashTable *infos; /* by client */
    size_t lock_count;
    size_t mount_point_bytes;
};

static Bh__ClientInfo *describe_client(const struct bh_family *family, struct roster *roster,
                                       const struct bh_tenant_client *client)
{
    Bh__ClientInfo info = BH__CLIENT_INFO__INIT;
    info.id = client->id;
    info.host = bh_arena_text(roster->arena, client->identity->host);
    roster->mount_point_bytes += strlen(client->identity->mount_point);
    if (roster->mount_point_bytes <= LISTED_MOUNT_POINT_BYTES)
        info.mount_point = bh_arena_text(roster->arena, client->identity->mount_point);
    info.pid = client->identity->pid;
    info.read_only = client->identity->read_only;
    info.credential = client->identity->credential;
    info.address = bh_arena_text(roster->arena, client->identity->address);
    info.root_squash = client->identity->root_squash;
    if (client->member->name)
        info.snapshot = bh_arena_text(roster->arena, client->member->name);
    info.connected = client->session != NULL;
    if (client->session)
        info.release =
            bh_arena_text(roster->arena, bh_peer_origin(client->session->peer)->greeting.release);
    info.silent_ms = family->now_ms - client->heard_ms;
    info.lease_count = bh_leases_count(client->member->leases, client->id);
    info.lock_count = bh_locks_count(client->member->locks, client->id);
    info.request_count = client->request_count;
    info.recall_count = client->recall_count;
    return BH_ARENA_CLONE(roster->arena, info);
}

static void list_lock(void *context, const Bh__Lock *lock)
{
    struct roster *roster = context;
    Bh__ClientInfo *info = g_hash_table_lookup(roster->infos, &lock->client);
    if (info->n_locks == LISTED_LOCKS_PER_CLIENT || roster->lock_count == LISTED_LOCKS)
        return;
    BH_ARENA_APPEND(roster->arena, info, locks, bh_arena_copy(roster->arena, lock, sizeof *lock));
    roster->lock_count++;
}

static int compare_clients(const void *a, const void *b)
{
    const struct bh_tenant_client *left = a;
    const struct bh_tenant_client *right = b;
    return (left->id > right->id) - (left->id < right->id);
}

int bh_serve_list_clients(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    g_autoptr(GHashTable) infos = g_hash_table_new(g_int64_hash, g_int64_equal);
    struct roster roster = {.arena = &family->outbox.arena, .infos = infos};
    Bh__ClientList list = BH__CLIENT_LIST__INIT;
    g_autoptr(GList) clients =
        g_list_sort(g_hash_table_get_values(family->clients), compare_clients);
    for (GList *link = clients; link; link = link->next) {
        const struct bh_tenant_client *client = link->data;
        if (client->identity->volume != call->session->volume)
            continue;
        Bh__ClientInfo *info = describe_client(family, &roster, client);
        g_hash_table_insert(infos, &info->id, info);
        BH_ARENA_APPEND(roster.arena, &list, clients, info);
    }
    for (GTreeNode *at = g_tree_node_first(family->members); at; at = g_tree_node_next(at)) {
        const struct bh_member *member = g_tree_node_value(at);
        if (member->record.volume == call->session->volume)
            bh_locks_each(member->locks, list_lock, &roster);
    }
    reply->clients = BH_ARENA_CLONE(roster.arena, list);
    return 0;
}

int bh_serve_evict_client(struct bh_family *family, struct bh_served_call *call,
                          Bh__Reply *reply G_GNUC_UNUSED)
{
    uint64_t id = call->request->evict_client->client;
    struct bh_tenant_client *client = g_hash_table_lookup(family->clients, &id);
    if (!client || client->identity->volume != call->session->volume)
        return bh_fail(&call->error, -ENOENT,
                       "the volume has no client %" PRIu64 ": see `bulkhead client list`", id);
    bh_clients_end(family, client, "an admin asked for it");
    return 0;
}
