/* The calls that look at a file's bytes. A read is planned under the lease, and then needs none. */
#include "client/core/gather.h"
#include "client/core/handle.h"
#include "client/core/staging.h"

#include <fcntl.h>

/* A chunk may be reclaimed after the plan was made; the next plan then names another. */
#define READ_ATTEMPTS 3

/* Pins a lease for reading, which is exclusive if the pages could be stored to. */
static int pin_for_reading(struct bh_inode *inode, struct bh_caller *caller,
                           struct bh_page_use *pages)
{
    for (;;) {
        bool sole = pages && inode->mappable_opens;
        int rc = bh_pin(inode, caller, sole ? BH_USE_EXCLUSIVE : BH_USE_READ, pages);
        if (rc < 0)
            return rc;
        if (sole || !pages || !inode->mappable_opens)
            break;
        bh_unpin(inode);
    }
    inode->paged |= pages != NULL;
    return 0;
}

/* Under a pin: makes the range known up to the file's end. -ESHUTDOWN after an eviction. */
static int know_range(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                      uint64_t end)
{
    for (uint64_t at = offset; at < MIN(end, inode->attr.size);) {
        const struct bh_extent *extent = bh_extent_map_find(&inode->extents, at);
        if (extent) {
            at = bh_extent_end(extent);
            continue;
        }
        int rc = bh_fetch_extents(inode, caller, at);
        if (rc < 0 || !bh_lease_covers(&inode->lease, BH_USE_READ))
            return rc < 0 ? rc : -ESHUTDOWN;
        if (!bh_extent_map_find(&inode->extents, offset))
            at = offset; /* an eviction came after the reply, and a new lease after that */
    }
    return 0;
}

struct read {
    struct bh_handle *handle;
    struct bh_page_use range;
    bool paged;
    uint64_t ahead_bytes;
    struct bh_gathering gathering;
};

static int plan(struct bh_inode *inode, uint64_t offset, uint64_t end,
                struct bh_gathering *gathering)
{
    while (offset < end) {
        const struct bh_extent *extent = bh_extent_map_find(&inode->extents, offset);
        if (!extent)
            return -ESHUTDOWN;
        if (extent->chunk && extent->chunk->state == BH_CHUNK_LOST)
            return -EIO;
        const uint8_t *plaintext = extent->chunk ? bh_staging_borrow(extent->chunk) : NULL;
        if (plaintext) {
            struct bh_extent slice = bh_extent_slice(extent, offset, end);
            struct bh_staged_bytes staged = {offset, slice.length, plaintext + slice.position,
                                             bh_chunk_ref(extent->chunk)};
            g_array_append_val(gathering->staged, staged);
            offset += slice.length;
        } else {
            struct bh_stretch stretch =
                bh_stretch_of(extent, inode->client->payload_bytes, offset, end);
            g_array_append_val(gathering->stretches, stretch);
            offset += stretch.length;
        }
    }
    return 0;
}

static void drop_plan(struct bh_client *client, struct bh_gathering *gathering)
{
    for (size_t i = 0; i < gathering->staged->len; i++) {
        struct bh_chunk *chunk = g_array_index(gathering->staged, struct bh_staged_bytes, i).chunk;
        bh_staging_give_back(client, chunk);
        bh_chunk_unref(chunk);
    }
    g_array_set_size(gathering->staged, 0);
    g_array_set_size(gathering->stretches, 0);
}

static int pin_and_plan(struct read *read, struct bh_caller *caller)
{
    struct bh_inode *inode = read->handle->inode;
    int rc = pin_for_reading(inode, caller, read->paged ? &read->range : NULL);
    if (rc < 0)
        return rc;
    uint64_t end = read->range.offset + read->range.length;
    rc = know_range(inode, caller, read->range.offset, end);
    if (rc == 0)
        rc = plan(inode, read->range.offset, MIN(end, inode->attr.size), &read->gathering);
    bh_unpin(inode);
    return rc;
}

/* Without the lock. */
static int carry_out(struct bh_client *client, struct read *read, struct bh_caller *caller)
{
    if (read->ahead_bytes)
        bh_spans_read_ahead(client->spans, read->handle, read->range.offset + read->range.length,
                            read->ahead_bytes);
    return bh_gather(client, caller, &read->gathering);
}

/* -EBADF for a handle that has lost writes or locks. */
static int read_with_retries(struct read *read, struct bh_caller *caller)
{
    struct bh_inode *inode = read->handle->inode;
    int rc;
    for (int attempt = 1;; attempt += rc == -EIO) {
        rc = pin_and_plan(read, caller);
        if (bh_handle_check(read->handle) < 0)
            rc = -EBADF;
        if (rc == 0) {
            bh_unlock(inode->client);
            rc = carry_out(inode->client, read, caller);
            bh_lock(inode->client);
        }
        drop_plan(inode->client, &read->gathering);
        if (rc != -ESHUTDOWN && (rc != -EIO || attempt == READ_ATTEMPTS))
            return rc;
        if (!bh_inode_uncommitted(inode) && !inode->lease.pins)
            bh_inode_empty(inode);
    }
}

/* Called without the lock. */
static int read_under_lock(struct bh_client *client, struct read *read, struct bh_caller *caller)
{
    g_autoptr(GArray) staged = g_array_new(false, false, sizeof(struct bh_staged_bytes));
    read->gathering.staged = staged;
    g_array_set_size(read->gathering.stretches, 0);
    BH_LOCKED(client);
    /* Once the bytes are delivered, the handle may be closed at any moment. */
    BH_HELD struct bh_inode *inode = bh_inode_ref(read->handle->inode);
    if (read->paged)
        bh_pages_enter(inode, &read->range);
    int rc = read_with_retries(read, caller);
    if (read->paged)
        bh_pages_leave(inode, &read->range);
    read->gathering.staged = NULL;
    return rc;
}

int bh_client_read(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                   uint64_t offset, size_t length, unsigned flags, bh_deliver_fn *deliver,
                   void *context)
{
    if (length > BH_IO_MAX_BYTES || offset > BH_FILE_MAX_BYTES)
        return -EINVAL;
    pthread_mutex_lock(&handle->streams_lock);
    struct bh_outlook outlook = bh_streams_note(&handle->streams, offset, length);
    pthread_mutex_unlock(&handle->streams_lock);

    g_autoptr(GArray) stretches = g_array_sized_new(false, false, sizeof(struct bh_stretch), 2);
    struct read read = {
        .handle = handle,
        .range = {.kind = BH_PAGES_FILL, .offset = offset, .length = length},
        .paged = flags & BH_IO_PAGED,
        .ahead_bytes = outlook.ahead_bytes,
        .gathering = {offset, stretches, NULL, outlook.streaming, deliver, context},
    };
    uint64_t ino = handle->inode->ino;
    int rc = -EIO;
    if (!read.paged && bh_layout_find(handle, offset, length, stretches))
        rc = carry_out(client, &read, caller);
    if (rc == -EIO)
        rc = read_under_lock(client, &read, caller);
    if (rc == -EBADF)
        return -EIO;
    if (rc != -EIO && rc != -ETIMEDOUT)
        return rc;
    bh_log_error("cannot read inode %" PRIu64 " at offset %" PRIu64 ": %s", ino, offset,
                 rc == -EIO ? "more shards are lost or damaged than parity covers"
                            : "too few storage nodes answer; see 'bulkhead status'");
    return -EIO;
}

static int64_t seek_pinned(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                           bool data)
{
    if (offset >= inode->attr.size)
        return -ENXIO;
    for (;;) {
        int rc = know_range(inode, caller, offset, offset + 1);
        if (rc < 0)
            return rc;
        if (offset >= inode->attr.size)
            return data ? -ENXIO : (int64_t)inode->attr.size;
        const struct bh_extent *extent = bh_extent_map_find(&inode->extents, offset);
        if ((extent->chunk != NULL) == data)
            return (int64_t)offset;
        offset = MIN(bh_extent_end(extent), inode->attr.size);
    }
}

int64_t bh_client_seek(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                       uint64_t offset, bool data)
{
    BH_LOCKED(client);
    int64_t found;
    do {
        int rc = pin_for_reading(handle->inode, caller, NULL);
        if (rc < 0)
            return rc;
        found = seek_pinned(handle->inode, caller, offset, data);
        bh_unpin(handle->inode);
    } while (found == -ESHUTDOWN);
    return found;
}
