/* Copying a range of one file into another. */
#include "client/core/attributes.h"
#include "client/core/past.h"
#include "client/core/submit.h"
#include "client/core/write_once.h"

#include <fcntl.h>
#include <string.h>

/* Sharing costs two syncs at the MDS, and a buffered write none. */
#define SHARE_MIN_BYTES (64U << 10)
/* Once the MDS has refused to share, this much is written before it is asked again. */
#define WRITE_RUN_BYTES (64U << 20)

struct copy {
    struct bh_client *client;
    struct bh_caller *caller;
    struct bh_place from;
    struct bh_place to;
    unsigned flags;
    uint64_t left_bytes;
    uint64_t step_bytes; /* the most to ask the MDS for */
    uint64_t asked_bytes;
};

static void advance(struct copy *copy, uint64_t bytes)
{
    copy->from.offset += bytes;
    copy->to.offset += bytes;
    copy->left_bytes -= bytes;
}

static int stop_at_source_end(struct copy *copy)
{
    struct bh_inode *source = copy->from.handle->inode;
    int rc = bh_refresh(source, copy->caller, BH_USE_READ)
                 ?: bh_handle_check(copy->from.handle) ?: bh_handle_check(copy->to.handle);
    if (rc == 0)
        copy->left_bytes =
            MIN(copy->left_bytes, source->attr.size - MIN(source->attr.size, copy->from.offset));
    return rc;
}

/* A repeated Mutate brings no answer, so the op says exactly how much is copied. */
static int prepare_copy(struct bh_client *client, struct bh_caller *caller,
                        struct bh_change *change, void *context)
{
    struct copy *copy = context;
    struct bh_inode *target = copy->to.handle->inode;
    int rc = bh_refresh(target, caller, BH_USE_ANY)
                 ?: bh_write_once_check_append(copy->to.handle, copy->to.offset)
                 ?: stop_at_source_end(copy);
    copy->asked_bytes = MIN(copy->left_bytes, copy->step_bytes);
    if (rc < 0 || !copy->asked_bytes)
        return rc ?: 1;
    uint64_t source_ino = copy->from.handle->inode->ino;
    struct bh_original source = bh_past_original(client, source_ino);
    if (bh_is_alias(source_ino) && !source.snapshot)
        return -ESTALE;
    Bh__Extent range = BH__EXTENT__INIT;
    range.offset = copy->to.offset;
    range.length = copy->asked_bytes;
    change->op.ino = target->ino;
    change->op.extent = g_memdup2(&range, sizeof range);
    change->op.source = source.ino;
    change->op.source_snapshot = source.snapshot;
    change->op.source_offset = copy->from.offset;
    return 0;
}

/* Called without the lock, as is all that follows. */
static int share_some(struct copy *copy)
{
    struct bh_client *client = copy->client;
    BH_LOCKED(client);
    int rc = bh_attributes_drop_privileges(copy->to.handle->inode, copy->caller,
                                           copy->flags & BH_IO_UNPRIVILEGED)
                 ?: bh_submit(client, copy->caller, BH__OP__KIND__COPY, prepare_copy, copy);
    if (rc == -E2BIG && copy->asked_bytes > BH_COPY_MAX_EXTENTS) {
        copy->step_bytes = copy->asked_bytes / 2;
        return 0;
    }
    if (rc == 0) {
        advance(copy, copy->asked_bytes);
        copy->step_bytes = MIN(copy->step_bytes + copy->step_bytes / 2, BH_FILE_MAX_BYTES);
    }
    return rc;
}

static void keep_bytes(void *buffer, const void *data, size_t length)
{
    g_byte_array_append(buffer, data, (guint)length);
}

static int write_some(struct copy *copy)
{
    g_autoptr(GByteArray) buffer = g_byte_array_new();
    for (uint64_t run = 0; copy->left_bytes && run < WRITE_RUN_BYTES; run += buffer->len) {
        g_byte_array_set_size(buffer, 0);
        ssize_t done =
            bh_client_read(copy->client, copy->caller, copy->from.handle, copy->from.offset,
                           MIN(copy->left_bytes, BH_IO_MAX_BYTES), 0, keep_bytes, buffer);
        if (done == 0 && buffer->len)
            done = bh_client_write(copy->client, copy->caller, copy->to.handle, copy->to.offset,
                                   buffer->data, buffer->len, copy->flags);
        if (done < 0)
            return (int)done;
        advance(copy, (uint64_t)done);
        if (!buffer->len)
            copy->left_bytes = 0; /* the source has shrunk */
    }
    return 0;
}

/* As Linux does, it cuts the range to the source before it looks for an overlap. */
static int check_ranges(struct copy *copy)
{
    BH_LOCKED(copy->client);
    int rc = stop_at_source_end(copy);
    if (rc < 0)
        return rc;
    if (copy->left_bytes > BH_FILE_MAX_BYTES - copy->to.offset)
        return -EFBIG;
    bool overlaps = copy->from.offset < copy->to.offset + copy->left_bytes &&
                    copy->to.offset < copy->from.offset + copy->left_bytes;
    return copy->from.handle->inode == copy->to.handle->inode && overlaps ? -EINVAL : 0;
}

int64_t bh_client_copy(struct bh_client *client, struct bh_caller *caller, struct bh_place from,
                       struct bh_place to, uint64_t length, unsigned flags)
{
    if (from.handle->access == O_WRONLY || to.handle->access == O_RDONLY)
        return -EBADF;
    if (from.offset > BH_FILE_MAX_BYTES || to.offset > BH_FILE_MAX_BYTES)
        return -EINVAL;
    struct copy copy = {
        .client = client,
        .caller = caller,
        .from = from,
        .to = to,
        .flags = (flags & BH_IO_UNPRIVILEGED) | (to.handle->syncs ? BH_IO_SYNC : 0),
        .left_bytes = length,
        .step_bytes = BH_FILE_MAX_BYTES,
    };
    int rc = check_ranges(&copy);
    bool shares = copy.left_bytes >= SHARE_MIN_BYTES;
    while (rc == 0 && copy.left_bytes) {
        rc = shares ? share_some(&copy) : -EOPNOTSUPP;
        if (rc == -EOPNOTSUPP)
            rc = write_some(&copy);
        if (rc == 0 && copy.left_bytes && caller->gives_up(caller))
            rc = -EINTR;
    }
    uint64_t done = copy.to.offset - to.offset;
    /* What went before an error may have been lost with it. */
    bool kept = rc == 0 || (done && rc != -EIO && bh_client_check(client, to.handle) == 0);
    return kept ? (int64_t)done : rc;
}
