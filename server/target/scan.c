/*
 * Finding the records of a pack. Unsynced writes land in any order and in part, so a bad block
 * ends nothing: the scan looks at every block that is not inside a record.
 */
#include "server/target/internal.h"

#include "common/log.h"

#include <endian.h>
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
    uint64_t content_end; /* only zeros follow */
    int doubtful_blocks;
};

static int fill_window(struct scan *scan, uint64_t offset)
{
    int fd = scan->pack->fd;
    size_t wanted = MIN(WINDOW_BYTES, scan->file_bytes - offset);
    ssize_t got = TEMP_FAILURE_RETRY(pread(fd, scan->window, wanted, offset));
    if (got != (ssize_t)wanted)
        return got < 0 ? -errno : -EIO;
    scan->window_start = offset;
    scan->window_end = offset + wanted;

    /* A killed server's writes may be readable without being durable, and may be landing still. */
    return fdatasync(fd) < 0 ? -errno : 0;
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
    int rc = bh_index_find(pack->target->index, &record->key, &known);
    if (rc == -ENOENT)
        return bh_pack_index(pack, &record->key, &entry);
    if (rc < 0 || (known.pack == entry.pack && known.offset == entry.offset))
        return rc;

    if (bh_entry_same_contents(&entry, &known))
        return bh_pack_punch(pack->fd, offset, bh_record_bytes(le32toh(entry.shape.shard_units)));
    bh_log_warning("%s holds two versions of shard %u of chunk %" PRIu64 "; keeping the first",
                   pack->target->path, record->key.shard, record->key.chunk);
    scan->doubtful_blocks++;
    return 0;
}

/* Deals with what starts at `*offset`, which is in the window, and moves past it. */
static int step(struct scan *scan, uint64_t *offset)
{
    uint64_t start = *offset;
    const uint8_t *block = scan->window + (start - scan->window_start);
    struct bh_record record;
    int rc = bh_record_parse(block, scan->pack->id, start, &record);
    if (rc == -EPROTONOSUPPORT)
        return rc;
    if (rc < 0 || record.key.family != scan->pack->family) {
        *offset += BH_RECORD_BLOCK_BYTES;
        if (block[0] != 0 || memcmp(block, block + 1, BH_RECORD_BLOCK_BYTES - 1) != 0) {
            scan->doubtful_blocks++;
            scan->content_end = *offset;
        }
        return 0;
    }

    uint64_t end = start + bh_record_bytes(le32toh(record.shape.shard_units));
    if (end > scan->window_end && end <= scan->file_bytes)
        return fill_window(scan, start);
    *offset = scan->content_end = MIN(end, scan->file_bytes);
    if (end <= scan->file_bytes && bh_record_intact(&record, block))
        return adopt(scan, &record, block, start);
    scan->doubtful_blocks += (*offset - start) / BH_UNIT_BYTES;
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

int bh_pack_scan(struct bh_pack *pack)
{
    int rc = bh_pack_use(pack);
    if (rc < 0)
        return rc;
    struct scan scan = {.pack = pack, .content_end = pack->indexed_bytes};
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
    return rc < 0 ? rc : scan.doubtful_blocks;
}
