/*
 * File locks. The MDS decides them all; the client keeps a copy of its own to reassert. Whenever
 * the two might differ, a new connection sets that right.
 */
#include "client/core/call.h"
#include "client/core/handle.h"
#include "client/core/journal.h"
#include "client/core/notes.h"
#include "client/core/past.h"
#include "common/channel.h"

#include <fcntl.h>

/* The kernel tells of a last close only after close() has returned. */
#define CLOSE_LAG_MS 10

static bool same_holder(const Bh__Lock *a, const Bh__Lock *b)
{
    return a->owner == b->owner && a->flock == b->flock;
}

/* `locks` may be NULL. Returns the index, or -1. */
static int find_holder(const GArray *locks, const Bh__Lock *holder)
{
    for (size_t i = 0; locks && i < locks->len; i++)
        if (same_holder(&g_array_index(locks, Bh__Lock, i), holder))
            return (int)i;
    return -1;
}

static Bh__Lock unlock_all(const struct bh_handle *handle, uint64_t owner, bool flock)
{
    Bh__Lock lock = BH__LOCK__INIT;
    lock.ino = handle->inode->ino;
    lock.owner = owner;
    lock.flock = flock;
    lock.last = INT64_MAX;
    return lock;
}

static void apply(struct bh_inode *inode, const Bh__Lock *lock)
{
    bh_lock_set_apply(&inode->locks, lock);
    bh_note_locks(inode);
}

static int on_locked(struct bh_client *client, struct bh_call *call,
                     G_GNUC_UNUSED const Bh__Reply *reply)
{
    const Bh__Lock *lock = call->request.set_lock->lock;
    apply(bh_inode_find(client, lock->ino), lock);
    return 0;
}

static int run_set_lock(struct bh_client *client, struct bh_caller *caller, Bh__Lock *lock,
                        bool wait)
{
    Bh__SetLock body = BH__SET_LOCK__INIT;
    body.lock = lock;
    body.wait = wait;
    struct bh_call call = BH_CALL(SET_LOCK, set_lock, &body);
    call.on_reply = on_locked;
    call.needs_verdict = true;
    int rc = bh_call_run(client, caller, &call);
    if (!call.done && client->session.channel)
        bh_channel_shutdown(client->session.channel);
    return rc;
}

/* The next holder must find what was written under the lock, overlapping writes in order. */
static int commit_shared_writes(struct bh_inode *inode, struct bh_caller *caller)
{
    return inode->lease.mode == BH__LEASE_MODE__SHARED_WRITE
               ? bh_journal_commit(inode->client, caller, inode->last_change)
               : 0;
}

static int unlock(struct bh_inode *inode, struct bh_caller *caller, Bh__Lock *lock)
{
    if (find_holder(inode->locks.locks, lock) < 0)
        return 0;
    int rc = commit_shared_writes(inode, caller);
    if (rc < 0)
        return rc;
    apply(inode, lock);
    rc = run_set_lock(inode->client, caller, lock, false);
    return rc == -ESHUTDOWN ? -EIO : rc;
}

int bh_client_set_lock(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                       Bh__Lock *lock, bool wait)
{
    BH_LOCKED(client);
    struct bh_inode *inode = handle->inode;
    /* Nobody can write to a snapshot, so there is nobody for a reader to keep out. */
    if (bh_is_alias(inode->ino))
        return lock->type == BH__LOCK__TYPE__SOLE ? -EROFS : 0;
    lock->ino = inode->ino;
    if (lock->type == BH__LOCK__TYPE__UNLOCK) {
        int rc = unlock(inode, caller, lock);
        return rc < 0 ? rc : bh_handle_check(handle);
    }

    int rc = bh_ledger_has_room(client->ledger) ? commit_shared_writes(inode, caller) : -ENOLCK;
    if (rc == 0 && lock->flock && bh_lock_set_conflict(&inode->locks, lock) && !wait)
        rc = bh_pause(client, caller, CLOSE_LAG_MS);
    /* Changing an flock gives the old one up first, or two who upgrade would wait for ever. */
    int held = lock->flock ? find_holder(inode->locks.locks, lock) : -1;
    if (rc == 0 && held >= 0 && lock->type == BH__LOCK__TYPE__SOLE &&
        g_array_index(inode->locks.locks, Bh__Lock, held).type != lock->type) {
        Bh__Lock old = unlock_all(handle, lock->owner, true);
        rc = unlock(inode, caller, &old);
    }
    if (rc < 0)
        return rc;

    if (!handle->lock_holders) {
        if (handle->access == O_RDONLY)
            handle->losses = inode->losses;
        handle->lock_holders = g_array_new(false, false, sizeof(Bh__Lock));
        bh_note_holders(handle);
    }
    do {
        rc = bh_handle_check(handle);
        if (rc == 0)
            rc = run_set_lock(client, caller, lock, wait);
    } while (rc == -ESHUTDOWN);
    if (rc == 0 && find_holder(handle->lock_holders, lock) < 0) {
        g_array_append_vals(handle->lock_holders, lock, 1);
        bh_note_holders(handle);
    }
    return rc;
}

static int on_tested(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply)
{
    Bh__Lock *lock = call->request.test_lock->lock;
    const Bh__Lock *conflict = reply->lock;
    lock->type = conflict ? conflict->type : BH__LOCK__TYPE__UNLOCK;
    if (conflict) {
        lock->start = conflict->start;
        lock->last = conflict->last;
        lock->pid = conflict->client == client->session.client_id ? conflict->pid : 0;
    }
    return 0;
}

int bh_client_test_lock(struct bh_client *client, struct bh_caller *caller,
                        struct bh_handle *handle, Bh__Lock *lock)
{
    BH_LOCKED(client);
    lock->ino = handle->inode->ino;
    if (bh_is_alias(lock->ino)) {
        lock->type = BH__LOCK__TYPE__UNLOCK;
        return 0;
    }
    Bh__TestLock body = BH__TEST_LOCK__INIT;
    body.lock = lock;
    struct bh_call call = BH_CALL(TEST_LOCK, test_lock, &body);
    call.on_reply = on_tested;
    int rc;
    do
        rc = bh_call_run(client, caller, &call);
    while (rc == -ESHUTDOWN);
    return rc;
}

int bh_locks_flush(struct bh_handle *handle, struct bh_caller *caller, uint64_t owner)
{
    Bh__Lock lock = unlock_all(handle, owner, false);
    int rc = unlock(handle->inode, caller, &lock);
    int index = find_holder(handle->lock_holders, &lock);
    if (index >= 0 && find_holder(handle->inode->locks.locks, &lock) < 0) {
        g_array_remove_index_fast(handle->lock_holders, (guint)index);
        bh_note_holders(handle);
    }
    return rc;
}

void bh_locks_close(struct bh_handle *handle)
{
    struct bh_inode *inode = handle->inode;
    g_autoptr(GArray) holders = g_steal_pointer(&handle->lock_holders);
    /* Nobody waits for a last close, and a flush before it has committed the shared writes. */
    for (size_t i = 0; holders && i < holders->len; i++) {
        const Bh__Lock *holder = &g_array_index(holders, Bh__Lock, i);
        if (find_holder(inode->locks.locks, holder) < 0)
            continue;
        Bh__Lock lock = unlock_all(handle, holder->owner, holder->flock);
        apply(inode, &lock);
        Bh__SetLock body = BH__SET_LOCK__INIT;
        body.lock = &lock;
        struct bh_call call = BH_CALL(SET_LOCK, set_lock, &body);
        call.request.id = ++inode->client->session.last_request;
        bh_send(inode->client, &call.request);
    }
    bh_note_holders(handle);
}
