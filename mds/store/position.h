#pragma once

#include <stdbool.h>
#include <stdint.h>

/* An entry of a log. One primary writes in each epoch, so logs that share one agree up to it. */
struct bh_position {
    uint64_t index;
    uint64_t epoch;
};

static inline bool bh_position_same(struct bh_position a, struct bh_position b)
{
    return a.index == b.index && a.epoch == b.epoch;
}
