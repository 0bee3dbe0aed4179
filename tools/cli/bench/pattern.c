#include "tools/cli/bench/pattern.h"

#include "common/error.h"

#include <glib.h>

#define LANES (BH_PATTERN_UNIT_BYTES / sizeof(bh_pattern_lane))
#define SHUFFLE_STAGES 4

/* Hashes a pair. With either fixed, it is a bijection of the other. */
static uint64_t mix(uint64_t state, uint64_t value)
{
    const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t bits = state + (value + 1) * golden_ratio;
    for (int i = 0; i < 3; i++)
        bits = (bits ^ bits >> 31) * golden_ratio;
    return bits ^ bits >> 32;
}

void bh_pattern_init(struct bh_pattern *pattern, uint64_t seed)
{
    pattern->seed = mix(0, seed);
    for (size_t i = 0; i < LANES; i++)
        pattern->noise[i] = (bh_pattern_lane){mix(~seed, 2 * i), mix(~seed, 2 * i + 1)};
}

/* A unit is the noise under a mask of its own. */
static bh_pattern_lane mask_of(const struct bh_pattern *pattern, uint64_t file, uint64_t offset)
{
    uint64_t half = mix(mix(pattern->seed, file), offset);
    return (bh_pattern_lane){half, mix(half, 0)};
}

void bh_pattern_fill(const struct bh_pattern *pattern, uint64_t file, uint64_t offset, void *buffer,
                     uint64_t length)
{
    bh_pattern_lane *unit = buffer;
    for (uint64_t at = 0; at < length; at += BH_PATTERN_UNIT_BYTES, unit += LANES) {
        bh_pattern_lane mask = mask_of(pattern, file, offset + at);
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES; i++)
            unit[i] = pattern->noise[i] ^ mask;
    }
}

uint64_t bh_pattern_check(const struct bh_pattern *pattern, uint64_t file, uint64_t offset,
                          const void *buffer, uint64_t length)
{
    const bh_pattern_lane *unit = buffer;
    for (uint64_t at = 0; at < length; at += BH_PATTERN_UNIT_BYTES, unit += LANES) {
        bh_pattern_lane mask = mask_of(pattern, file, offset + at);
        bh_pattern_lane even = {0};
        bh_pattern_lane odd = {0}; /* two sums, so that neither waits for the other */
#pragma GCC unroll 4
        for (size_t i = 0; i < LANES; i += 2) {
            even |= unit[i] ^ pattern->noise[i] ^ mask;
            odd |= unit[i + 1] ^ pattern->noise[i + 1] ^ mask;
        }
        if (even[0] | even[1] | odd[0] | odd[1])
            return at;
    }
    return length;
}

/* A Feistel network permutes the next power of four; it is applied until the result is in range. */
uint64_t bh_pattern_shuffle(const struct bh_pattern *pattern, uint64_t round, uint64_t index,
                            uint64_t count)
{
    bh_assert(index < count);
    unsigned half_bits = (g_bit_storage(count - 1) + 1) / 2;
    uint64_t half_mask = (UINT64_C(1) << half_bits) - 1;
    uint64_t key = mix(~pattern->seed, round);
    do {
        for (unsigned stage = 0; stage < SHUFFLE_STAGES; stage++) {
            uint64_t low = index & half_mask;
            index = low << half_bits | ((index >> half_bits ^ mix(key + stage, low)) & half_mask);
        }
    } while (index >= count);
    return index;
}
