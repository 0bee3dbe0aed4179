#include "common/checksum.h"

#include "common/error.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <limits.h>

/* ISA-L runs the bare shift register: it inverts neither the seed nor the result. */
static uint32_t shift_in(uint32_t state, const void *data, size_t length)
{
    bh_assert(length <= INT_MAX);
    return length ? crc32_iscsi((unsigned char *)data, (int)length, state) : state;
}

uint32_t bh_crc32c(uint32_t seed, const void *data, size_t length)
{
    return ~shift_in(~seed, data, length);
}

uint32_t bh_unit_checksum(uint64_t chunk, uint32_t shard, uint32_t unit, const void *data)
{
    const uint64_t place[2] = {htole64(chunk), htole64(shard | (uint64_t)unit << 32)};
    uint32_t seed = bh_crc32c(0, place, sizeof(place));

    /* Zeros permute the register's non-zero states, so the result must not be inverted. */
    return shift_in(seed ? seed : 1, data, BH_UNIT_BYTES);
}

uint32_t bh_table_crc(const void *table, uint32_t unit_count)
{
    return bh_crc32c(0, table, (size_t)unit_count * sizeof(__le32));
}
