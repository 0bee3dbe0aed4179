/* Percentiles of any number of 64-bit values, in fixed memory. Zeroed memory is an empty one. */
#pragma once

#include <stdint.h>

/* Each doubling of the value has 2^this buckets. */
#define BH_HISTOGRAM_PRECISION_BITS 7
#define BH_HISTOGRAM_BUCKETS ((64 - BH_HISTOGRAM_PRECISION_BITS + 1) << BH_HISTOGRAM_PRECISION_BITS)

struct bh_histogram {
    uint64_t count;
    uint64_t largest;
    uint64_t buckets[BH_HISTOGRAM_BUCKETS];
};

void bh_histogram_add(struct bh_histogram *histogram, uint64_t value);
void bh_histogram_merge(struct bh_histogram *histogram, const struct bh_histogram *other);

/*
 * The least value that `percent` (1 to 100) of all do not exceed, or 0 if there are none. Never
 * too low, and at most 1/128 too high.
 */
uint64_t bh_histogram_percentile(const struct bh_histogram *histogram, unsigned percent);
