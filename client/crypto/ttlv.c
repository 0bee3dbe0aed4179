#include "client/crypto/ttlv.h"

#include "common/error.h"

#include <endian.h>
#include <string.h>

static uint32_t load(const uint8_t *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return be32toh(value);
}

static void store(uint8_t *bytes, uint32_t value)
{
    value = htobe32(value);
    memcpy(bytes, &value, sizeof value);
}

static uint64_t padded(uint64_t length)
{
    return (length + 7) / 8 * 8;
}

uint64_t bh_ttlv_measure(const uint8_t header[BH_TTLV_HEADER_BYTES])
{
    return BH_TTLV_HEADER_BYTES + padded(load(header + 4));
}

static bool suits(unsigned type, size_t length)
{
    switch (type) {
    case BH_TTLV_INTEGER:
    case BH_TTLV_ENUMERATION:
    case BH_TTLV_INTERVAL:
        return length == 4;
    case BH_TTLV_LONG_INTEGER:
    case BH_TTLV_BOOLEAN:
    case BH_TTLV_DATE_TIME:
        return length == 8;
    case BH_TTLV_STRUCTURE:
    case BH_TTLV_BIG_INTEGER:
        return length % 8 == 0;
    default:
        return type == BH_TTLV_TEXT || type == BH_TTLV_BYTES;
    }
}

bool bh_ttlv_next(struct bh_ttlv *structure, struct bh_ttlv *member)
{
    if (structure->type != BH_TTLV_STRUCTURE || structure->length < BH_TTLV_HEADER_BYTES)
        return false;
    const uint8_t *header = structure->value;
    uint64_t size = bh_ttlv_measure(header);
    if (size > structure->length || !suits(header[3], load(header + 4)))
        return false;
    *member = (struct bh_ttlv){load(header) >> 8, header[3], header + BH_TTLV_HEADER_BYTES,
                               load(header + 4)};
    structure->value += size;
    structure->length -= size;
    return true;
}

bool bh_ttlv_parse(const uint8_t *data, size_t length, struct bh_ttlv *item)
{
    struct bh_ttlv whole = {0, BH_TTLV_STRUCTURE, data, length};
    if (!bh_ttlv_next(&whole, item) || whole.length)
        return false;
    struct bh_ttlv open[BH_TTLV_MAX_DEPTH] = {*item};
    for (unsigned depth = item->type == BH_TTLV_STRUCTURE; depth;) {
        struct bh_ttlv member;
        if (!open[depth - 1].length) {
            depth--;
        } else if (!bh_ttlv_next(&open[depth - 1], &member)) {
            return false;
        } else if (member.type == BH_TTLV_STRUCTURE) {
            if (depth == BH_TTLV_MAX_DEPTH)
                return false;
            open[depth++] = member;
        }
    }
    return true;
}

struct bh_ttlv bh_ttlv_find(struct bh_ttlv structure, uint32_t tag, enum bh_ttlv_type type)
{
    for (struct bh_ttlv member; bh_ttlv_next(&structure, &member);)
        if (member.tag == tag && member.type == type)
            return member;
    return (struct bh_ttlv){0};
}

uint32_t bh_ttlv_number(struct bh_ttlv item, uint32_t otherwise)
{
    bool numeric = item.type == BH_TTLV_INTEGER || item.type == BH_TTLV_ENUMERATION;
    return numeric ? load(item.value) : otherwise;
}

bool bh_ttlv_is_text(struct bh_ttlv item, const char *text)
{
    return item.type == BH_TTLV_TEXT && item.length == strlen(text) &&
           !memcmp(item.value, text, item.length);
}

static void put(struct bh_ttlv_writer *writer, uint32_t tag, enum bh_ttlv_type type,
                const void *value, size_t length)
{
    size_t size = BH_TTLV_HEADER_BYTES + padded(length);
    bh_assert(size <= writer->size - writer->length);
    uint8_t *item = memset(writer->data + writer->length, 0, size);
    store(item, tag << 8 | type);
    store(item + 4, (uint32_t)length);
    memcpy(item + BH_TTLV_HEADER_BYTES, value, length);
    writer->length += size;
}

void bh_ttlv_begin(struct bh_ttlv_writer *writer, uint32_t tag)
{
    bh_assert(writer->depth < BH_TTLV_MAX_DEPTH);
    put(writer, tag, BH_TTLV_STRUCTURE, "", 0);
    writer->starts[writer->depth++] = writer->length;
}

void bh_ttlv_end(struct bh_ttlv_writer *writer)
{
    bh_assert(writer->depth);
    size_t start = writer->starts[--writer->depth];
    store(writer->data + start - 4, (uint32_t)(writer->length - start));
}

void bh_ttlv_put_integer(struct bh_ttlv_writer *writer, uint32_t tag, uint32_t value)
{
    put(writer, tag, BH_TTLV_INTEGER, &(uint32_t){htobe32(value)}, sizeof value);
}

void bh_ttlv_put_enumeration(struct bh_ttlv_writer *writer, uint32_t tag, uint32_t value)
{
    put(writer, tag, BH_TTLV_ENUMERATION, &(uint32_t){htobe32(value)}, sizeof value);
}

void bh_ttlv_put_text(struct bh_ttlv_writer *writer, uint32_t tag, const char *text)
{
    put(writer, tag, BH_TTLV_TEXT, text, strlen(text));
}

void bh_ttlv_put_bytes(struct bh_ttlv_writer *writer, uint32_t tag, const void *data, size_t length)
{
    put(writer, tag, BH_TTLV_BYTES, data, length);
}
