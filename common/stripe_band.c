#include "common/stripe_band.h"

#include "common/checksum.h"
#include "common/erasure.h"
#include "common/fleet.h"

#include <endian.h>
#include <string.h>

uint32_t bh_band_all_shards(const struct bh_band *band)
{
    return (uint32_t)((1ULL << (band->geometry->data_shards + band->geometry->parity_shards)) - 1);
}

static uint32_t other_shards(const struct bh_band *band)
{
    return bh_band_all_shards(band) & ~band->wanted;
}

bool bh_band_cut(struct bh_band *band, const struct bh_stripe_range *range, uint32_t scratch_units,
                 uint32_t *cursor)
{
    uint32_t shard_units = bh_geometry_shard_units(range->geometry);
    uint32_t positions = MIN(range->unit_count, shard_units);
    if (*cursor == positions)
        return false;

    /* The range's units at offsets cursor, cursor + shard_units... share a position. */
    band->geometry = range->geometry;
    band->first_unit = (range->first_unit + *cursor) % shard_units;
    band->unit_count = MIN(positions - *cursor, shard_units - band->first_unit);
    band->wanted = band->arrived = 0;
    memset((void *)band->buffers, 0, sizeof(band->buffers));
    for (uint32_t offset = *cursor; offset < range->unit_count; offset += shard_units) {
        uint32_t shard = (range->first_unit + offset) / shard_units;
        band->wanted |= 1U << shard;
        if (range->shards)
            band->buffers[shard] = (uint8_t *)range->shards[offset / shard_units] +
                                   (size_t)band->first_unit * BH_UNIT_BYTES;
        else
            band->buffers[shard] = (uint8_t *)range->units + (size_t)offset * BH_UNIT_BYTES;
        band->unit_count = MIN(band->unit_count, range->unit_count - offset);
    }
    uint32_t others = (uint32_t)__builtin_popcount(other_shards(band));
    band->unit_count = MIN(band->unit_count, scratch_units / others);
    memset(band->good, 0, band->unit_count * sizeof(*band->good));
    *cursor += band->unit_count;
    return true;
}

uint32_t bh_band_scratch_units(const struct bh_band *band)
{
    return (uint32_t)__builtin_popcount(other_shards(band)) * band->unit_count;
}

void bh_band_set_scratch(struct bh_band *band, uint8_t *scratch)
{
    for (uint32_t shards = other_shards(band); shards; shards &= shards - 1) {
        band->buffers[__builtin_ctz(shards)] = scratch;
        scratch += (size_t)band->unit_count * BH_UNIT_BYTES;
    }
}

bool bh_band_verify(struct bh_band *band, uint32_t shard, const __le32 *checksums)
{
    bool whole = true;
    for (uint32_t i = 0; i < band->unit_count; i++) {
        const uint8_t *unit = band->buffers[shard] + (size_t)i * BH_UNIT_BYTES;
        if (le32toh(checksums[i]) ==
            bh_unit_checksum(band->geometry->chunk, shard, band->first_unit + i, unit))
            band->good[i] |= 1U << shard;
        else
            whole = false;
    }
    band->arrived |= 1U << shard;
    return whole;
}

uint32_t bh_band_deficit(const struct bh_band *band, uint32_t hoped)
{
    int deficit = 0;
    for (uint32_t i = 0; i < band->unit_count; i++) {
        uint32_t shards = band->good[i] | hoped;
        if (band->wanted & ~shards)
            deficit = MAX(deficit, band->geometry->data_shards - __builtin_popcount(shards));
    }
    return (uint32_t)deficit;
}

void bh_band_decode(struct bh_band *band)
{
    for (uint32_t start = 0, end = 0; start < band->unit_count; start = end) {
        uint32_t good = band->good[start];
        while (end < band->unit_count && band->good[end] == good)
            end++;
        if (!(band->wanted & ~good))
            continue;

        uint8_t *shards[BH_STRIPE_MAX_SHARDS] = {0};
        for (uint32_t used = good | band->wanted; used; used &= used - 1) {
            int shard = __builtin_ctz(used);
            shards[shard] = band->buffers[shard] + (size_t)start * BH_UNIT_BYTES;
        }
        bh_erasure_decode(band->geometry->data_shards, band->geometry->parity_shards,
                          (size_t)(end - start) * BH_UNIT_BYTES, shards, good,
                          band->wanted & ~good);
    }
}
