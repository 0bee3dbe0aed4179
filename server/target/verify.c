/* Checking a stored record, as a client would, and as recovery would. */
#include "server/target/internal.h"

#include "common/checksum.h"

#include <endian.h>
#include <unistd.h>

/* How many of its blocks are bad. One that cannot be read counts, without saying which. */
static int count_bad(const struct bh_pack *pack, const struct bh_shard_key *key,
                     const struct bh_index_shard *entry, uint8_t *block)
{
    uint32_t units = le32toh(entry->shape.shard_units);
    uint64_t offset = le64toh(entry->offset);
    ssize_t got = TEMP_FAILURE_RETRY(pread(pack->fd, block, bh_record_bytes(units), offset));
    if (got < 0 && errno == ENOMEM)
        return -ENOMEM;
    if (got < 0)
        pack->target->io_errors++;
    if (got != (ssize_t)bh_record_bytes(units))
        return 1;

    struct bh_record record;
    int bad = bh_record_parse(block, pack->id, offset, &record) < 0;
    for (uint32_t unit = 0; unit < units; unit++)
        bad += le32toh(entry->checksums[unit]) !=
               bh_unit_checksum(key->chunk, key->shard, unit, block + bh_record_bytes(unit));
    return bad;
}

/* With the lock. The record that was read may have been deleted or replaced meanwhile. */
static int mark(struct bh_target *target, const struct bh_shard_key *key,
                const struct bh_index_shard *checked, uint32_t bad_units)
{
    struct bh_index_shard entry;
    int rc = bh_index_find(target->index, key, &entry);
    if (rc < 0 || entry.pack != checked->pack || entry.offset != checked->offset)
        return bh_target_index_result(target, rc);
    entry.bad_units = htole32(bad_units);
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    bh_index_put_shard(batch, key, &entry);
    rc = bh_target_index_result(target, bh_index_commit(target->index, batch));
    return rc < 0 ? rc : -EBADMSG;
}

int bh_target_verify(struct bh_target *target, const struct bh_shard_key *key, uint8_t *block)
{
    if (target->failed)
        return -EIO;
    struct bh_index_shard entry;
    int rc = bh_target_index_result(target, bh_index_find(target->index, key, &entry));
    if (rc < 0)
        return rc;

    g_mutex_lock(&target->lock);
    struct bh_pack *pack = bh_pack_find(target, le64toh(entry.pack));
    rc = pack ? bh_pack_use(pack) : -ENOENT;
    g_mutex_unlock(&target->lock);
    if (rc == -EMFILE || rc == -ENFILE || rc == -ENOMEM)
        return rc;
    int bad = rc == 0 ? count_bad(pack, key, &entry, block) : 1;

    g_mutex_lock(&target->lock);
    if (rc == 0) {
        /* A pack that someone removed can be read through its descriptor only until a restart. */
        char name[BH_PACK_NAME_BYTES];
        bh_pack_name(pack->family, pack->id, name);
        if (bad == 0 && faccessat(target->packs_fd, name, F_OK, 0) < 0 && errno == ENOENT) {
            bad = 1;
            g_hash_table_remove(target->tails, pack);
        }
        bh_pack_release(pack);
    }
    rc = bad > 0 ? mark(target, key, &entry, bad) : bad;
    g_mutex_unlock(&target->lock);
    return rc;
}
