/*
 * A band is the same run of unit positions in each shard of one chunk, and so all that decoding
 * those positions can use. Shards are bits in masks. This is bookkeeping and arithmetic, no I/O.
 */
#pragma once

#include "common/stripe.h"

struct bh_band {
    const struct bh_geometry *geometry;
    uint32_t first_unit; /* within each shard */
    uint32_t unit_count;
    uint32_t wanted; /* their buffers are the caller's */
    uint8_t *buffers[BH_STRIPE_MAX_SHARDS];
    uint32_t arrived;                  /* shards that were read, or are known to be gone */
    uint32_t good[BH_SHARD_MAX_UNITS]; /* at each position, those of them that verified */
};

/*
 * Makes the next band of a range. `*cursor` starts at 0; false when nothing is left.
 * The band's other shards fit in `scratch_units`.
 */
bool bh_band_cut(struct bh_band *band, const struct bh_stripe_range *range, uint32_t scratch_units,
                 uint32_t *cursor);

uint32_t bh_band_all_shards(const struct bh_band *band);
uint32_t bh_band_scratch_units(const struct bh_band *band);
void bh_band_set_scratch(struct bh_band *band, uint8_t *scratch);

/* Records a shard that has landed in its buffer. False if some unit of it is damaged. */
bool bh_band_verify(struct bh_band *band, uint32_t shard, const __le32 *checksums);

/* How many more shards decoding would need if those in `hoped` came whole; 0 if it needs none. */
uint32_t bh_band_deficit(const struct bh_band *band, uint32_t hoped);

/* Fills the wanted units that did not verify. The deficit must be 0 with nothing hoped. */
void bh_band_decode(struct bh_band *band);
