/* Opening a target's index, and making it agree with the packs. No other thread runs yet. */
#include "server/target/internal.h"

#include "common/log.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

static int list_packs(struct bh_target *target)
{
    g_autofree char *path = g_build_filename(target->path, "packs", NULL);
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    if (!listing)
        return -EIO;
    for (;;) {
        errno = 0;
        const char *name = g_dir_read_name(listing);
        if (!name)
            return -errno;
        uint64_t family;
        uint64_t id;
        if (!bh_pack_parse_name(name, &family, &id))
            continue;
        if (bh_pack_find(target, id))
            return -EEXIST;
        bh_pack_add(target, family, id);
    }
}

static int64_t file_bytes(const struct bh_pack *pack)
{
    char name[BH_PACK_NAME_BYTES];
    bh_pack_name(pack->family, pack->id, name);
    struct stat status;
    return fstatat(pack->target->packs_fd, name, &status, 0) < 0 ? -errno : status.st_size;
}

static int take_pack(void *context, const struct bh_index_key *key, const void *value,
                     size_t length)
{
    struct bh_target *target = context;
    struct bh_index_pack stored;
    if (length != sizeof stored)
        return -EUCLEAN;
    memcpy(&stored, value, sizeof stored);

    struct bh_pack *pack = bh_pack_find(target, be64toh(key->major));
    if (!pack && stored.live_bytes == 0) {
        rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
        bh_index_remove(batch, *key);
        return bh_index_commit(target->index, batch);
    }
    int64_t size = pack ? file_bytes(pack) : 0;
    if (size < 0)
        return (int)size;
    if (!pack || (uint64_t)size < le64toh(stored.indexed_bytes)) {
        bh_log_warning("a pack of %s is missing or cut short", target->path);
        return -EUCLEAN;
    }
    pack->indexed_bytes = le64toh(stored.indexed_bytes);
    pack->live_bytes = le64toh(stored.live_bytes);
    target->used_bytes += pack->live_bytes;
    return pack->indexed_bytes % BH_UNIT_BYTES || pack->live_bytes > pack->indexed_bytes ? -EUCLEAN
                                                                                         : 0;
}

static int recover_pack(struct bh_pack *pack, bool rebuilding)
{
    struct bh_target *target = pack->target;
    int64_t size = file_bytes(pack);
    if (size < 0)
        return (int)size;
    /* What could not be read last time may be readable now. */
    g_autofree char *mark = bh_pack_damaged_path(pack);
    bool marked = access(mark, F_OK) == 0;
    if (marked)
        pack->indexed_bytes = 0;
    struct bh_scan_damage damage = {0};
    int rc = (uint64_t)size > pack->indexed_bytes ? bh_pack_scan(pack, &damage) : 0;
    if (rc < 0)
        return rc;
    if (damage.shards > 0 || damage.doubtful_blocks > 0)
        bh_log_warning("a pack of %s is damaged, or has unfinished writes: kept %" PRIu64
                       " shards with bad units, and skipped %" PRIu64 " blocks",
                       target->path, damage.shards, damage.doubtful_blocks);

    /* Its bytes may be those of acknowledged writes, though nothing in it can be served. */
    bool useless = rebuilding && damage.doubtful_blocks > 0 && pack->live_bytes == 0;
    if (useless || damage.failed_reads > 0) {
        bh_log_warning("%s is kept, since it may hold records that could not be used: check the "
                       "drive, and delete the file only once every volume reads back",
                       mark);
        return bh_pack_mark_damaged(pack);
    }
    rc = marked ? bh_index_flush(target->index) : 0;
    return rc == 0 && marked && unlink(mark) < 0 ? -errno : rc;
}

static int recover_packs(struct bh_target *target, bool rebuilding)
{
    int rc = 0;
    g_autoptr(GList) packs = g_hash_table_get_values(target->packs);
    if (rebuilding && packs)
        bh_log_info("building the index of %s from its %u packs", target->path,
                    g_hash_table_size(target->packs));
    for (GList *link = packs; link && rc >= 0; link = link->next)
        rc = recover_pack(link->data, rebuilding);
    if (rc < 0)
        return rc;

    /* After the scans: a pack that the index calls empty may have had records in its tail. */
    rc = bh_reclaim_resume(target);
    g_autoptr(GList) left = g_hash_table_get_values(target->packs);
    for (GList *link = left; link && rc >= 0; link = link->next)
        rc = bh_reclaim_pack(target, ((struct bh_pack *)link->data)->id);
    return MIN(rc, 0);
}

static int reconcile(struct bh_target *target, bool rebuilding)
{
    /* A killed server may have made a pack and not synced its name. */
    if (fsync(target->packs_fd) < 0)
        return -errno;
    int rc = list_packs(target);
    if (rc == 0)
        rc = bh_index_walk_kind(target->index, BH_INDEX_PACK, take_pack, target);
    if (rc == 0)
        rc = recover_packs(target, rebuilding);
    if (rc == 0)
        rc = bh_index_flush(target->index);
    target->unsaved_bytes = 0;
    return rc;
}

static int attempt(struct bh_target *target, const char *index_path, rocksdb_cache_t *cache,
                   struct bh_error *error)
{
    bool fresh = false;
    int rc = bh_index_open(index_path, cache, &target->index, &fresh, error);
    if (rc < 0)
        return rc;
    rc = reconcile(target, fresh);
    if (rc == 0)
        return 0;

    bh_index_close(g_steal_pointer(&target->index));
    bh_packs_clear(target);
    bh_packs_init(target);
    if (rc == -EPROTONOSUPPORT)
        return bh_fail(error, rc,
                       "target %s holds records of a newer format version: upgrade bulkhead-server",
                       target->path);
    return bh_fail(error, rc, "cannot recover target %s: %s; check its drive and free space",
                   target->path, g_strerror(-rc));
}

int bh_target_recover(struct bh_target *target, rocksdb_cache_t *cache, struct bh_error *error)
{
    g_autofree char *index_path = g_build_filename(target->path, "index", NULL);
    int rc = attempt(target, index_path, cache, error);
    if (rc != -EUCLEAN)
        return rc;
    bh_log_warning("the index of %s is damaged or does not match the packs", target->path);
    bh_index_destroy(index_path);
    return attempt(target, index_path, cache, error);
}
