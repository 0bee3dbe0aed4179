/* A target's table of packs, and their descriptors. */
#include "server/target/internal.h"

#include "common/clock.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <unistd.h>

#define IDLE_DESCRIPTORS_MAX 128
#define ID_DIGITS 16

static guint tail_hash(gconstpointer item)
{
    const struct bh_pack *pack = item;
    return (guint)(pack->family ^ pack->family >> 32) * 31 + pack->writer;
}

static gboolean tail_equal(gconstpointer first, gconstpointer second)
{
    const struct bh_pack *a = first;
    const struct bh_pack *b = second;
    return a->family == b->family && a->writer == b->writer;
}

static void free_pack(gpointer item)
{
    struct bh_pack *pack = item;
    bh_assert(pack->users == 0);
    if (pack->idle_link.data)
        g_queue_unlink(&pack->target->idle, &pack->idle_link);
    if (pack->fd >= 0)
        close(pack->fd);
    g_free(pack);
}

void bh_packs_init(struct bh_target *target)
{
    target->packs = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_pack);
    target->tails = g_hash_table_new(tail_hash, tail_equal);
    target->used_bytes = 0;
}

void bh_packs_clear(struct bh_target *target)
{
    g_clear_pointer(&target->tails, g_hash_table_unref);
    g_clear_pointer(&target->packs, g_hash_table_unref);
}

void bh_pack_name(uint64_t family, uint64_t id, char name[BH_PACK_NAME_BYTES])
{
    g_snprintf(name, BH_PACK_NAME_BYTES, "%016" PRIx64 "-%016" PRIx64 ".pack", family, id);
}

bool bh_pack_parse_name(const char *name, uint64_t *family, uint64_t *id)
{
    if (strlen(name) <= ID_DIGITS)
        return false;
    *family = g_ascii_strtoull(name, NULL, 16);
    *id = g_ascii_strtoull(name + ID_DIGITS + 1, NULL, 16);
    char expected[BH_PACK_NAME_BYTES];
    bh_pack_name(*family, *id, expected);
    return strcmp(name, expected) == 0;
}

struct bh_pack *bh_pack_add(struct bh_target *target, uint64_t family, uint64_t id)
{
    struct bh_pack *pack = g_new(struct bh_pack, 1);
    *pack = (struct bh_pack){.target = target, .id = id, .family = family, .fd = -1};
    bh_assert(g_hash_table_insert(target->packs, &pack->id, pack));
    return pack;
}

struct bh_pack *bh_pack_find(struct bh_target *target, uint64_t id)
{
    return g_hash_table_lookup(target->packs, &id);
}

static int use(struct bh_pack *pack, int flags)
{
    if (pack->fd < 0) {
        char name[BH_PACK_NAME_BYTES];
        bh_pack_name(pack->family, pack->id, name);
        pack->fd =
            openat(pack->target->packs_fd, name, O_RDWR | O_DIRECT | O_CLOEXEC | flags, 0600);
        if (pack->fd < 0)
            return -errno;
    }
    if (g_steal_pointer(&pack->idle_link.data))
        g_queue_unlink(&pack->target->idle, &pack->idle_link);
    pack->users++;
    return 0;
}

int bh_pack_use(struct bh_pack *pack)
{
    return use(pack, 0);
}

int bh_pack_use_tail(struct bh_target *target, struct bh_ring *ring, uint64_t family,
                     struct bh_pack **pack)
{
    *pack =
        g_hash_table_lookup(target->tails, &(struct bh_pack){.family = family, .writer = ring->id});
    if (*pack && (*pack)->tail.end_bytes < target->pack_bytes)
        return use(*pack, 0);

    uint64_t id;
    do
        randombytes_buf(&id, sizeof id);
    while (bh_pack_find(target, id));
    *pack = bh_pack_add(target, family, id);
    (*pack)->writer = ring->id;
    int rc = use(*pack, O_CREAT | O_EXCL);
    if (rc < 0)
        bh_pack_forget(g_steal_pointer(pack));
    else
        g_hash_table_add(target->tails, *pack);
    return rc;
}

void bh_pack_release(struct bh_pack *pack)
{
    bh_assert(pack->users > 0);
    if (--pack->users > 0)
        return;
    if (pack->removed) {
        free_pack(pack);
        return;
    }

    GQueue *idle = &pack->target->idle;
    pack->idle_link.data = pack;
    g_queue_push_tail_link(idle, &pack->idle_link);
    if (idle->length > IDLE_DESCRIPTORS_MAX) {
        struct bh_pack *oldest = g_queue_pop_head_link(idle)->data;
        oldest->idle_link.data = NULL;
        close(oldest->fd);
        oldest->fd = -1;
    }
}

void bh_pack_forget(struct bh_pack *pack)
{
    struct bh_target *target = pack->target;
    if (g_hash_table_lookup(target->tails, pack) == pack)
        g_hash_table_remove(target->tails, pack);
    g_hash_table_steal(target->packs, &pack->id);
    pack->removed = true;
    if (pack->users == 0)
        free_pack(pack);
}

static void put_pack(rocksdb_writebatch_t *batch, uint64_t id, uint64_t indexed_bytes,
                     uint64_t live_bytes)
{
    struct bh_index_pack stored = {htole64(indexed_bytes), htole64(live_bytes)};
    bh_index_put(batch, bh_index_key(BH_INDEX_PACK, id, 0), &stored, sizeof stored);
}

int bh_pack_commit(struct bh_pack *pack, rocksdb_writebatch_t *batch, uint64_t indexed_bytes,
                   uint64_t live_bytes)
{
    struct bh_target *target = pack->target;
    put_pack(batch, pack->id, indexed_bytes, live_bytes);
    int rc = bh_index_commit(target->index, batch);
    if (rc < 0)
        return rc;

    if (target->unsaved_bytes == 0)
        target->unsaved_since_ms = bh_now_ms();
    target->unsaved_bytes += indexed_bytes - pack->indexed_bytes;
    target->used_bytes += live_bytes - pack->live_bytes;
    pack->indexed_bytes = indexed_bytes;
    pack->live_bytes = live_bytes;
    return 0;
}

static int put_record(struct bh_pack *pack, const struct bh_shard_key *key,
                      const struct bh_index_shard *entry, const struct bh_index_shard *replaced)
{
    struct bh_target *target = pack->target;
    uint64_t length_bytes = bh_record_bytes(le32toh(entry->shape.shard_units));
    uint64_t end_bytes = le64toh(entry->offset) + length_bytes;
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    if (replaced)
        bh_index_remove_shard(batch, key, replaced);
    bh_index_put_shard(batch, key, entry);
    struct bh_pack *old = replaced ? bh_pack_find(target, le64toh(replaced->pack)) : NULL;
    if (!old)
        return bh_pack_commit(pack, batch, end_bytes, pack->live_bytes + length_bytes);
    /* A record that reads better than it did is not its own replacement, to be punched. */
    if (old == pack && replaced->offset == entry->offset)
        return bh_pack_commit(pack, batch, end_bytes, pack->live_bytes);

    uint64_t hole_bytes = bh_record_bytes(le32toh(replaced->shape.shard_units));
    uint64_t freed_bytes = MIN(old->live_bytes, hole_bytes);
    __le64 stored = htole64(hole_bytes);
    bh_index_put(batch, bh_index_key(BH_INDEX_HOLE, old->id, le64toh(replaced->offset)), &stored,
                 sizeof stored);
    target->holes_owed = true;
    if (old == pack)
        return bh_pack_commit(pack, batch, end_bytes,
                              pack->live_bytes - freed_bytes + length_bytes);

    put_pack(batch, old->id, old->indexed_bytes, old->live_bytes - freed_bytes);
    int rc = bh_pack_commit(pack, batch, end_bytes, pack->live_bytes + length_bytes);
    if (rc == 0) {
        old->live_bytes -= freed_bytes;
        target->used_bytes -= freed_bytes;
    }
    return rc;
}

int bh_pack_index(struct bh_pack *pack, const struct bh_shard_key *key,
                  const struct bh_index_shard *entry, const struct bh_index_shard *replaced)
{
    int rc = put_record(pack, key, entry, replaced);
    if (replaced)
        pack->target->deletions++;
    return rc;
}

int bh_pack_punch(int fd, uint64_t offset, uint64_t length_bytes)
{
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    return TEMP_FAILURE_RETRY(fallocate(fd, mode, offset, length_bytes)) < 0 ? -errno : 0;
}
