/*
 * Finding the records of a pack. Unsynced writes land in any order and in part, so a bad block
 * ends nothing: the scan looks at every block that is not inside a record.
 *
 * A torn record cannot be told from an acknowledged one that has rotted, whose other units may be
 * needed. So both are indexed: clients reject the bad units, and a sweep takes what nothing names.
 */
#include "server/target/internal.h"

#include "common/log.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define WINDOW_BYTES (4 * BH_MIB)

struct scan {
    struct bh_pack *pack;
    uint64_t file_bytes;
    uint8_t *window;
    uint64_t window_start;
    uint64_t window_end;
    uint64_t content_end;                          /* only zeros follow */
    bool unreadable[WINDOW_BYTES / BH_UNIT_BYTES]; /* by block of the window */
    struct bh_scan_damage *damage;
};

char *bh_pack_damaged_path(const struct bh_pack *pack)
{
    char name[BH_PACK_NAME_BYTES];
    bh_pack_name(pack->family, pack->id, name);
    return g_strconcat(pack->target->path, "/packs/", name, ".damaged", NULL);
}

int bh_pack_mark_damaged(const struct bh_pack *pack)
{
    char name[BH_PACK_NAME_BYTES];
    bh_pack_name(pack->family, pack->id, name);
    g_autofree char *path = bh_pack_damaged_path(pack);
    if (linkat(pack->target->packs_fd, name, AT_FDCWD, path, 0) < 0 && errno != EEXIST)
        return -errno;
    return fsync(pack->target->packs_fd) < 0 ? -errno : 0;
}

/* -EIO if the fault may lie with only some of the blocks. */
static int read_blocks(struct scan *scan, size_t start, size_t length_bytes)
{
    ssize_t got = TEMP_FAILURE_RETRY(
        pread(scan->pack->fd, scan->window + start, length_bytes, scan->window_start + start));
    if (got == (ssize_t)length_bytes)
        return 0;
    /* Direct I/O passes on the block layer's codes for a medium error and a failed guard tag. */
    return got >= 0 || errno == ENODATA || errno == EILSEQ ? -EIO : -errno;
}

static int read_each_block(struct scan *scan, size_t length_bytes)
{
    for (size_t start = 0; start < length_bytes; start += BH_UNIT_BYTES) {
        int rc = read_blocks(scan, start, BH_UNIT_BYTES);
        if (rc < 0 && rc != -EIO)
            return rc;
        scan->unreadable[start / BH_UNIT_BYTES] = rc < 0;
        scan->damage->failed_reads += rc < 0;
    }
    return scan->damage->failed_reads ? bh_pack_mark_damaged(scan->pack) : 0;
}

static bool is_unreadable(const struct scan *scan, uint64_t offset)
{
    return scan->unreadable[(offset - scan->window_start) / BH_UNIT_BYTES];
}

static int fill_window(struct scan *scan, uint64_t offset)
{
    size_t wanted = MIN(WINDOW_BYTES, scan->file_bytes - offset);
    scan->window_start = offset;
    scan->window_end = offset + wanted;
    memset(scan->unreadable, 0, sizeof scan->unreadable);
    int rc = read_blocks(scan, 0, wanted);
    if (rc == -EIO)
        rc = read_each_block(scan, wanted);
    if (rc < 0)
        return rc;

    /* A killed server's writes may be readable without being durable, and may be landing still. */
    return fdatasync(scan->pack->fd) < 0 ? -errno : 0;
}

static uint32_t count_bad_units(const struct scan *scan, const struct bh_record *record,
                                const uint8_t *block, uint64_t offset)
{
    uint32_t count = 0;
    for (uint32_t unit = 0; unit < le32toh(record->shape.shard_units); unit++)
        count += is_unreadable(scan, offset + bh_record_bytes(unit)) ||
                 !bh_record_unit_intact(record, block, unit);
    return count;
}

static int adopt(struct scan *scan, const struct bh_record *record, const uint8_t *block,
                 uint64_t offset)
{
    struct bh_pack *pack = scan->pack;
    struct bh_index_shard entry;
    struct bh_index_shard known;
    bh_entry_make(&entry, record, block);
    entry.pack = htole64(pack->id);
    entry.offset = htole64(offset);
    entry.bad_units = htole32(count_bad_units(scan, record, block, offset));
    int rc = bh_index_find(pack->target->index, &record->key, &known);
    if (rc == -ENOENT || (rc == 0 && le32toh(entry.bad_units) < le32toh(known.bad_units))) {
        scan->damage->shards += entry.bad_units != 0;
        return bh_pack_index(pack, &record->key, &entry, rc == 0 ? &known : NULL);
    }
    if (rc < 0 || (known.pack == entry.pack && known.offset == entry.offset))
        return rc;

    if (bh_entry_same_contents(&entry, &known))
        return bh_pack_punch(pack->fd, offset, bh_record_bytes(le32toh(entry.shape.shard_units)));
    bh_log_warning("%s holds two versions of shard %u of chunk %" PRIu64 "; keeping the first",
                   pack->target->path, record->key.shard, record->key.chunk);
    scan->damage->doubtful_blocks++;
    return 0;
}

/* Deals with what starts at `*offset`, which is in the window, and moves past it. */
static int step(struct scan *scan, uint64_t *offset)
{
    uint64_t start = *offset;
    const uint8_t *block = scan->window + (start - scan->window_start);
    struct bh_record record;
    bool unreadable = is_unreadable(scan, start);
    int rc = unreadable ? -EIO : bh_record_parse(block, scan->pack->id, start, &record);
    if (rc == -EPROTONOSUPPORT)
        return rc;
    if (rc < 0 || record.key.family != scan->pack->family) {
        *offset += BH_RECORD_BLOCK_BYTES;
        if (unreadable || block[0] != 0 ||
            memcmp(block, block + 1, BH_RECORD_BLOCK_BYTES - 1) != 0) {
            scan->damage->doubtful_blocks++;

            scan->content_end = *offset;
        }
        return 0;
    }

    uint64_t end = start + bh_record_bytes(le32toh(record.shape.shard_units));
    if (end > scan->window_end && end <= scan->file_bytes)
        return fill_window(scan, start);
    *offset = scan->content_end = MIN(end, scan->file_bytes);
    if (end <= scan->file_bytes)
        return adopt(scan, &record, block, start);
    scan->damage->doubtful_blocks += (*offset - start) / BH_UNIT_BYTES;
    return 0;
}

static int scan_records(struct scan *scan)
{
    int rc = 0;
    uint64_t offset = scan->pack->indexed_bytes;
    while (rc == 0 && offset < scan->file_bytes) {
        if (offset < scan->window_end) {
            rc = step(scan, &offset);
            continue;
        }
        off_t data = lseek(scan->pack->fd, offset, SEEK_DATA);
        if (data < 0)
            return errno == ENXIO ? 0 : -errno;
        offset = data - data % BH_UNIT_BYTES;
        if (offset < scan->file_bytes)
            rc = fill_window(scan, offset);
    }
    return rc;
}

int bh_pack_scan(struct bh_pack *pack, struct bh_scan_damage *damage)
{
    int rc = bh_pack_use(pack);
    if (rc < 0)
        return rc;
    struct scan scan = {.pack = pack, .content_end = pack->indexed_bytes, .damage = damage};
    struct stat status;
    if (fstat(pack->fd, &status) == 0) {
        scan.file_bytes = status.st_size - status.st_size % BH_UNIT_BYTES;
        scan.window = g_aligned_alloc(1, WINDOW_BYTES, BH_UNIT_BYTES);
        rc = scan_records(&scan);
        g_aligned_free(scan.window);
    } else {
        rc = -errno;
    }

    /* Nothing is appended to this pack again, so the room made ahead of it can go. */
    if (rc == 0 && (ftruncate(pack->fd, scan.content_end) < 0 || fsync(pack->fd) < 0))
        rc = -errno;
    if (rc == 0)
        rc = bh_pack_commit(pack, rocksdb_writebatch_create(), scan.content_end, pack->live_bytes);
    bh_pack_release(pack);
    return rc;
}
