/* Which extents are worth rewriting. No I/O and no locking. */
#pragma once

#include "client/core/extent_map.h"

#define BH_MERGE_MAX_EXTENTS 1024

struct bh_merge_choice {
    uint64_t offset;
    uint64_t length; /* 0 if nothing is worth it */
};

/*
 * The best run of whole extents of data within the range. Rewriting it frees at least one unit for
 * every three that it writes, so merging costs a bounded multiple of what writes have wasted.
 */
struct bh_merge_choice bh_merge_choose(const struct bh_extent_map *map, uint32_t payload_bytes,
                                       uint64_t offset, uint64_t end);
