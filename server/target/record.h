/* Shard records in memory: making and checking them. No I/O; any thread. */
#pragma once

#include "server/target/format.h"

#include <stdbool.h>
#include <stdint.h>

struct bh_shard_key {
    uint64_t family;
    uint64_t chunk;
    uint32_t shard;
};

struct bh_record {
    struct bh_shard_key key;
    struct bh_shape shape;
    uint64_t map_epoch;
};

static inline size_t bh_record_bytes(uint32_t units)
{
    return BH_RECORD_BLOCK_BYTES + (size_t)units * BH_UNIT_BYTES;
}

/* Where in a record's block its checksums start. */
static inline size_t bh_record_table_offset(uint32_t units)
{
    return BH_RECORD_BLOCK_BYTES - (size_t)units * sizeof(__le32);
}

/* Whether the sizes agree, the slots are distinct and `shard` is one of the stripe. */
bool bh_shape_valid(const struct bh_shape *shape, uint32_t shard);

/* Puts into `block` the checksums of the units that follow it. */
void bh_record_sum_units(uint64_t chunk, uint32_t shard, uint32_t units, uint8_t *block);

/* Fills all of `block` but the checksums, which must be in place. */
void bh_record_seal(const struct bh_record *record, uint64_t pack, uint64_t offset, uint8_t *block);

/*
 * Reads the block found at `offset` of `pack`. -EBADMSG unless it is a header that was written
 * there, and -EPROTONOSUPPORT if it is one of a newer version.
 */
int bh_record_parse(const uint8_t *block, uint64_t pack, uint64_t offset, struct bh_record *record);

/* Whether one, or all, of the units that follow `block` match the checksums in it. */
bool bh_record_unit_intact(const struct bh_record *record, const uint8_t *block, uint32_t unit);
bool bh_record_intact(const struct bh_record *record, const uint8_t *block);
