/* The arithmetic of stripe groups. No state, no I/O. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define BH_PLACEMENT_MAX_GROUPS 16384
#define BH_PLACEMENT_MAX_WEIGHT 16

struct bh_placement_target {
    uint64_t id;
    uint64_t domain; /* its rack, or else its node */
    bool usable;     /* it works, and stays */
    uint64_t capacity_bytes;
    uint64_t free_bytes;
};

/* One StorageSet. A domain's targets are adjacent, and each slot names one of the targets. */
struct bh_placement {
    uint32_t data_shards;
    uint32_t parity_shards;
    const struct bh_placement_target *targets;
    size_t target_count;
    const uint64_t *slots; /* k+m for each group */
    size_t group_count;
};

/*
 * A group is whole if all its targets are usable. A target's share of whole groups follows its
 * capacity. If some usable target has less than half of that, and k+m domains have one, appends new
 * groups' slots to `slots` (of uint64_t) until each has its share. False, and appends nothing, if
 * that would make too many groups.
 */
bool bh_placement_extend(const struct bh_placement *set, uint32_t seed, GArray *slots);

/* Updates each group's weight, which starts as 0. One that is nearly right is left as it is. */
void bh_placement_weigh(const struct bh_placement *set, uint32_t *weights);

/*
 * Takes `bytes` off the usable targets, each in proportion to its entry in `rooms`, so that clients
 * leave that much for rebuilds.
 */
void bh_placement_hold_back(struct bh_placement_target *targets, const double *rooms, size_t count,
                            double bytes);

/* What the usable targets can hold, before parity. */
void bh_placement_space(const struct bh_placement *set, uint64_t *capacity_bytes,
                        uint64_t *free_bytes);
