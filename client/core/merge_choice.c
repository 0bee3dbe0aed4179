#include "client/core/merge_choice.h"

#define WRITTEN_PER_FREED 3
#define LEAST_FREED_UNITS 8

/* What rewriting it frees, less what that costs, in bytes written. */
static int64_t gain_of(const struct bh_extent *extent, uint32_t payload_bytes)
{
    int64_t length = (int64_t)extent->length;
    int64_t units = (extent->position % payload_bytes + length - 1) / payload_bytes + 1;
    return WRITTEN_PER_FREED * (units * payload_bytes - length) - length;
}

struct bh_merge_choice bh_merge_choose(const struct bh_extent_map *map, uint32_t payload_bytes,
                                       uint64_t offset, uint64_t end)
{
    struct bh_merge_choice best = {0};
    int64_t best_gain = (int64_t)WRITTEN_PER_FREED * LEAST_FREED_UNITS * payload_bytes;
    struct run {
        uint64_t offset;
        uint32_t count;
        int64_t gain;
    } run = {0};
    for (const struct bh_extent *extent = bh_extent_map_find(map, offset);
         extent && bh_extent_end(extent) <= end; extent = bh_extent_map_next(extent)) {
        if (!extent->chunk || extent->offset < offset) {
            run.gain = 0;
            continue;
        }
        if (run.gain <= 0 || run.count == BH_MERGE_MAX_EXTENTS)
            run = (struct run){.offset = extent->offset};
        run.count++;
        run.gain += gain_of(extent, payload_bytes);
        if (run.gain > best_gain) {
            best_gain = run.gain;
            best = (struct bh_merge_choice){run.offset, bh_extent_end(extent) - run.offset};
        }
    }
    return best;
}
