/*
 * Every decision on which repair's safety rests, as docs/internals/storage.md argues. No I/O, no
 * clock and no state, so a simulator can drive it.
 */
#pragma once

#include "proto/wire.h"

#include <stdbool.h>
#include <stdint.h>

struct bh_slot_view {
    uint64_t holder;
    bool holder_lost;       /* for good; a drive that may yet come back is only out of reach */
    uint64_t rebuild_epoch; /* 0 if the slot is whole */
    uint64_t former;        /* 0 if it is whole, or its former holder is lost for good */
};

/* What one map says of one stripe group. */
struct bh_group_view {
    uint64_t map_epoch;
    uint64_t fence_epoch;
    uint32_t data_shards;
    uint32_t parity_shards;
    struct bh_slot_view slots[BH_STRIPE_MAX_SHARDS];
};

/*
 * What one target remembers of one group. Both numbers only rise. The target enforces a `live`
 * copy, and has a `stored` one, which may lag, on stable storage; it starts with live = stored.
 */
struct bh_fence {
    uint64_t epoch;         /* the highest fence_epoch that it has seen */
    uint64_t dropped_epoch; /* of the last map on whose word it deleted a slot's shards */
};

/* The slots whose holders, and whose former holders, have answered a LIST made from the view. */
struct bh_answers {
    uint32_t holders;
    uint32_t formers;
};

/* Ask before anything else, for a repeated write too, and in one step with starting the write. */
bool bh_rules_may_write(const struct bh_fence *live, uint64_t map_epoch);

/* Whether a reader with this map may be told that a shard is absent; if not, its map is stale. */
bool bh_rules_may_deny_shard(const struct bh_fence *live, uint64_t map_epoch);

/*
 * BH_WIRE_OK, BH_WIRE_NOT_YET or BH_WIRE_STALE_MAP, for a LIST made from a view with these two
 * epochs. It must be OK both before and after the page is read. `oldest_write_epoch` is the least
 * map epoch among the group's writes in flight, or UINT64_MAX.
 */
enum bh_wire_status bh_rules_may_list(const struct bh_fence *live, const struct bh_fence *stored,
                                      uint64_t oldest_write_epoch, uint64_t map_epoch,
                                      uint64_t fence_epoch);

/*
 * Whether these listings name every acknowledged chunk that uses `slot` and can still be read.
 * The slot's own holder must be among them, and must have listed before it trusts what it has.
 */
bool bh_rules_listings_suffice(const struct bh_group_view *view, uint32_t slot,
                               struct bh_answers answers);

/*
 * Whether a chunk on `chunk_slots` (a mask) is beyond repair for good, given that too few of its
 * shards were found after these answers came. If not, it is only out of reach.
 */
bool bh_rules_loss_is_final(const struct bh_group_view *view, uint32_t chunk_slots,
                            struct bh_answers answers);

/* Whether the view shows that `target` has no more use for shards of `slot`. */
bool bh_rules_slot_is_foreign(const struct bh_group_view *view, uint64_t target, uint32_t slot);

/*
 * Whether `target` may delete a shard of `slot` that it stored under map `shard_epoch`. It first
 * raises dropped_epoch to the view's map_epoch, and stores it. Ask in one step with the deletion.
 * The caller also has the slot's holder list the shard first.
 */
bool bh_rules_may_drop(const struct bh_fence *live, const struct bh_fence *stored,
                       const struct bh_group_view *view, uint64_t target, uint32_t slot,
                       uint64_t shard_epoch);
