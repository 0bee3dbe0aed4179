#include "mds/family/reclaim.h"

#include "common/stripe.h"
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
    int result = bh_record_get(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, id),
                               &record, sizeof record);
    if (result)
        return result;
    bh__chunk__init(chunk);
    if (le32toh(record.shards) > BH_STRIPE_MAX_SHARDS)
        return bh_store_stop(family->store, "a chunk has too many shards");
    chunk->id = id;
    chunk->group = le32toh(record.group);
    chunk->units = le32toh(record.units);
    chunk->data_shards = le32toh(record.data_shards);
    chunk->stored_as = le64toh(record.stored_as);
    chunk->slots.len = le32toh(record.shards);
    chunk->slots.data = bh_arena_copy(&family->outbox.arena, record.slots, chunk->slots.len);
    return 0;
}

int bh_reclaim_put_geometry(struct bh_family *family, const Bh__Chunk *chunk)
{
    struct bh_geometry geometry;
    if (bh_geometry_from_proto(&geometry, chunk))
        return -EINVAL;
    struct bh_geometry_record record = {.group = htole32(chunk->group),
                                        .units = htole32(chunk->units),
                                        .data_shards = htole32(chunk->data_shards),
                                        .shards = htole32(chunk->slots.len),
                                        .born = htole64(family->upkeep->record.clock)};
    memcpy(record.slots, chunk->slots.data, chunk->slots.len);

    struct bh_geometry_record known;
    struct bh_slice key = BH_KEY(BH_TAG_GEOMETRY, chunk->id);
    int result = bh_record_get(family->store, BH_STORE_FAMILY_DB, key, &known, sizeof known);
    if (result != -ENOENT)
        return !result && memcmp(&known, &record, offsetof(typeof(record), born)) != 0 ? -EINVAL
                                                                                       : result;
    const struct bh_realm_link *link = family->setting->link;
    if (!link->placed(link->realm, family->info->family, chunk))
        return -EINVAL;
    bh_store_put(family->store, BH_STORE_FAMILY_DB, key, (struct bh_slice){&record, sizeof record});
    return 0;
}

int bh_reclaim_is_dead(struct bh_family *family, uint64_t chunk)
{
    if (chunk < BH_RANGE_CHUNKS || chunk >= family->record.next_chunk ||
        bh_clients_chunk_is_open(family, chunk) || bh_compact_chunk_is_open(family, chunk))
        return 0;
    int kept = bh_shares_is_held(family, chunk) ?: bh_pins_is_retained(family, chunk);
    return kept < 0 ? kept : !kept;
}

void bh_reclaim_bury(struct bh_family *family, uint64_t id)
{
    Bh__Chunk chunk;
    if (bh_reclaim_is_dead(family, id) != 1 || bh_reclaim_get_geometry(family, id, &chunk))
        return;
    bh_store_delete(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, id));
    if (!bh_family_in_grace(family))
        g_ptr_array_add(family->died, BH_ARENA_CLONE(&family->outbox.arena, chunk));
}

static void bury_if_dead(struct bh_family *family, uint64_t id)
{
    if (!bh_pins_retain(family, id))
        bh_reclaim_bury(family, id);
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
    for (guint i = 0; i < ids->len; i++)
        bury_if_dead(family, g_array_index(ids, uint64_t, i));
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
    const GArray *emptied = member->volume.emptied_chunks;
    for (guint i = 0; i < emptied->len; i++)
        bury_if_dead(family, g_array_index(emptied, uint64_t, i));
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
