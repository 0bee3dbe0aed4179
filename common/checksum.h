/* CRC32C, and the checksums of the data plane. Values are in host byte order. Any thread. */
#pragma once

#include "proto/wire.h"

#include <stddef.h>
#include <stdint.h>

/* The standard CRC32C when `seed` is 0. Pass a result as `seed` to go on with more data. */
uint32_t bh_crc32c(uint32_t seed, const void *data, size_t length);

/*
 * Of the BH_UNIT_BYTES at `data`, bound to their place; `unit` counts within the shard. Never 0
 * for a unit of zeros, so a punched hole does not verify.
 */
uint32_t bh_unit_checksum(uint64_t chunk, uint32_t shard, uint32_t unit, const void *data);

/* A request's table_crc, from its checksums as they travel (little-endian). */
uint32_t bh_table_crc(const void *table, uint32_t unit_count);
