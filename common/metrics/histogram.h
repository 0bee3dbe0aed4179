/*
 * A histogram of times. Its bounds double from 32 µs to 16.8 s; the last bucket has none.
 * A zeroed one is empty.
 */
#pragma once

#include <stdint.h>

#define BH_HISTOGRAM_BUCKETS 21
#define BH_HISTOGRAM_FIRST_NS 32000

struct bh_histogram {
    uint64_t counts[BH_HISTOGRAM_BUCKETS]; /* each bucket's own, not cumulative */
    uint64_t sum_ns;
};

/* The longest time that a bucket holds. Not for the last. */
static inline uint64_t bh_histogram_bound_ns(unsigned bucket)
{
    return (uint64_t)BH_HISTOGRAM_FIRST_NS << bucket;
}

static inline unsigned bh_histogram_bucket(uint64_t time_ns)
{
    if (time_ns <= BH_HISTOGRAM_FIRST_NS)
        return 0;
    unsigned bucket = 64 - (unsigned)__builtin_clzll((time_ns - 1) / BH_HISTOGRAM_FIRST_NS);
    return bucket < BH_HISTOGRAM_BUCKETS ? bucket : BH_HISTOGRAM_BUCKETS - 1;
}

/* For a histogram that one thread owns, or that a lock guards. */
static inline void bh_histogram_add(struct bh_histogram *histogram, uint64_t time_ns)
{
    histogram->counts[bh_histogram_bucket(time_ns)]++;
    histogram->sum_ns += time_ns;
}

/* For one that has no lock: any threads may add, while others merge from it. */
static inline void bh_histogram_add_shared(struct bh_histogram *histogram, uint64_t time_ns)
{
    __atomic_fetch_add(&histogram->counts[bh_histogram_bucket(time_ns)], 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&histogram->sum_ns, time_ns, __ATOMIC_RELAXED);
}

/* Adds `from`, which may be shared, to `into`, which is the caller's alone. */
static inline void bh_histogram_merge(struct bh_histogram *into, const struct bh_histogram *from)
{
    for (unsigned i = 0; i < BH_HISTOGRAM_BUCKETS; i++)
        into->counts[i] += __atomic_load_n(&from->counts[i], __ATOMIC_RELAXED);
    into->sum_ns += __atomic_load_n(&from->sum_ns, __ATOMIC_RELAXED);
}

static inline uint64_t bh_histogram_count(const struct bh_histogram *histogram)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < BH_HISTOGRAM_BUCKETS; i++)
        count += __atomic_load_n(&histogram->counts[i], __ATOMIC_RELAXED);
    return count;
}
