/* KMIP's encoding: tag, type, length, value. Nothing here allocates, so keys stay where they are.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BH_TTLV_HEADER_BYTES 8
#define BH_TTLV_MAX_DEPTH 16

enum bh_ttlv_type {
    BH_TTLV_STRUCTURE = 1,
    BH_TTLV_INTEGER = 2,
    BH_TTLV_LONG_INTEGER = 3,
    BH_TTLV_BIG_INTEGER = 4,
    BH_TTLV_ENUMERATION = 5,
    BH_TTLV_BOOLEAN = 6,
    BH_TTLV_TEXT = 7,
    BH_TTLV_BYTES = 8,
    BH_TTLV_DATE_TIME = 9,
    BH_TTLV_INTERVAL = 10,
};

/* Borrows its value. All zeros is an item that is absent, and has no members. */
struct bh_ttlv {
    uint32_t tag;
    enum bh_ttlv_type type;
    const uint8_t *value;
    size_t length;
};

/* The size of the whole item that begins so. */
uint64_t bh_ttlv_measure(const uint8_t header[BH_TTLV_HEADER_BYTES]);
/* Whether the data is exactly one item, well formed throughout. */
bool bh_ttlv_parse(const uint8_t *data, size_t length, struct bh_ttlv *item);
/* Takes the first member off a structure. False at its end. */
bool bh_ttlv_next(struct bh_ttlv *structure, struct bh_ttlv *member);
/* The first member with this tag and type, or an absent one. */
struct bh_ttlv bh_ttlv_find(struct bh_ttlv structure, uint32_t tag, enum bh_ttlv_type type);
/* An integer's or enumeration's value, or else `otherwise`. */
uint32_t bh_ttlv_number(struct bh_ttlv item, uint32_t otherwise);
bool bh_ttlv_is_text(struct bh_ttlv item, const char *text);

/* The caller has bounded what it writes, and all of that fits. */
struct bh_ttlv_writer {
    uint8_t *data;
    size_t size;
    size_t length;
    unsigned depth;
    size_t starts[BH_TTLV_MAX_DEPTH];
};

void bh_ttlv_begin(struct bh_ttlv_writer *writer, uint32_t tag);
void bh_ttlv_end(struct bh_ttlv_writer *writer);
void bh_ttlv_put_integer(struct bh_ttlv_writer *writer, uint32_t tag, uint32_t value);
void bh_ttlv_put_enumeration(struct bh_ttlv_writer *writer, uint32_t tag, uint32_t value);
void bh_ttlv_put_text(struct bh_ttlv_writer *writer, uint32_t tag, const char *text);
void bh_ttlv_put_bytes(struct bh_ttlv_writer *writer, uint32_t tag, const void *data,
                       size_t length);
