/*
 * Writing. Each ring appends to packs of its own, so a pack has one sync under way at most, and
 * that sync's result is the whole truth about the writes that it covers.
 */
#include "server/target/internal.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#define GROWTH_MIN_BYTES BH_MIB
#define GROWTH_MAX_BYTES (32 * BH_MIB)
#define SMALL_UNITS 8
#define SMALL_STREAK 8
#define ZEROS_BYTES (512 * BH_KIB)

/* Never written. Not const, which would put it in the executable. */
static _Alignas(BH_UNIT_BYTES) uint8_t zeros[ZEROS_BYTES];

static size_t length_of(const struct bh_shard_write *write)
{
    return bh_record_bytes(le32toh(write->record.shape.shard_units));
}

static bool means_full(int code)
{
    return code == -ENOSPC || code == -EDQUOT || code == -EFBIG;
}

/* So that recovery does not adopt a record that was refused, and a twin does not leak. */
static void discard(struct bh_shard_write *write)
{
    int rc = bh_pack_punch(write->pack->fd, write->offset, length_of(write));
    if (rc < 0 && !means_full(rc))
        bh_target_fail(write->pack->target, "punch a hole in a pack", rc);
}

static void finish(struct bh_shard_write *write)
{
    struct bh_pack *pack = write->pack;
    struct bh_target *target = pack->target;
    struct bh_index_shard entry;
    bh_entry_make(&entry, &write->record, write->block);
    entry.pack = htole64(pack->id);
    entry.offset = htole64(write->offset);

    int rc = target->failed ? -EIO : write->result;
    g_mutex_lock(&target->lock);
    if (rc == 0) {
        rc = bh_claim_fulfil(pack, &write->record.key, &entry);
        if (rc > 0 || rc == -ENOSPC) {
            g_mutex_unlock(&target->lock);
            discard(write);
            g_mutex_lock(&target->lock);
        }
    }
    bh_claim_drop(target, &write->record.key);
    target->writing_bytes -= length_of(write);
    pack->writers--;
    bh_pack_release(pack);
    g_mutex_unlock(&target->lock);
    write->done(write, MIN(rc, 0));
}

static void on_synced(struct bh_completion *completion, int result)
{
    struct bh_pack *pack = BH_OWNER(completion, struct bh_pack, tail.synced);
    struct bh_tail *tail = &pack->tail;
    if (result < 0)
        bh_target_fail(pack->target, "sync a pack", result);
    tail->named = true;

    GQueue covered = G_QUEUE_INIT;
    for (; tail->syncing > 0; tail->syncing--)
        g_queue_push_tail_link(&covered, g_queue_pop_head_link(&tail->writes));
    if (tail->writes.length > 0)
        bh_ring_defer(tail->ring, &tail->consider_sync);

    /* The pack may be freed as soon as its last write is finished. */
    for (GList *link; (link = g_queue_pop_head_link(&covered));)
        finish(link->data);
}

static void sync_pack(struct bh_pack *pack)
{
    struct bh_tail *tail = &pack->tail;
    io_uring_prep_fsync(bh_ring_entry(tail->ring, &tail->synced), pack->fd,
                        tail->named ? IORING_FSYNC_DATASYNC : 0);
}

static void on_directory_synced(struct bh_completion *completion, int result)
{
    struct bh_pack *pack = BH_OWNER(completion, struct bh_pack, tail.directory_synced);
    close(pack->tail.directory_fd);
    if (result < 0)
        bh_target_fail(pack->target, "sync the directory of packs", result);
    sync_pack(pack);
}

/* How many writes from the front are written, along with all that started in the same turn. */
static uint32_t count_ready(const struct bh_tail *tail)
{
    uint32_t ready = 0;
    uint32_t seen = 0;
    for (const GList *link = tail->writes.head; link; link = link->next) {
        const struct bh_shard_write *write = link->data;
        if (!write->written)
            break;
        seen++;
        if (!link->next || ((struct bh_shard_write *)link->next->data)->turn != write->turn)
            ready = seen;
    }
    return ready;
}

static void consider_sync(struct bh_deferred *deferred)
{
    struct bh_pack *pack = BH_OWNER(deferred, struct bh_pack, tail.consider_sync);
    struct bh_tail *tail = &pack->tail;
    if (tail->syncing > 0)
        return;
    tail->syncing = count_ready(tail);
    if (tail->syncing == 0)
        return;
    if (tail->named) {
        sync_pack(pack);
        return;
    }

    /* A descriptor of its own, since the kernel reports an error once to each. */
    tail->directory_fd = openat(pack->target->packs_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int fd = tail->directory_fd >= 0 ? tail->directory_fd : pack->target->packs_fd;
    io_uring_prep_fsync(bh_ring_entry(tail->ring, &tail->directory_synced), fd, 0);
}

static void on_written(struct bh_completion *completion, int result)
{
    struct bh_shard_write *write = BH_OWNER(completion, struct bh_shard_write, completion);
    struct bh_pack *pack = write->pack;
    write->written = true;
    if (result < 0 && !means_full(result)) {
        write->result = bh_target_fail(pack->target, "write to a pack", result);
    } else if (result != (int)length_of(write)) {
        write->result = -ENOSPC;
        discard(write);
    }
    bh_ring_defer(pack->tail.ring, &pack->tail.consider_sync);
}

static void start(struct bh_shard_write *write)
{
    struct bh_ring *ring = write->pack->tail.ring;
    write->turn = ring->turn;
    io_uring_prep_write(bh_ring_entry(ring, &write->completion), write->pack->fd, write->block,
                        length_of(write), write->offset);
}

static void on_zeroed(struct bh_completion *completion, int result)
{
    struct bh_pack *pack = BH_OWNER(completion, struct bh_pack, tail.zeroed);
    if (result < 0 && !means_full(result))
        bh_target_fail(pack->target, "write to a pack", result);
    for (GList *link = g_steal_pointer(&pack->tail.first_held); link; link = link->next)
        start(link->data);
}

/*
 * ext4 runs writes past the end of a file one at a time, so the end stays ahead. That allocates
 * nothing. If it fails, the write itself extends the file or reports why it cannot.
 */
static void grow(struct bh_pack *pack, uint64_t needed_bytes)
{
    if (needed_bytes <= pack->tail.file_bytes)
        return;
    uint64_t size = needed_bytes + CLAMP(needed_bytes / 8, GROWTH_MIN_BYTES, GROWTH_MAX_BYTES);
    size -= size % BH_UNIT_BYTES;
    if (ftruncate(pack->fd, size) == 0)
        pack->tail.file_bytes = size;
}

/*
 * Syncing a write to fresh blocks must save the file's metadata too. A stream of small records
 * pays that once for many, by overwriting zeros laid down ahead of it.
 */
static bool wants_zeros(struct bh_tail *tail, const struct bh_shard_write *write)
{
    bool small = le32toh(write->record.shape.shard_units) <= SMALL_UNITS;
    tail->small_streak = small ? MIN(tail->small_streak + 1, SMALL_STREAK) : 0;
    return tail->small_streak == SMALL_STREAK && tail->end_bytes > tail->zeroed_bytes &&
           !tail->first_held;
}

static void append(struct bh_ring *ring, struct bh_shard_write *write)
{
    struct bh_pack *pack = write->pack;
    struct bh_tail *tail = &pack->tail;
    tail->ring = ring;
    tail->zeroed.done = on_zeroed;
    tail->directory_synced.done = on_directory_synced;
    tail->synced.done = on_synced;
    tail->consider_sync.run = consider_sync;

    write->offset = tail->end_bytes;
    tail->end_bytes += length_of(write);
    bh_record_seal(&write->record, pack->id, write->offset, write->block);
    write->completion.done = on_written;
    write->written = false;
    write->result = 0;
    write->turn = UINT64_MAX;
    write->link = (GList){.data = write};
    g_queue_push_tail_link(&tail->writes, &write->link);

    if (wants_zeros(tail, write)) {
        tail->zeroed_bytes = write->offset + ZEROS_BYTES;
        tail->first_held = &write->link;
        grow(pack, tail->zeroed_bytes);
        io_uring_prep_write(bh_ring_entry(ring, &tail->zeroed), pack->fd, zeros, ZEROS_BYTES,
                            write->offset);
    }
    grow(pack, tail->end_bytes);
    if (!tail->first_held)
        start(write);
}

/* With the lock. Returns 1 if the shard is stored already. */
static int admit(struct bh_target *target, struct bh_ring *ring, struct bh_shard_write *write)
{
    const struct bh_shard_key *key = &write->record.key;
    if (bh_target_bars(target, key->family))
        return -EACCES;
    struct bh_fences fences =
        bh_fences_find(target, bh_group_of(key->family, le32toh(write->record.shape.group)));
    if (!bh_rules_may_write(&fences.live, write->record.map_epoch))
        return -ESTALE;
    struct bh_index_shard entry;
    bh_entry_make(&entry, &write->record, write->block);
    int rc = bh_claim_take(target, key, &entry);
    if (rc != 0)
        return rc;

    rc = bh_target_reserve(target, length_of(write), write->repair);
    if (rc == 0) {
        rc = bh_pack_use_tail(target, ring, key->family, &write->pack);
        if (rc == 0) {
            write->pack->writers++;
            return 0;
        }
        target->writing_bytes -= length_of(write);
    }
    bh_claim_drop(target, key);
    if (means_full(rc))
        return -ENOSPC;
    if (rc == -EMFILE || rc == -ENFILE || rc == -ENOMEM)
        return -EIO;
    return bh_target_fail(target, "start a write", rc);
}

void bh_target_write(struct bh_target *target, struct bh_ring *ring, struct bh_shard_write *write)
{
    int rc = target->failed ? -EIO : 0;
    if (rc == 0 && !bh_record_intact(&write->record, write->block))
        rc = -EBADMSG;
    if (rc == 0) {
        g_mutex_lock(&target->lock);
        rc = admit(target, ring, write);
        g_mutex_unlock(&target->lock);
    }
    if (rc == 0)
        append(ring, write);
    else
        write->done(write, MIN(rc, 0));
}
