/* The requests with which a client arrives, stays and leaves. */
#include "mds/family/calls.h"

#include "common/clock.h"
#include "common/network.h"
#include "mds/family/admission.h"
#include "mds/family/clients.h"
#include "mds/family/kin.h"
#include "mds/family/quota.h"
#include "mds/family/trail.h"
#include "mds/family/view.h"
#include "mds/flow_volume.h"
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

/* Takes the packed map, and returns it as that network sees it. */
static uint8_t *translate_map(const Bh__Network *network, uint8_t *packed, size_t *length)
{
    Bh__StorageMap *map = bh__storage_map__unpack(NULL, *length, packed);
    g_free(packed);
    if (!map)
        return NULL;
    bh_network_translate_map(network, map);
    packed = g_malloc(bh__storage_map__get_packed_size(map) + 1);
    *length = bh__storage_map__pack(map, packed);
    bh__storage_map__free_unpacked(map, NULL);
    return packed;
}

/* NULL if it is still that of `known_epoch`. */
static Bh__StorageMap *describe_map(struct bh_family *family, const Bh__Network *network,
                                    uint64_t known_epoch)
{
    const struct bh_realm_link *link = family->setting->link;
    ProtobufCAllocator allocator = {allocate_in_arena, leave_in_arena, &family->outbox.arena};
    size_t length;
    g_autofree uint8_t *map = link->map(link->realm, family->info->family, known_epoch, &length);
    if (map && network)
        map = translate_map(network, map, &length);
    return map ? bh__storage_map__unpack(&allocator, length, map) : NULL;
}

static int find_snapshot(const struct bh_family *family, struct bh_served_call *call,
                         struct bh_session *wanted)
{
    const Bh__Attach *attach = call->request->attach;
    wanted->snapshot = attach->snapshot_id;
    if (wanted->snapshot || !attach->snapshot[0])
        return 0;
    const struct bh_member *snapshot =
        bh_kin_snapshot(bh_kin_branch(family, wanted->volume), attach->snapshot);
    if (!snapshot)
        return bh_kin_no_snapshot(family, wanted->volume, attach->snapshot, &call->error);
    wanted->snapshot = snapshot->volume.id;
    return 0;
}

int bh_serve_attach(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    struct bh_session wanted = {0};
    int result =
        bh_admission_volume(family, call, &wanted.volume) ?: find_snapshot(family, call, &wanted);
    if (result)
        return result;
    /* An admin may attach to what is gone, to finish deleting it. */
    bool mounts = bh_peer_origin(call->peer)->identity.role == BH_ROLE_MOUNT;
    if ((mounts || wanted.snapshot) && !bh_kin_attached(family, &wanted, &call->error))
        return -ENOENT;
    if (!call->session) {
        wanted.peer = bh_peer_ref(call->peer);
        call->session = g_memdup2(&wanted, sizeof wanted);
        g_hash_table_insert(family->sessions, wanted.peer, call->session);
    }
    if (call->session->volume != wanted.volume || call->session->snapshot != wanted.snapshot)
        return bh_fail(&call->error, -EISCONN,
                       "this connection has another volume: open a new one");
    if (call->request->attach->want_map) {
        Bh__Health health = BH__HEALTH__INIT;
        health.map = describe_map(family, bh_admission_network(family, call->peer), 0);
        reply->health = BH_ARENA_CLONE(&family->outbox.arena, health);
    }
    reply->clock_ms = g_get_real_time() / 1000;
    return bh_serve_volume(family, call, reply);
}

Bh__Usage *bh_serve_usage(struct bh_family *family, struct bh_tenant_client *client)
{
    const struct bh_realm_link *link = family->setting->link;
    Bh__Usage usage = BH__USAGE__INIT;
    usage.used_bytes = client->member->volume.usage.live_units * BH_UNIT_BYTES;
    usage.inodes = client->member->volume.usage.inodes;
    link->space(link->realm, family->info->family, &usage);
    bh_quota_describe(family, client, &usage);
    usage.free_bytes = bh_space_usable(usage.capacity_bytes, usage.free_bytes);
    if (bh_files_nearly_full(family->setting->directory))
        usage.free_bytes = 0;
    return BH_ARENA_CLONE(&family->outbox.arena, usage);
}

static Bh__Health *describe_health(struct bh_family *family, struct bh_tenant_client *client,
                                   uint64_t map_epoch)
{
    const struct bh_realm_link *link = family->setting->link;
    struct bh_arena *arena = &family->outbox.arena;
    const Bh__Network *network = family->policy->network;
    Bh__Capability capability = BH__CAPABILITY__INIT;
    capability.token =
        (ProtobufCBinaryData){CAPABILITY_BYTES, bh_arena_allocate(arena, CAPABILITY_BYTES)};
    capability.secret =
        (ProtobufCBinaryData){CAPABILITY_BYTES, bh_arena_allocate(arena, CAPABILITY_BYTES)};
    link->mint(link->realm, family->info->family, bh_flow_volume(client->identity->volume),
               client->id, client->identity->read_only, network ? network->id : 0,
               capability.token.data, capability.secret.data);

    Bh__Health health = BH__HEALTH__INIT;
    health.lease_ms = family->setting->lease_ms;
    health.capability = BH_ARENA_CLONE(arena, capability);
    health.usage = bh_serve_usage(family, client);
    health.audit_opens = bh_admission_rules(family, client->identity->volume)->audit_opens;
    /* A network changes the addresses, and not the epoch. */
    bool same_policy = client->session->mapped_serial == family->policy->serial;
    health.map = describe_map(family, network, same_policy ? map_epoch : 0);
    client->session->mapped_serial = family->policy->serial;
    return BH_ARENA_CLONE(arena, health);
}

static gboolean same_instance(void *id G_GNUC_UNUSED, void *client, void *join)
{
    const Bh__Join *identity = ((const struct bh_tenant_client *)client)->identity;
    const Bh__Join *other = join;
    return identity->volume == other->volume && identity->snapshot == other->snapshot &&
           memcmp(identity->instance.data, other->instance.data, identity->instance.len) == 0;
}

static void record_lease_time(struct bh_family *family, struct bh_tenant_client *client)
{
    client->progress.lease_ms = family->setting->lease_ms;
    bh_clients_save(family, client);
    bh_family_commit(family);
}

/* What is recorded of a client. It points into `join` and `caller`. */
static Bh__Join identify(const Bh__Join *join, const struct bh_session *session,
                         const Bh__Credential *credential, struct bh_caller_name *caller)
{
    Bh__Join identity = BH__JOIN__INIT;
    identity.instance = join->instance;
    identity.host = join->host;
    identity.mount_point = join->mount_point;
    identity.pid = join->pid;
    identity.generation = join->generation;
    identity.read_only =
        join->read_only || session->snapshot || (credential && credential->read_only);
    identity.volume = session->volume;
    identity.snapshot = session->snapshot;
    identity.root_squash = credential && credential->root_squash;
    identity.credential = credential ? credential->id : 0;
    identity.actor = caller->name;
    identity.address = caller->address;
    return identity;
}

/* Its credential may have been replaced on its host, but not by one with other rights. */
static int find_returner(struct bh_family *family, struct bh_served_call *call, Bh__Join *identity,
                         struct bh_tenant_client **client)
{
    const Bh__Join *join = call->request->join;
    *client = g_hash_table_lookup(family->clients, &join->client);
    const Bh__Join *known =
        *client && same_instance(NULL, *client, identity) ? (*client)->identity : NULL;
    const Bh__Credential *credential = bh_admission_credential(family, call->peer);
    if (!known || (credential && credential->read_only && !known->read_only) ||
        identity->root_squash != known->root_squash) {
        call->session->evicted = true;
        return bh_fail(&call->error, -ESHUTDOWN,
                       "the MDS evicted this client; uncommitted changes are lost");
    }
    if (identity->generation < known->generation)
        return bh_fail(&call->error, -EALREADY, "a later daemon has taken this mount over");
    identity->read_only = known->read_only;
    if (identity->generation > known->generation)
        bh_clients_succeed(family, *client, identity);
    else if (!g_str_equal(known->actor, identity->actor) ||
             !g_str_equal(known->address, identity->address))
        bh_clients_rename(family, *client, identity);
    bh_quota_hold(family, *client, join->held_bytes, join->held_inodes);
    return 0;
}

static int find_joiner(struct bh_family *family, struct bh_served_call *call,
                       struct bh_tenant_client **client)
{
    Bh__Join *join = call->request->join;
    if (!bh_clients_valid_identity(join))
        return bh_fail(&call->error, -EINVAL, "the client's Join is malformed: upgrade it");
    if (call->client && call->client->id != join->client)
        return bh_fail(&call->error, -EISCONN, "this connection has a client: open another");
    struct bh_caller_name caller = bh_trail_name(call->peer);
    Bh__Join identity =
        identify(join, call->session, bh_admission_credential(family, call->peer), &caller);
    struct bh_member *member = bh_kin_attached(family, call->session, &call->error);
    if (!member)
        return -ENOENT;
    identity.read_only |= member->branch->record.closed != 0;
    if (join->client)
        return find_returner(family, call, &identity, client);
    struct bh_tenant_client *predecessor =
        g_hash_table_find(family->clients, same_instance, &identity);
    if (predecessor && join->process && predecessor->process == join->process &&
        predecessor->join_attempt > join->attempt)
        return bh_fail(&call->error, -EALREADY, "this client has joined again since");
    if (predecessor)
        bh_clients_end(family, predecessor, "a new client took its place");
    if (g_hash_table_size(family->clients) >= BH_FAMILY_MAX_CLIENTS)
        return bh_fail(&call->error, -EUSERS, "the volume has %d clients: unmount or evict some",
                       BH_FAMILY_MAX_CLIENTS);
    *client = bh_clients_add(family, member, &identity);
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
    bh_leases_suspend(client->member->leases, client->id, join->last_serial);
    if (!client->reasserting)
        bh_leases_resume(client->member->leases, client->id);
    reply->client = client->id;
    reply->health = describe_health(family, client, 0);
    return 0;
}

static int reassert_lease(struct bh_family *family, const struct bh_tenant_client *client,
                          const Bh__Lease *lease)
{
    /* Only its own inode numbers may be ahead of the volume, in a Commit that is yet to come. */
    if (!bh_ranges_contain(&client->progress.inodes, lease->ino)) {
        int result = bh_store_get(family->store, client->member->volume.id,
                                  BH_KEY(BH_TAG_INODE, lease->ino), NULL);
        if (result)
            return result == -ENOENT ? 0 : result;
    }
    bool writes = lease->mode != BH__LEASE_MODE__NO_LEASE && lease->mode != BH__LEASE_MODE__READ;
    if ((writes && client->identity->read_only) || lease->serial > INT64_MAX ||
        bh_leases_count(client->member->leases, client->id) > BH_LEASES_PER_CLIENT)
        return -EINVAL;
    return bh_leases_reassert(client->member->leases, client->id, lease) ? 0 : -EINVAL;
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

static int describe_page(struct bh_family *family, struct bh_tenant_client *client,
                         const Bh__Reassert *page, Bh__Reply *reply)
{
    BH_AUTO_VIEW view = bh_view_start(family, client->member, reply);
    int result = 0;
    while (!result && reply->view->end < page->n_leases && bh_view_has_room(&view)) {
        const Bh__Lease *lease = page->leases[reply->view->end++];
        struct bh_grant kept = {.mode = lease->mode, .serial = lease->serial};
        struct bh_inode inode;
        result = bh_volume_get_inode(&client->member->volume, lease->ino, &inode);
        if (!result)
            result = bh_view_add_inode(&view, &inode, kept, BH_VIEW_OTHER_INLINE_EXTENTS);
        else if (result == -ESTALE)
            result = 0;
    }
    return result;
}

int bh_serve_reassert(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    struct bh_tenant_client *client = call->client;
    if (!client->reasserting)
        return -EINVAL;
    int result = reassert_page(family, client, call->request->reassert);
    if (result == -EINVAL) {
        bh_clients_end(family, client, "it reasserted what it cannot hold");
        return -ESHUTDOWN;
    }
    if (!result && call->request->reassert->describe)
        result = describe_page(family, client, call->request->reassert, reply);
    if (result || !call->request->reassert->last)
        return result;
    GArray *locks = client->reasserted_locks;
    bh_locks_replace(client->member->locks, client->id, (const Bh__Lock *)locks->data, locks->len);
    g_array_set_size(locks, 0);
    bh_leases_resume(client->member->leases, client->id);
    client->reasserting = false;
    if (client->progress.lease_ms > family->setting->lease_ms)
        record_lease_time(family, client);
    bh_clients_stop_awaiting(family, client);
    return 0;
}

int bh_serve_heartbeat(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    bh_trail_opens(family, call->client, call->request->heartbeat->opens);
    reply->health = describe_health(family, call->client, call->request->heartbeat->map_epoch);
    return 0;
}

int bh_serve_leave(struct bh_family *family, struct bh_served_call *call,
                   Bh__Reply *reply G_GNUC_UNUSED)
{
    bh_trail_opens(family, call->client, call->request->leave->opens);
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
    reply->usage = bh_serve_usage(family, call->client);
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
    if ((uint32_t)kind > BH__RESERVE__KIND__INODE_QUOTA)
        return -EINVAL;
    if (call->client->identity->read_only)
        return -EROFS;
    if (kind == BH__RESERVE__KIND__SPACE)
        return reserve_space(family, call, reply);
    if (kind > BH__RESERVE__KIND__SPACE) {
        Bh__Range granted = bh_quota_grant(family, call->client, call->request->reserve);
        reply->range = BH_ARENA_CLONE(&family->outbox.arena, granted);
        reply->usage = bh_serve_usage(family, call->client);
        return 0;
    }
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
