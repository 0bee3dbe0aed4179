/* The requests with which a client arrives, stays and leaves. */
#include "mds/family/calls.h"

#include "common/clock.h"
#include "mds/family/clients.h"
#include "mds/store/files.h"

#include <inttypes.h>

#define CAPABILITY_BYTES 32

static void *allocate_in_arena(void *arena, size_t bytes)
{
    return bh_arena_allocate(arena, bytes);
}

static void leave_in_arena(void *arena G_GNUC_UNUSED, void *memory G_GNUC_UNUSED)
{
}

/* NULL if it is still that of `known_epoch`. */
static Bh__StorageMap *describe_map(struct bh_family *family, uint64_t known_epoch)
{
    const struct bh_realm_link *link = family->setting->link;
    ProtobufCAllocator allocator = {allocate_in_arena, leave_in_arena, &family->outbox.arena};
    size_t length;
    g_autofree uint8_t *map = link->map(link->realm, family->info->family, known_epoch, &length);
    return map ? bh__storage_map__unpack(&allocator, length, map) : NULL;
}

int bh_serve_attach(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    if (!call->session) {
        struct bh_session *session = g_new0(struct bh_session, 1);
        session->peer = bh_peer_ref(call->peer);
        g_hash_table_insert(family->sessions, session->peer, session);
    }
    if (call->request->attach->want_map) {
        Bh__Health health = BH__HEALTH__INIT;
        health.map = describe_map(family, 0);
        reply->health = BH_ARENA_CLONE(&family->outbox.arena, health);
    }
    reply->clock_ms = g_get_real_time() / 1000;
    return bh_serve_volume(family, reply);
}

Bh__Usage *bh_serve_usage(struct bh_family *family)
{
    const struct bh_realm_link *link = family->setting->link;
    Bh__Usage usage = BH__USAGE__INIT;
    usage.used_bytes = family->volume.usage.live_units * BH_UNIT_BYTES;
    usage.inodes = family->volume.usage.inodes;
    link->space(link->realm, family->info->family, &usage);
    if (link->quota)
        usage.quota_bytes = link->quota(link->realm, family->info->family).bytes; /* PLACEHOLDER */
    usage.free_bytes = bh_space_usable(usage.capacity_bytes, usage.free_bytes);
    if (bh_files_nearly_full(family->setting->directory))
        usage.free_bytes = 0;
    return BH_ARENA_CLONE(&family->outbox.arena, usage);
}

static Bh__Health *describe_health(struct bh_family *family, const struct bh_tenant_client *client,
                                   uint64_t map_epoch)
{
    const struct bh_realm_link *link = family->setting->link;
    struct bh_arena *arena = &family->outbox.arena;
    Bh__Capability capability = BH__CAPABILITY__INIT;
    capability.token =
        (ProtobufCBinaryData){CAPABILITY_BYTES, bh_arena_allocate(arena, CAPABILITY_BYTES)};
    capability.secret =
        (ProtobufCBinaryData){CAPABILITY_BYTES, bh_arena_allocate(arena, CAPABILITY_BYTES)};
    link->mint(link->realm, family->info->family, client->id, client->identity->read_only, 0,
               capability.token.data, capability.secret.data);

    Bh__Health health = BH__HEALTH__INIT;
    health.lease_ms = family->setting->lease_ms;
    health.capability = BH_ARENA_CLONE(arena, capability);
    health.usage = bh_serve_usage(family);
    health.map = describe_map(family, map_epoch);
    return BH_ARENA_CLONE(arena, health);
}

static gboolean same_instance(void *id G_GNUC_UNUSED, void *client, void *join)
{
    const Bh__Join *identity = ((const struct bh_tenant_client *)client)->identity;
    return memcmp(identity->instance.data, ((const Bh__Join *)join)->instance.data,
                  identity->instance.len) == 0;
}

static void record_lease_time(struct bh_family *family, struct bh_tenant_client *client)
{
    client->progress.lease_ms = family->setting->lease_ms;
    bh_clients_save(family, client);
    bh_family_commit(family);
}

static int find_joiner(struct bh_family *family, struct bh_served_call *call,
                       struct bh_tenant_client **client)
{
    Bh__Join *join = call->request->join;
    if (!bh_clients_valid_identity(join))
        return bh_fail(&call->error, -EINVAL, "the client's Join is malformed: upgrade it");
    if (call->client && call->client->id != join->client)
        return bh_fail(&call->error, -EISCONN, "this connection has a client: open another");
    if (join->client) {
        *client = g_hash_table_lookup(family->clients, &join->client);
        if (*client && same_instance(NULL, *client, join))
            return 0;
        call->session->evicted = true;
        return bh_fail(&call->error, -ESHUTDOWN,
                       "the MDS evicted this client; uncommitted changes are lost");
    }
    struct bh_tenant_client *predecessor = g_hash_table_find(family->clients, same_instance, join);
    if (predecessor && join->process && predecessor->process == join->process &&
        predecessor->join_attempt > join->attempt)
        return bh_fail(&call->error, -EALREADY, "this client has joined again since");
    if (predecessor)
        bh_clients_end(family, predecessor, "a new client took its place");
    if (g_hash_table_size(family->clients) >= BH_FAMILY_MAX_CLIENTS)
        return bh_fail(&call->error, -EUSERS, "the volume has %d clients: unmount or evict some",
                       BH_FAMILY_MAX_CLIENTS);
    *client = bh_clients_add(family, join);
    return 0;
}

int bh_serve_join(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Join *join = call->request->join;
    struct bh_tenant_client *client = NULL;
    int result = find_joiner(family, call, &client);
    if (result)
        return result;
    if (client->session && client->session != call->session)
        bh_peer_close(client->session->peer);
    bh_clients_disconnect(family, client);
    client->session = call->session;
    call->session->client = client;
    call->session->evicted = false;
    client->heard_ms = family->now_ms;
    client->process = join->process;
    client->join_attempt = join->attempt;
    /* A longer lease is recorded before it is told, and a shorter one once it has been heard. */
    if (client->progress.lease_ms < family->setting->lease_ms)
        record_lease_time(family, client);
    client->reasserting = join->client != 0;
    bh_leases_suspend(family->leases, client->id, join->last_serial);
    if (!client->reasserting)
        bh_leases_resume(family->leases, client->id);
    reply->client = client->id;
    reply->health = describe_health(family, client, 0);
    return 0;
}

static int reassert_lease(struct bh_family *family, const struct bh_tenant_client *client,
                          const Bh__Lease *lease)
{
    /* Only its own inode numbers may be ahead of the volume, in a Commit that is yet to come. */
    if (!bh_ranges_contain(&client->progress.inodes, lease->ino)) {
        int result =
            bh_store_get(family->store, family->volume.id, BH_KEY(BH_TAG_INODE, lease->ino), NULL);
        if (result)
            return result == -ENOENT ? 0 : result;
    }
    bool writes = lease->mode != BH__LEASE_MODE__NO_LEASE && lease->mode != BH__LEASE_MODE__READ;
    if ((writes && client->identity->read_only) || lease->serial > INT64_MAX ||
        bh_leases_count(family->leases, client->id) > BH_LEASES_PER_CLIENT)
        return -EINVAL;
    return bh_leases_reassert(family->leases, client->id, lease) ? 0 : -EINVAL;
}

static int reassert_page(struct bh_family *family, struct bh_tenant_client *client,
                         const Bh__Reassert *page)
{
    /* Locks that were granted after a wait may have taken it past its limit. */
    if (page->n_leases > BH_LEASES_PER_MESSAGE || page->n_locks > BH_LEASES_PER_MESSAGE ||
        client->reasserted_locks->len + page->n_locks > 2 * BH_LOCKS_PER_CLIENT)
        return -EINVAL;
    for (size_t i = 0; i < page->n_leases; i++) {
        int result = reassert_lease(family, client, page->leases[i]);
        if (result)
            return result;
    }
    for (size_t i = 0; i < page->n_locks; i++) {
        if (!bh_locks_valid(page->locks[i]))
            return -EINVAL;
        Bh__Lock lock = bh_serve_lock(client, page->locks[i]);
        g_array_append_val(client->reasserted_locks, lock);
    }
    return 0;
}

int bh_serve_reassert(struct bh_family *family, struct bh_served_call *call,
                      Bh__Reply *reply G_GNUC_UNUSED)
{
    struct bh_tenant_client *client = call->client;
    if (!client->reasserting)
        return -EINVAL;
    int result = reassert_page(family, client, call->request->reassert);
    if (result == -EINVAL) {
        bh_clients_end(family, client, "it reasserted what it cannot hold");
        return -ESHUTDOWN;
    }
    if (result || !call->request->reassert->last)
        return result;
    GArray *locks = client->reasserted_locks;
    bh_locks_replace(family->locks, client->id, (const Bh__Lock *)locks->data, locks->len);
    g_array_set_size(locks, 0);
    bh_leases_resume(family->leases, client->id);
    client->reasserting = false;
    if (client->progress.lease_ms > family->setting->lease_ms)
        record_lease_time(family, client);
    bh_clients_stop_awaiting(family, client);
    return 0;
}

int bh_serve_heartbeat(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    reply->health = describe_health(family, call->client, call->request->heartbeat->map_epoch);
    return 0;
}

int bh_serve_leave(struct bh_family *family, struct bh_served_call *call,
                   Bh__Reply *reply G_GNUC_UNUSED)
{
    uint64_t next_chunk = call->request->leave->next_chunk;
    bh_clients_close_chunks(family, call->client, next_chunk ? next_chunk : UINT64_MAX);
    /* No node has a shard under an id that was never used, so the rest is not worth a sweep. */
    bool wants_sweep = family->wants_sweep;
    bh_clients_close_chunks(family, call->client, UINT64_MAX);
    family->wants_sweep = wants_sweep;
    bh_clients_end(family, call->client, NULL);
    return 0;
}

static int reserve_space(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    reply->usage = bh_serve_usage(family);
    /* With too few targets the capacity is unknown, and writes wait for their return. */
    uint64_t usable_bytes = reply->usage->capacity_bytes ? reply->usage->free_bytes : INT64_MAX;
    int64_t granted = bh_space_grant((uint32_t)(family->info->family >> 32), usable_bytes,
                                     call->request->reserve, &call->client->promise, bh_now_ms());
    Bh__Range range = BH__RANGE__INIT;
    range.count = (uint64_t)granted;
    reply->range = BH_ARENA_CLONE(&family->outbox.arena, range);
    return (int)MIN(granted, 0);
}

int bh_serve_reserve(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    Bh__Reserve__Kind kind = call->request->reserve->kind;
    if ((uint32_t)kind > BH__RESERVE__KIND__SPACE)
        return -EINVAL;
    if (call->client->identity->read_only)
        return -EROFS;
    if (kind == BH__RESERVE__KIND__SPACE)
        return reserve_space(family, call, reply);
    struct bh_id_range reserved;
    if (bh_clients_reserve(family, call->client, kind, &reserved))
        return bh_fail(&call->error, -ENOSPC, "this client has too many ids open: remount it");
    bh_family_commit(family);
    Bh__Range range = BH__RANGE__INIT;
    range.first = reserved.first;
    range.count = reserved.end - reserved.first;
    reply->range = BH_ARENA_CLONE(&family->outbox.arena, range);
    return 0;
}
