/* Opening, closing and syncing. */
#include "client/core/handle.h"

#include "client/core/call.h"
#include "client/core/journal.h"
#include "client/core/losses.h"
#include "client/core/notes.h"
#include "client/core/opens.h"
#include "client/core/past.h"
#include "client/core/staging.h"
#include "client/core/write_once.h"

#include <fcntl.h>

struct bh_handle *bh_handle_restore(struct bh_inode *inode, int flags)
{
    struct bh_handle *handle = g_new0(struct bh_handle, 1);
    handle->link.data = handle;
    handle->inode = bh_inode_ref(inode);
    handle->access = flags & O_ACCMODE;
    handle->syncs = flags & O_DSYNC;
    handle->began_empty = inode->attr.size == 0;
    handle->losses = inode->losses;
    pthread_mutex_init(&handle->streams_lock, NULL);
    inode->opens++;
    inode->handles++;
    inode->mappable_opens += handle->access == O_RDWR;
    g_queue_push_tail_link(&inode->client->handles, &handle->link);
    return handle;
}

struct bh_handle *bh_handle_new(struct bh_inode *inode, int flags)
{
    struct bh_handle *handle = bh_handle_restore(inode, flags);
    handle->id = bh_note_handle(handle);
    bh_note_pages(inode);
    return handle;
}

int bh_handle_check(const struct bh_handle *handle)
{
    const struct bh_inode *inode = handle->inode;
    bool relied = handle->access != O_RDONLY || handle->lock_holders;
    return relied && handle->losses != inode->losses ? inode->loss_error : 0;
}

int bh_client_open(struct bh_client *client, struct bh_caller *caller, uint64_t ino, int flags,
                   struct bh_handle **handle, bool *keep_pages)
{
    if ((client->options.read_only || bh_is_alias(ino)) && (flags & O_ACCMODE) != O_RDONLY)
        return -EROFS;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    /* The MDS keeps a removed file for whoever has a lease on it, or gave one up while open. */
    int rc = bh_ledger_has_room(client->ledger) ? 0 : -ENFILE;
    while (rc == 0 && !inode->lease.held_open && !bh_lease_covers(&inode->lease, BH_USE_ANY))
        rc = bh_refresh(inode, caller, BH_USE_ANY);
    if (rc == 0 && !S_ISREG(inode->attr.mode))
        rc = -EISDIR;
    if (rc == 0 && (flags & O_ACCMODE) == O_RDONLY)
        rc = bh_losses_check_copy(client, ino);
    else if (rc == 0 && bh_write_once_is_sealed(inode))
        rc = -EPERM;

    /* Stores to a mapping need no call, so pages that could take them need an exclusive lease. */
    bool pinned = rc == 0 && (flags & O_ACCMODE) == O_RDWR && inode->paged &&
                  !client->options.outer.asks_to_store;
    if (pinned)
        rc = bh_pin(inode, caller, BH_USE_EXCLUSIVE, NULL);
    if (rc < 0)
        return rc;
    *keep_pages = inode->paged;
    *handle = bh_handle_new(inode, flags);
    bh_opens_note(client, caller, ino, flags);
    if (pinned)
        bh_unpin(inode);
    return 0;
}

/* A change that was dropped meanwhile has left the journal too, and that is no success. */
static int commit_surely(struct bh_client *client, struct bh_caller *caller, uint64_t number)
{
    uint64_t evictions = client->session.evictions;
    int rc = bh_journal_commit(client, caller, number);
    return rc == 0 && evictions != client->session.evictions ? client->journal.drop_error : rc;
}

int bh_handle_commit(const struct bh_handle *handle, struct bh_caller *caller)
{
    struct bh_client *client = handle->inode->client;
    return commit_surely(client, caller,
                         MAX(handle->inode->last_change, client->journal.last_directory_rename));
}

/* One failure reports both what `rc` tells of and any loss that stands. */
static int add_loss(const struct bh_inode *inode, int rc)
{
    int loss = rc == -EINTR ? 0 : bh_losses_report(inode->client, inode->ino);
    return loss < 0 ? loss : rc;
}

static int sync_handle(struct bh_handle *handle, struct bh_caller *caller)
{
    int rc = add_loss(handle->inode, bh_handle_commit(handle, caller));
    return rc < 0 ? rc : bh_handle_check(handle);
}

int bh_client_check(struct bh_client *client, const struct bh_handle *handle)
{
    BH_LOCKED(client);
    return bh_handle_check(handle);
}

int bh_client_flush(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                    uint64_t lock_owner)
{
    BH_LOCKED(client);
    const struct bh_inode *inode = handle->inode;
    bool commits =
        handle->access != O_RDONLY &&
        (client->options.commit_on_close || inode->lease.mode == BH__LEASE_MODE__SHARED_WRITE);
    int rc = commits ? sync_handle(handle, caller) : bh_handle_check(handle);
    int unlocked = bh_locks_flush(handle, caller, lock_owner);
    return rc < 0 ? rc : unlocked;
}

void bh_client_close(struct bh_client *client, struct bh_handle *handle)
{
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = handle->inode;
    bh_locks_close(handle);
    bh_note_closed(client, handle->id);
    inode->handles--;
    bh_note_pages(inode);
    if (inode->lock_records)
        bh_note_locks(inode);
    inode->mappable_opens -= handle->access == O_RDWR;
    if (handle->access != O_RDONLY)
        bh_staging_end_stream(inode);
    bh_inode_close(inode);
    g_queue_unlink(&client->handles, &handle->link);
    pthread_mutex_destroy(&handle->streams_lock);
    g_free(handle);
}

int bh_client_sync_file(struct bh_client *client, struct bh_caller *caller,
                        struct bh_handle *handle)
{
    BH_LOCKED(client);
    /* Other hosts may have buffered writes to the file, and reading it makes them commit. */
    int rc = bh_lease_covers(&handle->inode->lease, BH_USE_READ)
                 ? 0
                 : bh_refresh(handle->inode, caller, BH_USE_READ);
    return rc < 0 && rc != -ESTALE ? rc : sync_handle(handle, caller);
}

int bh_client_sync_directory(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                             bool all_errors)
{
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    int rc = add_loss(inode, commit_surely(client, caller, client->journal.last_number));
    return rc != -EINTR && all_errors && bh_losses_report_any(client) ? -EIO : rc;
}
