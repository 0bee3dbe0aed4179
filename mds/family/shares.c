#include "mds/family/shares_internal.h"

#include "common/order.h"
#include "mds/family/chunks.h"
#include "mds/family/kin.h"
#include "mds/family/reclaim.h"

int bh_shares_is_held(struct bh_family *family, uint64_t stored_id)
{
    struct bh_geometry_record record;
    int result = bh_chunks_get_stored(family, stored_id, &record);
    if (result)
        return result == -ENOENT ? 0 : result;
    return record.held_units != 0;
}

uint64_t bh_shares_held_units(const struct bh_family *family)
{
    return family->record.held_units;
}

/* A fork gives the owner an equal, and so voids all its claims without touching them. */
static struct bh_member *owner_of(const struct bh_family *family,
                                  const struct bh_geometry_record *record)
{
    struct bh_member *owner =
        record->own_units ? bh_kin_find(family, le64toh(record->owner)) : NULL;
    return owner && le64toh(record->owned_since) >= owner->record.forked ? owner : NULL;
}

struct bh_member *bh_shares_sole_holder(const struct bh_family *family,
                                        const struct bh_geometry_record *record)
{
    return record->own_units == record->held_units ? owner_of(family, record) : NULL;
}

static void add_units(struct bh_family *family, uint64_t *figure, int64_t change)
{
    if (change < 0 && *figure < (uint64_t)-change)
        bh_store_stop(family->store, "its chunks hold more units than it counts");
    else
        *figure += change;
}

static void credit(struct bh_family *family, struct bh_member *member, int64_t units)
{
    add_units(family, &member->record.own_units, units);
    if (!g_ptr_array_find(family->shares->unsaved, member, NULL))
        g_ptr_array_add(family->shares->unsaved, member);
}

/* `owner` may be NULL if `own_units` is 0. */
static void charge(struct bh_family *family, struct bh_geometry_record *record, uint32_t held_units,
                   struct bh_member *owner, uint32_t own_units)
{
    struct bh_member *old_owner = owner_of(family, record);
    if (old_owner)
        credit(family, old_owner, -(int64_t)le32toh(record->own_units));
    if (own_units)
        credit(family, owner, own_units);
    int64_t change = (int64_t)held_units - le32toh(record->held_units);
    add_units(family, &family->record.held_units, change);
    family->shares->held_unsaved |= change != 0;
    record->held_units = htole32(held_units);
    record->own_units = htole32(own_units);
    record->owner = htole64(own_units ? owner->volume.id : 0);
    record->owned_since = htole64(own_units ? family->record.next_member : 0);
}

void bh_shares_assign(struct bh_family *family, uint64_t id, struct bh_geometry_record *record,
                      struct bh_standing standing)
{
    uint32_t own_units = standing.first - standing.second;
    struct bh_member *leader = own_units ? bh_kin_find(family, standing.leader) : NULL;
    bh_assert(leader || !own_units);
    if (standing.first == le32toh(record->held_units) && leader == owner_of(family, record) &&
        (!leader || own_units == le32toh(record->own_units)))
        return;
    charge(family, record, standing.first, leader, own_units);
    if (leader && !standing.second) {
        bool frozen = leader->record.kind != BH_MEMBER_HEAD;
        record->first_member = htole64(frozen ? leader->volume.id : family->record.next_member);
        record->flags &= htole32(~BH_CHUNK_REGROWN);
    }
    bh_reclaim_update(family, id, record);
}

void bh_shares_save(struct bh_family *family)
{
    struct bh_shares *shares = family->shares;
    for (guint i = 0; i < shares->unsaved->len; i++)
        bh_kin_save(family, shares->unsaved->pdata[i]);
    g_ptr_array_set_size(shares->unsaved, 0);
    if (shares->held_unsaved)
        bh_family_save(family);
    shares->held_unsaved = false;
}

/* Leaves one for each chunk, from its first count to its last. GLib's sort is stable. */
static void merge_recounts(GArray *recounts)
{
    g_array_sort(recounts, bh_compare_u64);
    struct bh_recount *all = (struct bh_recount *)recounts->data;
    guint kept = 0;
    for (guint i = 0; i < recounts->len; i++) {
        if (kept && all[kept - 1].chunk == all[i].chunk)
            all[kept - 1].after = all[i].after;
        else
            all[kept++] = all[i];
    }
    g_array_set_size(recounts, kept);
}

/* What a recount does to the member's part of a chunk. */
struct shift {
    struct bh_geometry_record record;
    uint32_t before;
    uint32_t after;
    bool alone;
};

static bool find_shift(struct bh_family *family, const struct bh_member *member,
                       const struct bh_recount *recount, struct shift *shift)
{
    if (recount->before == recount->after)
        return false;
    if (bh_chunks_get(family, recount->chunk, &shift->record)) {
        bh_store_stop(family->store, "an extent names a chunk that has no record");
        return false;
    }
    shift->before = MIN(recount->before, le32toh(shift->record.units));
    shift->after = MIN(recount->after, le32toh(shift->record.units));
    shift->alone =
        !shift->record.held_units || bh_shares_sole_holder(family, &shift->record) == member;
    return shift->before != shift->after;
}

static uint32_t held_after(const struct shift *shift)
{
    return shift->alone ? shift->after : MAX(shift->after, le32toh(shift->record.held_units));
}

uint64_t bh_shares_foresee(struct bh_family *family, struct bh_member *member)
{
    GArray *recounts = member->volume.recounts;
    merge_recounts(recounts);
    uint64_t units = family->record.held_units;
    for (guint i = 0; i < recounts->len; i++) {
        struct shift shift;
        if (find_shift(family, member, &g_array_index(recounts, struct bh_recount, i), &shift))
            units = units + held_after(&shift) - le32toh(shift.record.held_units);
    }
    return units;
}

static void apply_shift(struct bh_family *family, const struct bh_member *member, uint64_t id,
                        struct shift *shift)
{
    if (shift->alone) {
        bh_shares_assign(family, id, &shift->record,
                         (struct bh_standing){.leader = member->volume.id, .first = shift->after});
        return;
    }
    if (shift->after > shift->before) {
        charge(family, &shift->record, held_after(shift), NULL, 0);
        shift->record.flags |= htole32(BH_CHUNK_REGROWN);
        bh_chunks_put(family, id, &shift->record);
    }
    bh_review_queue(family, id);
}

void bh_shares_settle(struct bh_family *family, struct bh_member *member)
{
    GArray *recounts = member->volume.recounts;
    if (!recounts->len)
        return;
    merge_recounts(recounts);
    for (guint i = 0; i < recounts->len; i++) {
        struct bh_recount *recount = &g_array_index(recounts, struct bh_recount, i);
        struct shift shift;
        if (find_shift(family, member, recount, &shift))
            apply_shift(family, member, recount->chunk, &shift);
        recount->before = recount->after;
    }
    bh_shares_save(family);
}
