/* The calls that change a file's bytes. */
#include "client/core/write.h"

#include "client/core/attributes.h"
#include "client/core/extent_limits.h"
#include "client/core/handle.h"
#include "client/core/journal.h"
#include "client/core/merge.h"
#include "client/core/quota.h"
#include "client/core/space.h"
#include "client/core/staging.h"
#include "client/core/write_once.h"

#include <fcntl.h>

#define ZEROING (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)
#define COPY_UNLOCKED_BYTES 16384

static void end_writing(struct bh_inode *inode)
{
    inode->writing = false;
    if (inode->lease.pins > 1)
        bh_wake_all(inode->client);
    bh_unpin(inode);
}

/* On success the caller is the file's one writer on this host, under a pinned lease. */
static int begin_writing(struct bh_handle *handle, struct bh_caller *caller, enum bh_use use,
                         struct bh_page_use *pages)
{
    struct bh_inode *inode = handle->inode;
    struct bh_client *client = inode->client;
    int rc = bh_journal_wait_room(client, caller);
    if (rc == 0)
        rc = bh_pin(inode, caller, use, pages);
    if (rc < 0)
        return rc;

    uint64_t evictions = client->session.evictions;
    if (pages && pages->kind != BH_PAGES_WRITE_BACK)
        bh_pages_begin(inode);
    while (rc == 0 && inode->writing)
        rc = bh_wait(client, caller);
    if (rc == 0)
        rc = evictions == client->session.evictions ? bh_handle_check(handle) : -EIO;
    if (rc < 0)
        bh_unpin(inode);
    else
        inode->writing = true;
    return rc;
}

ssize_t bh_write_run(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                     struct bh_source source, size_t length, uint32_t flags)
{
    struct bh_client *client = inode->client;
    uint64_t evictions = client->session.evictions;
    struct bh_extent extent = {.offset = offset, .length = length};
    int rc = bh_staging_claim(inode, caller, &source, &extent);
    if (rc < 0)
        return rc;
    bool unlocks = extent.length >= COPY_UNLOCKED_BYTES || !source.data;
    if (unlocks)
        bh_unlock(client);
    rc = bh_staging_fill(client, &source, &extent);
    if (unlocks)
        bh_lock(client);

    if (evictions != client->session.evictions)
        rc = -EIO;
    if (rc == 0) {
        struct bh_change *change = bh_change_new(client, BH__OP__KIND__WRITE);
        change->op.ino = inode->ino;
        change->op.flags = flags;
        change->extent = extent;
        bh_chunk_ref(extent.chunk);
        bh_journal_add(client, change);
    }
    bh_staging_written(client, extent.chunk);
    return rc < 0 ? rc : (ssize_t)extent.length;
}

/*
 * Returns the bytes written; `offset` becomes where they went. -ERESTART if the count of
 * `evictions` has risen before it could begin, which voids its claim.
 */
static ssize_t buffer_write(struct bh_handle *handle, struct bh_caller *caller, uint64_t *offset,
                            struct bh_source source, size_t length, unsigned flags,
                            uint64_t evictions)
{
    struct bh_inode *inode = handle->inode;
    /* An append must know the size, and pages that stay behind must be current. */
    bool sole = (flags & (BH_IO_APPEND | BH_IO_PAGED)) || inode->client->retention_sec;
    struct bh_page_use pages = {
        .kind = flags & BH_IO_WRITE_BACK ? BH_PAGES_WRITE_BACK : BH_PAGES_WRITE_THROUGH,
        .offset = *offset,
        .length = length,
    };
    bool paged = flags & BH_IO_PAGED;
    if (paged)
        bh_pages_enter(inode, &pages);
    int rc = begin_writing(handle, caller, sole ? BH_USE_EXCLUSIVE : BH_USE_WRITE,
                           paged ? &pages : NULL);
    if (paged)
        bh_pages_leave(inode, &pages);
    if (rc < 0)
        return rc;
    if (flags & BH_IO_APPEND)
        *offset = inode->attr.size;

    ssize_t step =
        *offset > BH_FILE_MAX_BYTES - length ? -EFBIG : bh_write_once_check_append(handle, *offset);
    if (step == 0)
        step = bh_extent_limits_admit(inode, caller, *offset, *offset + length, false);
    if (evictions != inode->client->session.evictions)
        step = -ERESTART;
    size_t done = 0;
    while (step >= 0 && done < length) {
        source.skip_bytes = done;
        step = bh_write_run(inode, caller, *offset + done, source, length - done, 0);
        done += (size_t)MAX(step, 0);
    }
    if (step > 0 && !(flags & BH_IO_WRITE_BACK))
        bh_merge_after_write(handle, caller, *offset, length);
    end_writing(inode);
    /* After these, what was logged so far still stands. */
    bool is_short = done && (step == -EINTR || step == -ENOMEM);
    return step < 0 && !is_short ? step : (ssize_t)done;
}

static ssize_t claim_and_write(struct bh_handle *handle, struct bh_caller *caller, uint64_t *offset,
                               struct bh_source source, size_t length, unsigned flags)
{
    struct bh_client *client = handle->inode->client;
    uint64_t cost = bh_quota_cost(client, length);
    int rc = bh_handle_check(handle) ?: bh_space_take(client, caller, length, flags & BH_IO_PAGED);
    if (rc == 0)
        rc = bh_quota_claim(client, caller, BH_BYTES, cost, flags & BH_IO_PAGED);
    if (rc < 0)
        return rc;
    uint64_t evictions = client->session.evictions;
    if (!(flags & BH_IO_PAGED)) /* for its own pages, the kernel has seen to it */
        rc = bh_attributes_drop_privileges(handle->inode, caller, flags & BH_IO_UNPRIVILEGED);
    ssize_t done =
        rc < 0 ? rc : buffer_write(handle, caller, offset, source, length, flags, evictions);
    bh_quota_unclaim(client, BH_BYTES, cost);
    return done;
}

static ssize_t write_from(struct bh_client *client, struct bh_caller *caller,
                          struct bh_handle *handle, uint64_t *offset, struct bh_source source,
                          size_t length, unsigned flags)
{
    if (handle->access == O_RDONLY)
        return -EBADF;
    if (client->retention_sec && (flags & BH_IO_PAGED)) /* pages are written whole */
        return -EPERM;
    BH_LOCKED(client);
    struct bh_inode *inode = handle->inode;
    ssize_t done;
    do
        done = claim_and_write(handle, caller, offset, source, length, flags);
    while (done == -ERESTART);
    if (done <= 0)
        return done;

    if (inode->paged && !(flags & BH_IO_PAGED)) {
        const struct bh_outer_cache *outer = &client->options.outer;
        bh_unlock(client);
        outer->drop_pages(outer->context, inode->ino, *offset, (uint64_t)done);
        bh_lock(client);
    }
    int rc = flags & BH_IO_SYNC ? bh_handle_commit(handle, caller) : 0;
    if (rc == 0)
        rc = bh_handle_check(handle);
    return rc < 0 ? rc : done;
}

ssize_t bh_client_write(struct bh_client *client, struct bh_caller *caller,
                        struct bh_handle *handle, uint64_t offset, const void *data, size_t length,
                        unsigned flags)
{
    return write_from(client, caller, handle, &offset, (struct bh_source){.data = data}, length,
                      flags);
}

ssize_t bh_client_write_outer(struct bh_client *client, struct bh_caller *caller,
                              struct bh_handle *handle, uint64_t *offset, uint64_t call,
                              size_t length, unsigned flags)
{
    return write_from(client, caller, handle, offset, (struct bh_source){.call = call}, length,
                      flags);
}

struct allocation {
    struct bh_handle *handle;
    struct bh_caller *caller;
    int mode;
};

/* Nothing is ever written in place, so there is no space to set aside: allocating sets the size. */
static int allocate(void *context, uint64_t offset, uint64_t end)
{
    const struct allocation *allocation = context;
    struct bh_inode *inode = allocation->handle->inode;
    struct bh_client *client = inode->client;
    struct bh_caller *caller = allocation->caller;
    int mode = allocation->mode;
    int rc = begin_writing(allocation->handle, caller, BH_USE_EXCLUSIVE, NULL);
    if (rc < 0)
        return rc;

    if (client->retention_sec) {
        /* cp punches the holes that it has skipped, past the end, and stops if it may not. */
        bool idle =
            (mode & FALLOC_FL_KEEP_SIZE) && (!(mode & ZEROING) || offset >= inode->attr.size);
        end_writing(inode);
        return idle ? 0 : -EPERM;
    }
    uint64_t length = end - offset;
    if (!(mode & ZEROING))
        offset = inode->attr.size;
    if (offset < end && !(mode & ZEROING))
        rc = bh_space_check(client, MIN(length, end - offset));
    if (mode & ZEROING)
        rc = bh_extent_limits_admit(inode, caller, offset, end, true);
    if (rc == 0 && offset < end && mode != FALLOC_FL_KEEP_SIZE) {
        struct bh_change *change = bh_change_new(client, BH__OP__KIND__WRITE);
        change->op.ino = inode->ino;
        change->op.flags = mode & FALLOC_FL_KEEP_SIZE ? BH__OP__FLAG__KEEP_SIZE : 0;
        change->extent = (struct bh_extent){.offset = offset, .length = end - offset};
        bh_journal_add(client, change);
    }
    end_writing(inode);
    return rc;
}

int bh_client_allocate(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                       int mode, uint64_t offset, uint64_t length)
{
    if (mode & ~(ZEROING | FALLOC_FL_KEEP_SIZE))
        return -EOPNOTSUPP;
    if (!length || length > BH_FILE_MAX_BYTES || offset > BH_FILE_MAX_BYTES - length)
        return length ? -EFBIG : -EINVAL;
    BH_LOCKED(client);
    struct allocation allocation = {handle, caller, mode};
    return mode & ZEROING ? bh_extent_limits_cut(handle->inode, caller, offset, offset + length,
                                                 allocate, &allocation)
                          : allocate(&allocation, offset, offset + length);
}
