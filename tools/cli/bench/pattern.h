/*
 * The benchmark's data and its order of reading, both from a seed. No two units of data are alike
 * and none compresses, yet making or checking one costs about as much as copying it. Any thread.
 */
#pragma once

#include <stdint.h>

/* Buffers, offsets and lengths are multiples of this, which also suits O_DIRECT. */
#define BH_PATTERN_UNIT_BYTES 4096

typedef uint64_t bh_pattern_lane __attribute__((vector_size(16), may_alias));

struct bh_pattern {
    uint64_t seed;
    bh_pattern_lane noise[BH_PATTERN_UNIT_BYTES / sizeof(bh_pattern_lane)];
};

void bh_pattern_init(struct bh_pattern *pattern, uint64_t seed);

/* `file` is any number that tells files apart. */
void bh_pattern_fill(const struct bh_pattern *pattern, uint64_t file, uint64_t offset, void *buffer,
                     uint64_t length);

/* Looks at every byte. Returns where in `buffer` the first wrong unit starts, or `length`. */
uint64_t bh_pattern_check(const struct bh_pattern *pattern, uint64_t file, uint64_t offset,
                          const void *buffer, uint64_t length);

/* Where `index` goes in a shuffle of 0 to `count` - 1. Each `round` is another shuffle. */
uint64_t bh_pattern_shuffle(const struct bh_pattern *pattern, uint64_t round, uint64_t index,
                            uint64_t count);
