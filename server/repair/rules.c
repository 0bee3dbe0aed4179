#include "server/repair/rules.h"

static uint32_t width_of(const struct bh_group_view *view)
{
    return view->data_shards + view->parity_shards;
}

bool bh_rules_may_write(const struct bh_fence *live, uint64_t map_epoch)
{
    return map_epoch >= live->epoch;
}

bool bh_rules_may_deny_shard(const struct bh_fence *live, uint64_t map_epoch)
{
    return map_epoch >= live->epoch && map_epoch >= live->dropped_epoch;
}

enum bh_wire_status bh_rules_may_list(const struct bh_fence *live, const struct bh_fence *stored,
                                      uint64_t oldest_write_epoch, uint64_t map_epoch,
                                      uint64_t fence_epoch)
{
    /* A listing denies every shard that it leaves out. */
    if (!bh_rules_may_deny_shard(live, map_epoch))
        return BH_WIRE_STALE_MAP;
    if (stored->epoch < fence_epoch || oldest_write_epoch < fence_epoch)
        return BH_WIRE_NOT_YET;
    return BH_WIRE_OK;
}

bool bh_rules_loss_is_final(const struct bh_group_view *view, uint32_t chunk_slots,
                            struct bh_answers answers)
{
    for (uint32_t slot = 0; slot < width_of(view); slot++) {
        const struct bh_slot_view *place = &view->slots[slot];
        bool unheard = (!place->holder_lost && !(answers.holders >> slot & 1)) ||
                       (place->former && !(answers.formers >> slot & 1));
        if ((chunk_slots >> slot & 1) && unheard)
            return false;
    }
    return true;
}

bool bh_rules_listings_suffice(const struct bh_group_view *view, uint32_t slot,
                               struct bh_answers answers)
{
    if (!(answers.holders >> slot & 1))
        return false;
    /*
     * The narrowest chunk has m other slots, so any k others meet it. A former holder is not one
     * of them: it lacks what was written to an earlier newcomer that never became whole.
     */
    uint32_t whole = 0;
    for (uint32_t other = 0; other < width_of(view); other++)
        whole += other != slot && (answers.holders >> other & 1) &&
                 !view->slots[other].holder_lost && !view->slots[other].rebuild_epoch;
    return whole >= view->data_shards || bh_rules_loss_is_final(view, UINT32_MAX, answers);
}

bool bh_rules_slot_is_foreign(const struct bh_group_view *view, uint64_t target, uint32_t slot)
{
    if (target == 0 || slot >= width_of(view))
        return false;
    const struct bh_slot_view *place = &view->slots[slot];
    return place->holder != target && !place->holder_lost && !place->rebuild_epoch;
}

bool bh_rules_may_drop(const struct bh_fence *live, const struct bh_fence *stored,
                       const struct bh_group_view *view, uint64_t target, uint32_t slot,
                       uint64_t shard_epoch)
{
    /* A later fence, or a shard from a later map, may mean that the slot has come back. */
    return bh_rules_slot_is_foreign(view, target, slot) && view->fence_epoch >= live->epoch &&
           view->map_epoch >= shard_epoch && stored->dropped_epoch >= view->map_epoch;
}
