/* A shard record's header block and an index entry, as recovery meets them. */
#include "server/target/index.h"

#include <endian.h>
#include <glib.h>

#define PACK 0x1122334455667788U
#define OFFSET 8192

static void examine(const uint8_t *block)
{
    struct bh_record record;
    if (bh_record_parse(block, PACK, OFFSET, &record) < 0)
        return;
    uint32_t units = le32toh(record.shape.shard_units);
    bh_assert(units > 0 && units <= BH_SHARD_MAX_UNITS);
    g_autofree uint8_t *whole = g_malloc0(bh_record_bytes(units));
    memcpy(whole, block, BH_RECORD_BLOCK_BYTES);
    (void)bh_record_intact(&record, whole);

    bh_record_seal(&record, PACK, OFFSET, whole);
    bh_assert(memcmp(whole, block, sizeof(struct bh_record_header)) == 0);
    bh_assert(bh_record_parse(block, PACK + 1, OFFSET, &record) == -EBADMSG);
    bh_assert(bh_record_parse(block, PACK, 0, &record) == -EBADMSG);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct bh_index_shard entry;
    if (bh_index_shard_parse(data, size, &entry) == 0)
        bh_assert(le32toh(entry.shape.shard_units) <= BH_SHARD_MAX_UNITS);

    g_autofree uint8_t *block = g_malloc0(BH_RECORD_BLOCK_BYTES);
    memcpy(block, data, MIN(size, BH_RECORD_BLOCK_BYTES));
    examine(block);

    /* No fuzzer guesses a CRC, so also seal a record of its choice, and then damage that. */
    struct bh_record record = {
        .shape = {.chunk_units = htole32(1), .shard_units = htole32(1), .data_shards = 1}};
    for (size_t i = 0; i + 1 < size; i += 2)
        ((uint8_t *)&record)[data[i] % sizeof record] = data[i + 1];
    if (le32toh(record.shape.shard_units) > BH_SHARD_MAX_UNITS)
        return 0;
    bh_record_seal(&record, PACK, OFFSET, block);
    examine(block);
    block[data[0] % sizeof(struct bh_record_header)] ^= data[size - 1];
    examine(block);
    return 0;
}
