#include "server/target/record.h"

#include "common/checksum.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

bool bh_shape_valid(const struct bh_shape *shape, uint32_t shard)
{
    uint32_t width = (uint32_t)shape->data_shards + shape->parity_shards;
    if (shape->data_shards == 0 || width > BH_STRIPE_MAX_SHARDS || shard >= width)
        return false;

    uint64_t chunk_units = le32toh(shape->chunk_units);
    uint32_t units = le32toh(shape->shard_units);
    if (units == 0 || units > BH_SHARD_MAX_UNITS ||
        units != (chunk_units + shape->data_shards - 1) / shape->data_shards)
        return false;

    uint32_t taken = 0;
    for (uint32_t i = 0; i < width; i++) {
        if (shape->slots[i] >= BH_STRIPE_MAX_SHARDS || (taken >> shape->slots[i] & 1))
            return false;
        taken |= 1U << shape->slots[i];
    }
    return true;
}

static uint32_t header_crc(const struct bh_record_header *header, const uint8_t *block)
{
    uint32_t units = le32toh(header->shape.shard_units);
    uint32_t crc = bh_crc32c(0, header, offsetof(struct bh_record_header, crc));
    return bh_crc32c(crc, block + bh_record_table_offset(units), units * sizeof(__le32));
}

void bh_record_sum_units(uint64_t chunk, uint32_t shard, uint32_t units, uint8_t *block)
{
    for (uint32_t unit = 0; unit < units; unit++) {
        __le32 sum = htole32(bh_unit_checksum(chunk, shard, unit, block + bh_record_bytes(unit)));
        memcpy(block + bh_record_table_offset(units) + unit * sizeof sum, &sum, sizeof sum);
    }
}

void bh_record_seal(const struct bh_record *record, uint64_t pack, uint64_t offset, uint8_t *block)
{
    struct bh_record_header header = {
        .magic = htole32(BH_RECORD_MAGIC),
        .version = htole32(BH_RECORD_VERSION),
        .pack = htole64(pack),
        .offset = htole64(offset),
        .family = htole64(record->key.family),
        .chunk = htole64(record->key.chunk),
        .map_epoch = htole64(record->map_epoch),
        .shape = record->shape,
        .shard = htole32(record->key.shard),
    };
    header.crc = htole32(header_crc(&header, block));
    memset(block, 0, bh_record_table_offset(le32toh(record->shape.shard_units)));
    memcpy(block, &header, sizeof header);
}

int bh_record_parse(const uint8_t *block, uint64_t pack, uint64_t offset, struct bh_record *record)
{
    struct bh_record_header header;
    memcpy(&header, block, sizeof header);
    if (le32toh(header.magic) != BH_RECORD_MAGIC || le64toh(header.pack) != pack ||
        le64toh(header.offset) != offset)
        return -EBADMSG;

    uint32_t version = le32toh(header.version);
    header.version = htole32(BH_RECORD_VERSION);
    bool sound = bh_shape_valid(&header.shape, le32toh(header.shard)) &&
                 le32toh(header.crc) == header_crc(&header, block);
    /* If it verifies as our version, then the version field has rotted; it is not newer. */
    if (version > BH_RECORD_VERSION && !sound)
        return -EPROTONOSUPPORT;
    if (version != BH_RECORD_VERSION || !sound)
        return -EBADMSG;

    *record = (struct bh_record){
        .key = {le64toh(header.family), le64toh(header.chunk), le32toh(header.shard)},
        .shape = header.shape,
        .map_epoch = le64toh(header.map_epoch),
    };
    return 0;
}

bool bh_record_unit_intact(const struct bh_record *record, const uint8_t *block, uint32_t unit)
{
    const uint8_t *table = block + bh_record_table_offset(le32toh(record->shape.shard_units));
    __le32 stored;
    memcpy(&stored, table + unit * sizeof stored, sizeof stored);
    return le32toh(stored) == bh_unit_checksum(record->key.chunk, record->key.shard, unit,
                                               block + bh_record_bytes(unit));
}

bool bh_record_intact(const struct bh_record *record, const uint8_t *block)
{
    for (uint32_t unit = 0; unit < le32toh(record->shape.shard_units); unit++)
        if (!bh_record_unit_intact(record, block, unit))
            return false;
    return true;
}
