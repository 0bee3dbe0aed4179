#include "server/target/internal.h"

#include <endian.h>

/* A delete may have punched the record while the drive read it; it unindexes the record first. */
static int confirm(struct bh_target *target, const struct bh_shard_read *read)
{
    if (read->deletions == target->deletions)
        return 0;
    struct bh_index_shard entry;
    int rc = bh_target_index_result(target, bh_index_find(target->index, &read->key, &entry));
    if (rc == 0 && (le64toh(entry.pack) != read->pack->id || le64toh(entry.offset) != read->offset))
        return -ENOENT;
    return rc;
}

static void on_read(struct bh_completion *completion, int result)
{
    struct bh_shard_read *read = BH_OWNER(completion, struct bh_shard_read, completion);
    struct bh_target *target = read->pack->target;
    int rc = confirm(target, read);
    if (rc == 0 && result != (int)(read->unit_count * BH_UNIT_BYTES))
        rc = -EIO;

    g_mutex_lock(&target->lock);
    bh_pack_release(read->pack);
    g_mutex_unlock(&target->lock);
    read->done(read, rc);
}

static int locate(struct bh_target *target, struct bh_shard_read *read)
{
    if (!target->index)
        return -EIO;
    read->deletions = target->deletions;
    struct bh_index_shard entry;
    int rc = bh_target_index_result(target, bh_index_find(target->index, &read->key, &entry));
    if (rc < 0)
        return rc;
    if ((uint64_t)read->first_unit + read->unit_count > le32toh(entry.shape.shard_units))
        return -ERANGE;
    memcpy(read->block + bh_record_table_offset(read->unit_count),
           entry.checksums + read->first_unit, read->unit_count * sizeof(__le32));
    read->offset = le64toh(entry.offset);

    g_mutex_lock(&target->lock);
    read->pack = bh_pack_find(target, le64toh(entry.pack));
    if (!read->pack || read->pack->family != read->key.family)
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
    read->completion.done = on_read;
    io_uring_prep_read(bh_ring_entry(ring, &read->completion), read->pack->fd,
                       read->block + BH_RECORD_BLOCK_BYTES, read->unit_count * BH_UNIT_BYTES,
                       read->offset + bh_record_bytes(read->first_unit));
}
