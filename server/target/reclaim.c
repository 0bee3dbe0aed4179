/*
 * Deleting. One commit swaps a shard's entry for a note of the hole; the index is saved; then the
 * hole is punched and synced, and the note removed. So a crash leaves no entry without its bytes,
 * and no bytes without an entry or a note.
 */
#include "server/target/internal.h"

#include "common/log.h"
#include "common/order.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

struct hole {
    uint64_t pack;
    uint64_t offset;
    uint64_t length_bytes;
};

int bh_reclaim_pack(struct bh_target *target, uint64_t id)
{
    char name[BH_PACK_NAME_BYTES];
    g_mutex_lock(&target->lock);
    struct bh_pack *pack = bh_pack_find(target, id);
    bool empty = pack && pack->live_bytes == 0 && pack->writers == 0;
    if (empty) {
        bh_pack_name(pack->family, id, name);
        bh_pack_forget(pack);
    }
    g_mutex_unlock(&target->lock);
    if (!empty)
        return pack == NULL;

    /* The file goes first: one that the index does not know would be scanned from its start. */
    if ((unlinkat(target->packs_fd, name, 0) < 0 && errno != ENOENT) || fsync(target->packs_fd) < 0)
        return bh_target_fail(target, "remove a pack", -errno);
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    bh_index_remove(batch, bh_index_key(BH_INDEX_PACK, id, 0));
    int rc = bh_target_index_result(target, bh_index_commit(target->index, batch));
    return rc < 0 ? rc : 1;
}

static int punch_runs(int fd, const struct hole *holes, size_t count)
{
    for (size_t i = 0; i < count;) {
        uint64_t start = holes[i].offset;
        uint64_t end = start;
        for (; i < count && holes[i].offset == end; i++)
            end += holes[i].length_bytes;
        int rc = bh_pack_punch(fd, start, end - start);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* With a descriptor of its own, so that this sync cannot swallow an error meant for a write. */
static int punch_pack(struct bh_target *target, const struct hole *holes, size_t count)
{
    char name[BH_PACK_NAME_BYTES];
    g_mutex_lock(&target->lock);
    bh_pack_name(bh_pack_find(target, holes->pack)->family, holes->pack, name);
    g_mutex_unlock(&target->lock);

    int fd = openat(target->packs_fd, name, O_WRONLY | O_CLOEXEC);
    int rc = fd < 0 ? -errno : punch_runs(fd, holes, count);
    if (rc < 0)
        bh_log_warning("cannot punch holes in a pack of %s: %s; the next start tries again",
                       target->path, g_strerror(-rc));
    else if (fsync(fd) < 0)
        rc = bh_target_fail(target, "sync a pack", -errno);
    if (fd >= 0)
        close(fd);
    return rc;
}

/* The holes are all in one pack, in order. */
static int clear_pack(struct bh_target *target, const struct hole *holes, size_t count)
{
    int rc = bh_reclaim_pack(target, holes->pack);
    if (rc == 0)
        rc = punch_pack(target, holes, count);
    if (rc < 0)
        return rc;
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    for (size_t i = 0; i < count; i++)
        bh_index_remove(batch, bh_index_key(BH_INDEX_HOLE, holes[i].pack, holes[i].offset));
    return bh_target_index_result(target, bh_index_commit(target->index, batch));
}

static gint compare_holes(gconstpointer first, gconstpointer second)
{
    const struct hole *a = first;
    const struct hole *b = second;
    if (a->pack != b->pack)
        return a->pack < b->pack ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static int clear_holes(struct bh_target *target, GArray *holes)
{
    g_array_sort(holes, compare_holes);
    const struct hole *all = (const struct hole *)(void *)holes->data;
    int result = 0;
    for (size_t first = 0, end = 0; first < holes->len; first = end) {
        while (end < holes->len && all[end].pack == all[first].pack)
            end++;
        int rc = clear_pack(target, all + first, end - first);
        result = result < 0 ? result : rc;
    }
    return result;
}

static int take_note(void *holes, const struct bh_index_key *key, const void *value, size_t length)
{
    __le64 stored;
    if (length != sizeof stored)
        return -EUCLEAN;
    memcpy(&stored, value, sizeof stored);
    struct hole hole = {be64toh(key->major), be64toh(key->minor), le64toh(stored)};
    if (hole.length_bytes == 0 || hole.length_bytes > bh_record_bytes(BH_SHARD_MAX_UNITS))
        return -EUCLEAN;
    g_array_append_val(holes, hole);
    return 0;
}

int bh_reclaim_resume(struct bh_target *target)
{
    g_autoptr(GArray) holes = g_array_new(false, false, sizeof(struct hole));
    int rc = bh_index_walk_kind(target->index, BH_INDEX_HOLE, take_note, holes);
    if (rc < 0 || holes->len == 0)
        return rc;
    target->deletions++;
    rc = bh_index_flush(target->index);
    if (rc < 0 && rc != -ENOSPC)
        return rc;
    clear_holes(target, holes); /* a hole that stays costs only space */
    return 0;
}

static int take_shard(void *shards, const struct bh_index_key *key, const void *value,
                      size_t length)
{
    (void)value;
    (void)length;
    struct bh_shard_key shard = {be64toh(key->major), be64toh(key->minor), key->shard};
    g_array_append_val(shards, shard);
    return 0;
}

/* Why the shards of a live chunk may go. */
struct warrant {
    uint64_t target;
    struct bh_group_key group;
    const struct bh_group_view *view;
};

static bool covers(struct bh_target *target, const struct warrant *warrant,
                   const struct bh_shard_key *key, const struct bh_index_shard *entry)
{
    struct bh_fences fences = bh_fences_find(target, warrant->group);
    return key->family >> 32 == warrant->group.storageset &&
           le32toh(entry->shape.group) == warrant->group.id &&
           bh_rules_may_drop(&fences.live, &fences.stored, warrant->view, warrant->target,
                             entry->shape.slots[key->shard], le64toh(entry->map_epoch));
}

/* With the lock, since a write may move a damaged shard at any other time. */
static int unindex(struct bh_target *target, const struct bh_shard_key *key,
                   const struct warrant *warrant, GArray *holes)
{
    struct bh_index_shard entry;
    int rc = bh_index_find(target->index, key, &entry);
    if (rc < 0 || (warrant && !covers(target, warrant, key, &entry)))
        return rc == -ENOENT ? 0 : rc;
    struct hole hole = {le64toh(entry.pack), le64toh(entry.offset),
                        bh_record_bytes(le32toh(entry.shape.shard_units))};
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    __le64 length = htole64(hole.length_bytes);
    bh_index_remove_shard(batch, key, &entry);
    bh_index_put(batch, bh_index_key(BH_INDEX_HOLE, hole.pack, hole.offset), &length,
                 sizeof length);

    struct bh_pack *pack = bh_pack_find(target, hole.pack);
    g_array_append_val(holes, hole);
    return pack ? bh_pack_commit(pack, batch, pack->indexed_bytes,
                                 pack->live_bytes - MIN(pack->live_bytes, hole.length_bytes))
                : bh_index_commit(target->index, batch);
}

static int find_shards(struct bh_target *target, uint64_t family, const uint64_t *chunks,
                       size_t count, GArray *shards)
{
    g_autofree uint64_t *sorted = g_memdup2(chunks, count * sizeof *chunks);
    qsort(sorted, count, sizeof *sorted, bh_compare_u64);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (i > 0 && sorted[i] == sorted[i - 1])
            continue;
        struct bh_index_key first = bh_index_key(BH_INDEX_SHARD, family, sorted[i]);
        struct bh_index_key last = first;
        last.shard = UINT8_MAX;
        rc = bh_index_walk(target->index, first, last, take_shard, shards);
    }
    return bh_target_index_result(target, rc);
}

/* Returns how many went. Those of dead chunks need no warrant. */
static int remove_shards(struct bh_target *target, const struct bh_shard_key *shards, size_t count,
                         const struct warrant *warrant)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&target->reclaiming);
    g_autoptr(GArray) holes = g_array_new(false, false, sizeof(struct hole));
    int rc = 0;
    for (size_t i = 0; (rc == 0 || rc == -ENOSPC) && i < count; i++) {
        g_mutex_lock(&target->lock);
        int result = unindex(target, &shards[i], warrant, holes);
        g_mutex_unlock(&target->lock);
        rc = result < 0 ? result : rc;
    }
    target->deletions++;
    if (rc == 0)
        rc = bh_index_flush(target->index);

    /*
     * If another program has eaten the reserve, punching is the only way to make room for the
     * index. Entries that outlive their bytes fail their checksums, and a sweep removes them.
     */
    rc = bh_target_index_result(target, rc);
    if (rc < 0 && rc != -ENOSPC)
        return rc;
    int cleared = clear_holes(target, holes);
    rc = rc < 0 ? rc : cleared;
    return rc < 0 ? rc : (int)holes->len;
}

int bh_target_delete(struct bh_target *target, uint64_t family, const uint64_t *chunks,
                     size_t count)
{
    if (target->failed)
        return -EIO;
    g_autoptr(GArray) shards = g_array_new(false, false, sizeof(struct bh_shard_key));
    int rc = count ? find_shards(target, family, chunks, count, shards) : 0;
    if (rc == 0 && shards->len > 0)
        rc = remove_shards(target, (const void *)shards->data, shards->len, NULL);
    return MIN(rc, 0);
}

int bh_target_drop(struct bh_target *target, uint64_t target_id, struct bh_group_key group,
                   const struct bh_group_view *view, const struct bh_shard_key *shards,
                   size_t count)
{
    if (target->failed)
        return -EIO;
    bh_fences_raise(target, group, (struct bh_fence){view->fence_epoch, view->map_epoch});
    int rc = bh_target_store_fences(target);
    return rc < 0 ? rc
                  : remove_shards(target, shards, count, &(struct warrant){target_id, group, view});
}

struct page {
    uint64_t family;
    uint64_t *chunks;
    size_t capacity;
    size_t count;
    struct bh_chunk_cursor next;
};

static int take_chunk(void *context, const struct bh_index_key *key, const void *value,
                      size_t length)
{
    (void)value;
    (void)length;
    struct page *page = context;
    uint64_t family = be64toh(key->major);
    uint64_t chunk = be64toh(key->minor);
    if (page->count > 0 && family == page->family && chunk == page->chunks[page->count - 1])
        return 0;
    if (page->count == page->capacity || (page->count > 0 && family != page->family)) {
        page->next = (struct bh_chunk_cursor){family, chunk, false};
        return 1;
    }
    page->family = family;
    page->chunks[page->count++] = chunk;
    return 0;
}

int bh_target_list(struct bh_target *target, struct bh_chunk_cursor *cursor, uint64_t *family,
                   uint64_t *chunks, size_t capacity)
{
    if (!target->index)
        return -EIO;
    if (cursor->finished)
        return 0;
    struct page page = {.chunks = chunks, .capacity = capacity, .next.finished = true};
    struct bh_index_key last = {BH_INDEX_SHARD, 0, UINT64_MAX, UINT64_MAX, UINT8_MAX};
    int rc =
        bh_index_walk(target->index, bh_index_key(BH_INDEX_SHARD, cursor->family, cursor->chunk),
                      last, take_chunk, &page);
    if (rc < 0)
        return bh_target_index_result(target, rc);
    *cursor = page.next;
    *family = page.family;
    return (int)page.count;
}
