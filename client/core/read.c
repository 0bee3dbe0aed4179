/* The calls that look at a file's bytes. A read is planned under the lease, and then needs none. */
#include "client/core/read.h"

#include "client/core/extent_cache.h"
#include "client/core/gather.h"
#include "client/core/session.h"
#include "client/core/staging.h"

#include <fcntl.h>
#include <string.h>

#define RETRY_MS 100
#define RENEW_MS 1000 /* while nodes stay out of reach */
#define LOSS_ATTEMPTS 2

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
    if (pages)
        bh_pages_begin(inode);
    return 0;
}

struct read {
    struct bh_handle *handle;
    struct bh_page_use range;
    bool paged;
    bool pinned; /* by the caller */
    uint64_t asked_ms;
    struct bh_outlook outlook;
    struct bh_gathering gathering;

    /* Once an attempt has failed, in a way that a move of the bytes would explain: */
    int failure;
    GArray *failed;    /* its stretches */
    uint64_t since_ms; /* from when on those have failed; 0 if they are yet to */
    uint32_t losses;   /* how often they have with -EIO */
    uint64_t renewed_ms;
};

static int plan(struct bh_inode *inode, uint64_t offset, uint64_t end,
                struct bh_gathering *gathering)
{
    for (const struct bh_extent *extent = bh_extent_map_find(&inode->extents, offset);
         offset < end;) {
        if (extent && offset == bh_extent_end(extent))
            extent = bh_extent_map_next(extent);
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

static bool same_places(const GArray *left, const GArray *right)
{
    bool same = left->len == right->len;
    for (size_t i = 0; same && i < left->len; i++) {
        const struct bh_stretch *a = &g_array_index(left, struct bh_stretch, i);
        const struct bh_stretch *b = &g_array_index(right, struct bh_stretch, i);
        same = a->geometry.chunk == b->geometry.chunk && a->first_unit == b->first_unit &&
               a->unit_count == b->unit_count;
    }
    return same;
}

/* Returns whether `rc` is such a failure. */
static bool note_failure(struct read *read, int rc)
{
    if (rc != -EIO && rc != -EAGAIN)
        return false;
    const GArray *stretches = read->gathering.stretches;
    if (read->failed)
        g_array_unref(read->failed);
    read->failed = g_array_copy((GArray *)stretches);
    read->failure = rc;
    read->since_ms = read->since_ms ?: read->gathering.began_ms;
    read->losses += rc == -EIO;
    return true;
}

/*
 * Under a pin. A failure is final only if the MDS, asked afterwards, still names the same places:
 * bytes never return to a place that they have left.
 */
static int plan_pinned(struct read *read, struct bh_caller *caller)
{
    struct bh_inode *inode = read->handle->inode;
    uint64_t offset = read->range.offset;
    uint64_t end = offset + read->range.length;
    bool overdue = read->failure == -EAGAIN && read->gathering.confirmed &&
                   bh_gather_times_out(inode->client, read->asked_ms, read->since_ms);
    int rc = 0;
    if (read->failure && (read->failure == -EIO || overdue || !read->gathering.confirmed ||
                          bh_now_ms() > read->renewed_ms + RENEW_MS)) {
        rc = bh_extent_cache_renew(inode, caller, offset, end);
        read->renewed_ms = bh_now_ms();
    }
    if (rc == 0)
        rc = bh_extent_cache_know(inode, caller, offset, end);
    if (rc == 0)
        rc = plan(inode, offset, MIN(end, inode->attr.size), &read->gathering);
    if (rc < 0 || !read->failure)
        return rc;

    read->gathering.confirmed = same_places(read->failed, read->gathering.stretches);
    if (!read->gathering.confirmed) {
        read->since_ms = read->losses = 0;
        return 0;
    }
    return read->losses == LOSS_ATTEMPTS ? -EIO : overdue ? -ETIMEDOUT : 0;
}

/* -EBADF for a handle that has lost writes or locks. */
static int pin_and_plan(struct read *read, struct bh_caller *caller)
{
    struct bh_inode *inode = read->handle->inode;
    int rc = read->pinned ? 0 : pin_for_reading(inode, caller, read->paged ? &read->range : NULL);
    if (rc == 0) {
        rc = plan_pinned(read, caller);
        if (!read->pinned)
            bh_unpin(inode);
    }
    return bh_handle_check(read->handle) < 0 ? -EBADF : rc;
}

/* Without the lock. */
static int carry_out(struct bh_client *client, struct read *read, struct bh_caller *caller)
{
    struct bh_handle *handle = read->handle;
    if (read->outlook.ahead_bytes) {
        bh_spans_read_ahead(client->spans, handle, read->range.offset + read->range.length,
                            read->outlook.ahead_bytes, &read->outlook.lookout);
        pthread_mutex_lock(&handle->streams_lock);
        bh_streams_looked(&handle->streams, &read->outlook);
        pthread_mutex_unlock(&handle->streams_lock);
    }
    return bh_gather(client, caller, &read->gathering);
}

/* Returns 1 to be called again. */
static int attempt(struct bh_client *client, struct read *read, struct bh_caller *caller)
{
    int rc = pin_and_plan(read, caller);
    if (rc < 0) {
        drop_plan(client, &read->gathering);
        return rc == -ESHUTDOWN && !read->pinned ? 1 : rc;
    }
    if (read->failure && !read->gathering.confirmed)
        read->outlook.lookout = (struct bh_lookout){0}; /* what lies ahead has moved too */
    bh_unlock(client);
    rc = carry_out(client, read, caller);
    bh_lock(client);
    bool failed = note_failure(read, rc);
    drop_plan(client, &read->gathering);
    if (rc == -EAGAIN)
        bh_session_want_health(client);
    if (rc == -EAGAIN && read->gathering.confirmed)
        return bh_pause(client, caller, RETRY_MS) ?: 1;
    return !failed ? rc : caller->gives_up(caller) ? -EINTR : 1;
}

static int read_under_lock(struct bh_client *client, struct read *read, struct bh_caller *caller)
{
    g_autoptr(GArray) staged = g_array_new(false, false, sizeof(struct bh_staged_bytes));
    read->gathering.staged = staged;
    g_array_set_size(read->gathering.stretches, 0);
    /* Once the bytes are delivered, the handle may be closed at any moment. */
    BH_HELD struct bh_inode *inode = bh_inode_ref(read->handle->inode);
    if (read->paged)
        bh_pages_enter(inode, &read->range);
    int rc;
    do
        rc = attempt(client, read, caller);
    while (rc > 0);
    if (read->paged)
        bh_pages_leave(inode, &read->range);
    read->gathering.staged = NULL;
    if (read->failed)
        g_array_unref(read->failed);
    return rc;
}

static void copy_out(void *buffer, const void *data, size_t length)
{
    memcpy(buffer, data, length);
}

int bh_read_pinned(struct bh_handle *handle, struct bh_caller *caller, uint64_t offset,
                   size_t length, uint8_t *buffer)
{
    g_autoptr(GArray) stretches = g_array_new(false, false, sizeof(struct bh_stretch));
    struct read read = {
        .handle = handle,
        .range = {.offset = offset, .length = length},
        .pinned = true,
        .asked_ms = bh_now_ms(),
        .gathering = {.offset = offset,
                      .stretches = stretches,
                      .deliver = copy_out,
                      .context = buffer},
    };
    return read_under_lock(handle->inode->client, &read, caller);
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
        .asked_ms = caller->asked_ms ?: bh_now_ms(),
        .outlook = outlook,
        .gathering = {.offset = offset,
                      .stretches = stretches,
                      .streaming = outlook.streaming,
                      .deliver = deliver,
                      .context = context},
    };
    uint64_t ino = handle->inode->ino;
    bool planned = !read.paged && bh_layout_find(handle, offset, length, stretches);
    if (planned)
        bh_tally_lookup(client->options.tally, BH_TALLY_EXTENTS, true);
    int rc = planned ? carry_out(client, &read, caller) : 0;
    if (!planned || note_failure(&read, rc)) {
        BH_LOCKED(client);
        rc = read_under_lock(client, &read, caller);
    }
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
        int rc = bh_extent_cache_know(inode, caller, offset, offset + 1);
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
