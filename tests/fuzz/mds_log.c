/* The input is tried as a log segment, with and without repaired checksums, as a batch and as a
 * catalog. */
#include "mds/store/batch.h"
#include "mds/store/catalog.h"
#include "mds/store/journal.h"

#include <endian.h>
#include <isa-l/crc.h>

#define PIECE_BYTES 96 /* of input for each block, so that a short input makes several entries */
#define MAX_BLOCKS 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever parses must come out the same when it is written again. */
static int parse_batch(void *context G_GNUC_UNUSED, const struct bh_journal_entry *entry,
                       struct bh_error *error G_GNUC_UNUSED)
{
    g_autoptr(GByteArray) again = g_byte_array_new();
    struct bh_slice rest = entry->payload;
    struct bh_slice writes;
    uint64_t database;
    int result;
    while ((result = bh_batch_next_section(&rest, &database, &writes)) > 0) {
        size_t start = bh_batch_begin_section(again, database);
        struct bh_write write;
        while ((result = bh_batch_next_write(&writes, &write)) > 0)
            bh_batch_add(again, &write);
        if (result < 0)
            return 0;
        bh_batch_end_section(again, start);
    }
    bh_assert(result < 0 ||
              (again->len == entry->payload.length &&
               (!again->len || memcmp(again->data, entry->payload.data, again->len) == 0)));
    return 0;
}

static void parse_segment(struct bh_slice segment)
{
    struct bh_journal_extent extent;
    struct bh_error error = {0};
    for (uint64_t applied = 0; applied < 4; applied++) {
        if (bh_journal_parse(segment, applied, parse_batch, NULL, &extent, &error))
            bh_assert(error.text[0]);
        else
            bh_assert(extent.valid_bytes < segment.length + BH_LOG_BLOCK_BYTES);
    }
}

static uint32_t checksum(void *data, size_t length)
{
    return htole32(crc32_iscsi(data, (int)length, 1));
}

static void repair_entry(uint8_t *block, size_t room_bytes)
{
    struct bh_log_entry_header *header = (struct bh_log_entry_header *)block;
    if (le32toh(header->length_bytes) <= room_bytes - sizeof *header)
        header->payload_crc = checksum(header + 1, le32toh(header->length_bytes));
    if (!header->crc)
        header->crc = checksum(header, offsetof(struct bh_log_entry_header, crc));
}

static void parse_catalog(const uint8_t *data, size_t size)
{
    const size_t summed_from = offsetof(struct bh_catalog_header, version);
    g_autofree struct bh_catalog_header *header = g_malloc0(MAX(size, sizeof *header));
    memcpy(header, data, size);
    memcpy(header->magic, BH_CATALOG_MAGIC, sizeof header->magic);
    header->crc = checksum((char *)header + summed_from, MAX(size, sizeof *header) - summed_from);
    g_auto(bh_catalog_t) catalog = {0};
    if (bh_catalog_parse((struct bh_slice){header, size}, &catalog) == 0)
        bh_assert(g_array_index(catalog.listings, struct bh_listing, 0).id == BH_STORE_FAMILY_DB);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    parse_catalog(data, size);
    parse_batch(NULL, &(struct bh_journal_entry){.payload = {data, size}}, NULL);
    parse_segment((struct bh_slice){data, size});

    size_t blocks = MIN((size + PIECE_BYTES - 1) / PIECE_BYTES, MAX_BLOCKS);
    size_t length = (1 + blocks) * BH_LOG_BLOCK_BYTES;
    g_autofree uint8_t *segment = g_malloc0(length);
    struct bh_log_segment_header header = {.version = htole32(BH_LOG_VERSION),
                                           .first_index = htole64(1)};
    memcpy(header.magic, BH_LOG_MAGIC, sizeof header.magic);
    header.crc = checksum(&header, offsetof(struct bh_log_segment_header, crc));
    memcpy(segment, &header, sizeof header);
    for (size_t i = blocks; i-- > 0;) {
        size_t offset = (1 + i) * BH_LOG_BLOCK_BYTES;
        memcpy(segment + offset, data + i * PIECE_BYTES, MIN(size - i * PIECE_BYTES, PIECE_BYTES));
        repair_entry(segment + offset, length - offset);
    }
    parse_segment((struct bh_slice){segment, length});
    return 0;
}
