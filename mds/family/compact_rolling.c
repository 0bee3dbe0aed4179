/*
 * Under a snapshot schedule or overlapping backups, each live chunk always has another holder. So
 * a very sparse one is moved in spite of those: later ones hold the new chunk, and the old one dies
 * with the earlier ones. Until then, its live part is stored twice.
 */
#include "mds/family/compact_state.h"

#include "mds/family/shares.h"

#include <endian.h>

#define MAX_ASKED 16   /* members, for one chunk */
#define QUOTA_MARGIN 8 /* this share of a quota is left to clients */

bool bh_rolling_is_sparse(const struct bh_geometry_record *record)
{
    return le32toh(record->held_units) <= le32toh(record->units) / 4;
}

static bool may_hold_for_good(const struct bh_member *member,
                              const struct bh_geometry_record *record)
{
    if (member->record.kind == BH_MEMBER_SNAPSHOT)
        return !member->record.scheduled && member->volume.id >= le64toh(record->first_member);
    return member->record.kind == BH_MEMBER_HEAD;
}

struct bh_member *bh_rolling_head(struct bh_family *family, const struct bh_source *source,
                                  int *reads_left)
{
    struct bh_member *holder = bh_shares_sole_holder(family, &source->record);
    if (holder)
        return holder->record.kind == BH_MEMBER_HEAD ? holder : NULL;
    *reads_left -= g_tree_nnodes(family->members) / MAX_ASKED;
    int asked = 0;
    for (GTreeNode *at = g_tree_node_first(family->members); at; at = g_tree_node_next(at)) {
        struct bh_member *member = g_tree_node_value(at);
        uint64_t units;
        if (!may_hold_for_good(member, &source->record))
            continue;
        --*reads_left;
        if (++asked > MAX_ASKED || bh_extents_chunk_units(&member->volume, source->chunk, &units))
            return NULL;
        if (units && (holder || member->record.kind != BH_MEMBER_HEAD))
            return NULL;
        holder = units ? member : holder;
    }
    return holder;
}

bool bh_rolling_fits_quota(const struct bh_family *family, uint64_t units)
{
    const struct bh_realm_link *link = family->setting->link;
    Bh__Quota quota = link->quota(link->realm, family->info->family);
    uint64_t bytes =
        (bh_shares_held_units(family) + units) * BH_UNIT_BYTES + family->promised[BH_BYTES];
    struct bh_limit limit = bh_limit_of(&quota, BH_BYTES, bytes);
    return !limit.most || limit.used <= limit.most - limit.most / QUOTA_MARGIN;
}
