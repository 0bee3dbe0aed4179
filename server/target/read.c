#include "server/target/internal.h"

#include <endian.h>

/* A failing drive may take seconds over each, so past this the whole read fails. */
#define UNREADABLE_UNITS_MAX 8

/*
 * The record may have been punched while the drive read it; it is unindexed first. -EAGAIN if
 * another record has taken its place.
 */
static int confirm(struct bh_target *target, const struct bh_shard_read *read)
{
    if (read->deletions == target->deletions)
        return 0;
    struct bh_index_shard entry;
    int rc = bh_target_index_result(target, bh_index_find(target->index, &read->key, &entry));
    if (rc == 0 && (le64toh(entry.pack) != read->pack->id || le64toh(entry.offset) != read->offset))
        return -EAGAIN;
    return rc;
}

static void finish(struct bh_shard_read *read, bool filled)
{
    struct bh_target *target = read->pack->target;
    int rc = confirm(target, read);
    if (rc == 0 && !filled)
        rc = -EIO;

    g_mutex_lock(&target->lock);
    bh_pack_release(read->pack);
    g_mutex_unlock(&target->lock);
    if (rc == -EAGAIN)
        bh_target_read(target, read->ring, read);
    else
        read->done(read, rc);
}

static void submit(struct bh_shard_read *read, uint32_t first, uint32_t count)
{
    io_uring_prep_read(bh_ring_entry(read->ring, &read->completion), read->pack->fd,
                       read->block + bh_record_bytes(first), count * BH_UNIT_BYTES,
                       read->offset + bh_record_bytes(read->first_unit + first));
}

/* An unreadable unit is sent as zeros, which the client rejects as it would any rot. */
static void on_unit_read(struct bh_completion *completion, int result)
{
    struct bh_shard_read *read = BH_OWNER(completion, struct bh_shard_read, completion);
    if (result != BH_UNIT_BYTES) {
        memset(read->block + bh_record_bytes(read->retried_units), 0, BH_UNIT_BYTES);
        read->unreadable_units++;
    }
    if (read->unreadable_units > MIN(UNREADABLE_UNITS_MAX, read->unit_count - 1))
        finish(read, false);
    else if (++read->retried_units == read->unit_count)
        finish(read, true);
    else
        submit(read, read->retried_units, 1);
}

static void on_read(struct bh_completion *completion, int result)
{
    struct bh_shard_read *read = BH_OWNER(completion, struct bh_shard_read, completion);
    bool filled = result == (int)(read->unit_count * BH_UNIT_BYTES);
    if (result < 0)
        read->pack->target->io_errors++;
    if (filled || read->unit_count <= 1) {
        finish(read, filled);
        return;
    }
    read->retried_units = 0;
    read->unreadable_units = 0;
    read->completion.done = on_unit_read;
    submit(read, 0, 1);
}

static int locate(struct bh_target *target, struct bh_shard_read *read)
{
    if (!target->index)
        return -EIO;
    read->deletions = target->deletions;
    struct bh_index_shard entry;
    int rc = 0;
    if (!bh_recent_find(target->recent, &read->key, read->deletions, &entry)) {
        rc = bh_target_index_result(target, bh_index_find(target->index, &read->key, &entry));
        if (rc < 0)
            return rc;
        bh_recent_add(target->recent, &read->key, read->deletions, &entry);
    }
    if ((uint64_t)read->first_unit + read->unit_count > le32toh(entry.shape.shard_units))
        return -ERANGE;
    memcpy(read->block + bh_record_table_offset(read->unit_count),
           entry.checksums + read->first_unit, read->unit_count * sizeof(__le32));
    read->offset = le64toh(entry.offset);

    g_mutex_lock(&target->lock);
    read->pack = bh_pack_find(target, le64toh(entry.pack));
    if (bh_target_bars(target, read->key.family))
        rc = -EACCES;
    else if (!read->pack || read->pack->family != read->key.family)
        rc = -ENOENT;
    else if (bh_pack_use(read->pack) < 0)
        rc = -EIO;
    g_mutex_unlock(&target->lock);
    return rc;
}

void bh_target_read(struct bh_target *target, struct bh_ring *ring, struct bh_shard_read *read)
{
    int rc = locate(target, read);
    if (rc < 0) {
        read->done(read, rc);
        return;
    }
    read->ring = ring;
    read->completion.done = on_read;
    submit(read, 0, read->unit_count);
}
