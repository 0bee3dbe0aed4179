#include "mds/store/batch.h"

#include "mds/store/format.h"

#include <endian.h>

size_t bh_batch_begin_section(GByteArray *batch, uint64_t database)
{
    struct bh_batch_section section = {.database = htole64(database)};
    g_byte_array_append(batch, (const guint8 *)&section, sizeof section);
    return batch->len;
}

void bh_batch_add(GByteArray *batch, const struct bh_write *write)
{
    struct bh_batch_write header = {
        .key_bytes = htole32(write->key.length),
        .value_bytes = htole32(write->deletes ? BH_BATCH_DELETE : write->value.length)};
    g_byte_array_append(batch, (const guint8 *)&header, sizeof header);
    g_byte_array_append(batch, write->key.data, write->key.length);
    if (!write->deletes)
        g_byte_array_append(batch, write->value.data, write->value.length);
}

void bh_batch_end_section(GByteArray *batch, size_t start)
{
    __le64 length_bytes = htole64(batch->len - start);
    memcpy(batch->data + start - sizeof length_bytes, &length_bytes, sizeof length_bytes);
}

static bool take(struct bh_slice *rest, uint64_t length, struct bh_slice *taken)
{
    if (length > rest->length)
        return false;
    *taken = (struct bh_slice){rest->data, length};
    *rest = (struct bh_slice){(const char *)rest->data + length, rest->length - length};
    return true;
}

static bool take_header(struct bh_slice *rest, void *header, size_t length)
{
    struct bh_slice taken;
    if (!take(rest, length, &taken))
        return false;
    memcpy(header, taken.data, length);
    return true;
}

int bh_batch_next_section(struct bh_slice *rest, uint64_t *database, struct bh_slice *writes)
{
    if (!rest->length)
        return 0;
    struct bh_batch_section section;
    if (!take_header(rest, &section, sizeof section) ||
        !take(rest, le64toh(section.length_bytes), writes))
        return -EUCLEAN;
    *database = le64toh(section.database);
    return 1;
}

int bh_batch_next_write(struct bh_slice *rest, struct bh_write *write)
{
    if (!rest->length)
        return 0;
    struct bh_batch_write header;
    if (!take_header(rest, &header, sizeof header))
        return -EUCLEAN;
    uint32_t key_bytes = le32toh(header.key_bytes);
    write->deletes = le32toh(header.value_bytes) == BH_BATCH_DELETE;
    uint32_t value_bytes = write->deletes ? 0 : le32toh(header.value_bytes);
    if (!key_bytes || key_bytes > BH_STORE_KEY_MAX_BYTES ||
        value_bytes > BH_STORE_VALUE_MAX_BYTES || !take(rest, key_bytes, &write->key) ||
        !take(rest, value_bytes, &write->value))
        return -EUCLEAN;
    return 1;
}
