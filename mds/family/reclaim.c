#include "mds/family/reclaim.h"

#include "common/stripe.h"
#include "mds/family/chunks.h"
#include "mds/family/clients.h"
#include "mds/family/compact.h"
#include "mds/family/extents.h"
#include "mds/family/pins.h"
#include "mds/family/shares.h"

#include <endian.h>

#define PURGE_STEP_ITEMS 256 /* inodes and extents */

struct orphan {
    uint64_t ino;
    uint64_t purged_below; /* an offset; lets each step start past the tombstones of the last */
    GList place;           /* its data is set while it is purgeable */
};

int bh_reclaim_get_geometry(struct bh_family *family, uint64_t id, Bh__Chunk *chunk)
{
    struct bh_geometry_record record;
    int result = bh_chunks_get(family, id, &record);
    if (!result)
        *chunk = bh_chunks_describe(family, id, &record);
    return result;
}

static bool is_well_formed(const Bh__Chunk *chunk)
{
    return !chunk->stored_as && !bh_geometry_from_proto(&(struct bh_geometry){0}, chunk);
}

static bool is_placed(const struct bh_family *family, const Bh__Chunk *chunk)
{
    const struct bh_realm_link *link = family->setting->link;
    return link->placed(link->realm, family->info->family, chunk);
}

static void set_shards(const struct bh_family *family, struct bh_geometry_record *record,
                       const Bh__Chunk *chunk)
{
    record->group = htole32(chunk->group);
    record->units = htole32(chunk->units);
    record->data_shards = htole32(chunk->data_shards);
    record->shards = htole32(chunk->slots.len);
    record->born = htole64(family->upkeep->record.clock);
    memset(record->slots, 0, sizeof record->slots);
    memcpy(record->slots, chunk->slots.data, chunk->slots.len);
}

int bh_reclaim_put_geometry(struct bh_family *family, const Bh__Chunk *chunk)
{
    if (!is_well_formed(chunk))
        return -EINVAL;
    struct bh_geometry_record record = {0};
    set_shards(family, &record, chunk);
    struct bh_geometry_record known;
    int result = bh_chunks_get(family, chunk->id, &known);
    if (result != -ENOENT)
        return !result && memcmp(&known, &record, offsetof(typeof(record), born)) != 0 ? -EINVAL
                                                                                       : result;
    if (!is_placed(family, chunk))
        return -EINVAL;
    bh_chunks_add(family, chunk->id, &record);
    return 0;
}

static bool is_granted(const struct bh_family *family, uint64_t id)
{
    return id >= BH_RANGE_CHUNKS && id < family->record.next_chunk;
}

static int is_kept(struct bh_family *family, uint64_t stored_id)
{
    return bh_shares_is_held(family, stored_id) ?: bh_pins_is_retained(family, stored_id);
}

int bh_reclaim_is_dead(struct bh_family *family, uint64_t stored_id)
{
    if (!is_granted(family, stored_id) || bh_clients_chunk_is_open(family, stored_id) ||
        bh_compact_chunk_is_open(family, stored_id))
        return 0;
    int kept = is_kept(family, stored_id);
    return kept < 0 ? kept : !kept;
}

void bh_reclaim_hint(struct bh_family *family, uint64_t stored_id,
                     const struct bh_geometry_record *record)
{
    /* The end of either asks for a sweep. */
    if (bh_family_in_grace(family) || family->upkeep->record.held)
        return;
    Bh__Chunk shards = bh_chunks_describe(family, stored_id, record);
    shards.stored_as = 0;
    g_ptr_array_add(family->died, BH_ARENA_CLONE(&family->outbox.arena, shards));
}

static void drop_shards(struct bh_family *family, uint64_t id,
                        const struct bh_geometry_record *record)
{
    uint64_t stored_id = bh_chunks_stored_id(id, record);
    if (record->stored_as)
        bh_store_delete(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_ALIAS, stored_id));
    if (!bh_pins_retain(family, stored_id, record))
        bh_reclaim_hint(family, stored_id, record);
}

void bh_reclaim_update(struct bh_family *family, uint64_t id,
                       const struct bh_geometry_record *record)
{
    if (record->held_units || bh_clients_chunk_is_open(family, id)) {
        bh_chunks_put(family, id, record);
        return;
    }
    drop_shards(family, id, record);
    bh_chunks_delete(family, id);
}

void bh_reclaim_bury(struct bh_family *family, uint64_t id)
{
    struct bh_geometry_record record;
    if (!bh_chunks_get(family, id, &record) && !record.held_units)
        bh_reclaim_update(family, id, &record);
}

static int check_unused(struct bh_family *family, uint64_t id)
{
    if (!is_granted(family, id) || bh_clients_chunk_is_open(family, id))
        return -EINVAL;
    int result = bh_chunks_get(family, id, &(struct bh_geometry_record){0});
    if (result != -ENOENT)
        return result ?: -EINVAL;
    result = is_kept(family, id);
    return result > 0 ? -EINVAL : result;
}

int bh_reclaim_move(struct bh_family *family, uint64_t id, const Bh__Chunk *copy)
{
    struct bh_geometry_record record;
    int result = bh_chunks_get(family, id, &record);
    if (result)
        return result;
    /* Its client may send the geometry again. */
    if (bh_clients_chunk_is_open(family, id))
        return -EBUSY;
    if (!is_well_formed(copy) || copy->units != le32toh(record.units) || !is_placed(family, copy))
        return -EINVAL;
    result = check_unused(family, copy->id);
    if (result)
        return result;
    drop_shards(family, id, &record);
    set_shards(family, &record, copy);
    record.stored_as = htole64(copy->id);
    bh_record_put_words(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_ALIAS, copy->id), &id,
                        sizeof id);
    bh_chunks_put(family, id, &record);
    return 0;
}

struct id_scan {
    struct bh_store *store;
    GArray *ids;
};

static int collect_id(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    struct id_scan *scan = context;
    uint64_t id;
    int result = bh_key_last_number(scan->store, key, 1, &id);
    if (!result)
        g_array_append_val(scan->ids, id);
    return result;
}

void bh_reclaim_closed(struct bh_family *family, struct bh_id_range closed)
{
    g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    if (bh_store_scan(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, closed.first),
                      BH_KEY(BH_TAG_GEOMETRY, closed.end), collect_id,
                      &(struct id_scan){family->store, ids}))
        return;
    /* This very change may be the first to name them. */
    GHashTableIter branches;
    g_hash_table_iter_init(&branches, family->branches);
    for (struct bh_branch *branch; g_hash_table_iter_next(&branches, NULL, (void **)&branch);) {
        if (!branch->head)
            continue;
        bh_compact_note_change(family, branch->head); /* settling wipes out what it looks at */
        bh_shares_settle(family, branch->head);
    }
    for (guint i = 0; i < ids->len; i++)
        bh_reclaim_bury(family, g_array_index(ids, uint64_t, i));
    family->wants_sweep |= ids->len < closed.end - closed.first;
}

void bh_reclaim_unused(struct bh_member *member, uint64_t ino)
{
    struct orphan *orphan = g_hash_table_lookup(member->orphans, &ino);
    if (orphan && !orphan->place.data) {
        orphan->place.data = orphan;
        g_queue_push_tail_link(&member->purgeable, &orphan->place);
    }
}

static void add_orphans(struct bh_member *member, const GArray *inos)
{
    for (guint i = 0; i < inos->len; i++) {
        struct orphan *orphan = g_new0(struct orphan, 1);
        orphan->ino = g_array_index(inos, uint64_t, i);
        bh_assert(g_hash_table_insert(member->orphans, &orphan->ino, orphan));
        if (!bh_leases_in_use(member->leases, orphan->ino))
            bh_reclaim_unused(member, orphan->ino);
    }
}

void bh_reclaim_settle(struct bh_family *family, struct bh_member *member)
{
    bh_shares_settle(family, member);
    add_orphans(member, member->volume.new_orphans);
}

/* The only scan of the list, which is mostly tombstones after a mass delete. */
int bh_reclaim_load_orphans(struct bh_family *family, struct bh_member *member)
{
    g_queue_init(&member->purgeable);
    g_hash_table_remove_all(member->orphans);
    g_autoptr(GArray) inos = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    int result = bh_store_scan(family->store, member->volume.id, BH_BARE_KEY(BH_TAG_ORPHAN),
                               BH_BARE_KEY(BH_TAG_ORPHAN + 1), collect_id,
                               &(struct id_scan){family->store, inos});
    if (!result)
        add_orphans(member, inos);
    return result;
}

/* The inode goes first, so that nobody can see a file that has lost some of its extents. */
static int purge_some(struct bh_family *family, struct bh_member *member, struct orphan *orphan)
{
    struct bh_inode inode;
    int result = bh_volume_get_inode(&member->volume, orphan->ino, &inode);
    if (!result) {
        if (inode.attr.nlink)
            return bh_store_stop(family->store, "an inode with a name is listed as an orphan");
        bh_volume_delete_inode(&member->volume, &inode);
        if (!inode.attr.allocated_bytes)
            return 0;
    } else if (result != -ESTALE) {
        return result;
    }
    return bh_extents_purge(&member->volume, orphan->ino, &orphan->purged_below);
}

static bool purge(struct bh_family *family, struct bh_member *member)
{
    for (int items = 0; items < PURGE_STEP_ITEMS && member->purgeable.length; items++) {
        struct orphan *orphan = g_queue_peek_head(&member->purgeable);
        bool held = bh_leases_in_use(member->leases, orphan->ino);
        int extents = held ? 0 : purge_some(family, member, orphan);
        if (extents < 0) {
            bh_volume_rollback(&member->volume);
            return false;
        }
        items += extents;
        if (extents)
            continue;
        g_queue_unlink(&member->purgeable, &orphan->place);
        orphan->place.data = NULL;
        if (!held) {
            bh_store_delete(family->store, member->volume.id, BH_KEY(BH_TAG_ORPHAN, orphan->ino));
            g_hash_table_remove(member->orphans, &orphan->ino);
        }
    }
    bh_member_commit(family, member);
    return member->purgeable.length > 0;
}

uint64_t bh_reclaim_purge(struct bh_family *family)
{
    bool more = false;
    GHashTableIter branches;
    g_hash_table_iter_init(&branches, family->branches);
    for (struct bh_branch *branch; !bh_family_in_grace(family) &&
                                   g_hash_table_iter_next(&branches, NULL, (void **)&branch);) {
        if (branch->head && branch->head->purgeable.length)
            more |= purge(family, branch->head);
    }
    return more ? family->now_ms : UINT64_MAX;
}
