#include "tools/cli/bench/histogram.h"

#include "common/error.h"

#include <glib.h>

#define STEPS (1U << BH_HISTOGRAM_PRECISION_BITS)

static unsigned bucket_of(uint64_t value)
{
    unsigned dropped_bits = 63 - __builtin_clzll(value | STEPS) - BH_HISTOGRAM_PRECISION_BITS;
    return dropped_bits * STEPS + (unsigned)(value >> dropped_bits);
}

static uint64_t top_of(unsigned bucket)
{
    unsigned dropped_bits = MAX(bucket / STEPS, 1) - 1;
    uint64_t kept = bucket - dropped_bits * STEPS;
    return kept << dropped_bits | ((UINT64_C(1) << dropped_bits) - 1);
}

void bh_histogram_add(struct bh_histogram *histogram, uint64_t value)
{
    histogram->buckets[bucket_of(value)]++;
    histogram->count++;
    histogram->largest = MAX(histogram->largest, value);
}

void bh_histogram_merge(struct bh_histogram *histogram, const struct bh_histogram *other)
{
    for (unsigned i = 0; i < BH_HISTOGRAM_BUCKETS; i++)
        histogram->buckets[i] += other->buckets[i];
    histogram->count += other->count;
    histogram->largest = MAX(histogram->largest, other->largest);
}

uint64_t bh_histogram_percentile(const struct bh_histogram *histogram, unsigned percent)
{
    bh_assert(percent >= 1 && percent <= 100);
    uint64_t rank = (histogram->count * percent + 99) / 100;
    unsigned bucket = 0;
    for (uint64_t seen = histogram->buckets[0]; seen < rank;)
        seen += histogram->buckets[++bucket];
    return MIN(top_of(bucket), histogram->largest);
}
