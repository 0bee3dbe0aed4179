/* PLACEHOLDER */
#include "mds/family/shares.h"

#include "mds/family/extents.h"

int bh_shares_load(struct bh_family *family G_GNUC_UNUSED)
{
    return 0;
}
void bh_shares_unload(struct bh_family *family G_GNUC_UNUSED)
{
}

int bh_shares_is_held(struct bh_family *family, uint64_t chunk)
{
    for (GTreeNode *at = g_tree_node_first(family->members); at; at = g_tree_node_next(at)) {
        uint64_t units;
        if (bh_extents_chunk_units(&((struct bh_member *)g_tree_node_value(at))->volume, chunk,
                                   &units))
            return -EIO;
        if (units)
            return 1;
    }
    return 0;
}

uint64_t bh_shares_held_units(const struct bh_family *family)
{
    GTreeNode *at = g_tree_node_first(family->members);
    return at ? ((struct bh_member *)g_tree_node_value(at))->volume.usage.live_units : 0;
}

bool bh_shares_settling(const struct bh_family *family G_GNUC_UNUSED)
{
    return false;
}
uint64_t bh_shares_step(struct bh_family *family G_GNUC_UNUSED)
{
    return UINT64_MAX;
}
