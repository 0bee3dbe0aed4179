#include "mds/family/calls.h"

Bh__Lock bh_serve_lock(const struct bh_tenant_client *client, const Bh__Lock *given)
{
    Bh__Lock lock = *given;
    lock.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&bh__lock__descriptor);
    lock.client = client->id;
    return lock;
}

int bh_serve_set_lock(struct bh_family *family, struct bh_served_call *call,
                      Bh__Reply *reply G_GNUC_UNUSED)
{
    const Bh__SetLock *set = call->request->set_lock;
    if (!bh_locks_valid(set->lock))
        return -EINVAL;
    Bh__Lock lock = bh_serve_lock(call->client, set->lock);
    return bh_locks_set(family->locks, &lock, set->wait ? &call->lock : NULL);
}

int bh_serve_test_lock(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Lock *given = call->request->test_lock->lock;
    if (!bh_locks_valid(given))
        return -EINVAL;
    Bh__Lock lock = bh_serve_lock(call->client, given);
    const Bh__Lock *conflict = bh_locks_conflict(family->locks, &lock);
    if (conflict)
        reply->lock = bh_arena_copy(&family->outbox.arena, conflict, sizeof *conflict);
    return 0;
}
