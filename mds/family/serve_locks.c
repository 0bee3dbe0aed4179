#include "mds/family/calls.h"

#include "mds/family/clients.h"

Bh__Lock bh_serve_lock(const struct bh_tenant_client *client, const Bh__Lock *given)
{
    Bh__Lock lock = *given;
    lock.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&bh__lock__descriptor);
    lock.client = client->id;
    return lock;
}

/* A program that polls for a lock never queues, so bh_clients_expire cannot see it wait. */
static void evict_lapsed_holders(struct bh_family *family, struct bh_locks *locks,
                                 const Bh__Lock *wanted)
{
    for (const Bh__Lock *held; (held = bh_locks_conflict(locks, wanted));) {
        struct bh_tenant_client *holder = g_hash_table_lookup(family->clients, &held->client);
        if (holder->id == wanted->client || !bh_clients_lapsed(family, holder))
            return;
        bh_clients_end(family, holder, "it fell silent while another wanted its lock");
    }
}

int bh_serve_set_lock(struct bh_family *family, struct bh_served_call *call,
                      Bh__Reply *reply G_GNUC_UNUSED)
{
    const Bh__SetLock *set = call->request->set_lock;
    if (!bh_locks_valid(set->lock))
        return -EINVAL;
    Bh__Lock lock = bh_serve_lock(call->client, set->lock);
    evict_lapsed_holders(family, call->client->member->locks, &lock);
    return bh_locks_set(call->client->member->locks, &lock, set->wait ? &call->lock : NULL);
}

int bh_serve_test_lock(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Lock *given = call->request->test_lock->lock;
    if (!bh_locks_valid(given))
        return -EINVAL;
    Bh__Lock lock = bh_serve_lock(call->client, given);
    evict_lapsed_holders(family, call->client->member->locks, &lock);
    const Bh__Lock *conflict = bh_locks_conflict(call->client->member->locks, &lock);
    if (conflict)
        reply->lock = bh_arena_copy(&family->outbox.arena, conflict, sizeof *conflict);
    return 0;
}
