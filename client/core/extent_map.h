/*
 * What a client knows of one file's bytes. A range is data in a chunk, or a hole, or absent from
 * the map, which means unknown. No I/O and no locking.
 */
#pragma once

#include "client/core/chunk.h"

struct bh_extent {
    uint64_t offset;
    uint64_t length;
    struct bh_chunk *chunk; /* NULL for a hole */
    uint32_t position;      /* of the first byte, in the chunk's plaintext */
    uint32_t number_shift;  /* added to a unit's place in the chunk, gives its number */
    uint8_t salt[BH_SALT_BYTES];
};

/* Zero is a map that knows nothing. */
struct bh_extent_map {
    GTree *tree;
};

static inline uint64_t bh_extent_end(const struct bh_extent *extent)
{
    return extent->offset + extent->length;
}

void bh_extent_map_clear(struct bh_extent_map *map);
size_t bh_extent_map_count(const struct bh_extent_map *map);

/* Both copy `extent` and take their own references to its chunk. */

/* Lays it over what is known. Returns how many of the bytes that it covers were known holes. */
uint64_t bh_extent_map_write(struct bh_extent_map *map, const struct bh_extent *extent);
/* Adds only the parts that are unknown. */
void bh_extent_map_fill(struct bh_extent_map *map, const struct bh_extent *extent);

/* The extent that holds `offset`, or NULL if that is unknown. Good until the map changes. */
const struct bh_extent *bh_extent_map_find(const struct bh_extent_map *map, uint64_t offset);
/* The one that starts where this one of the map's ends, or NULL if that is unknown. */
const struct bh_extent *bh_extent_map_next(const struct bh_extent *extent);

typedef bool bh_extent_test_fn(const struct bh_extent *extent, const void *context);
/* Makes all other ranges unknown. */
void bh_extent_map_keep(struct bh_extent_map *map, bh_extent_test_fn *keeps, const void *context);

/* How many bytes of the range are known to be data. */
uint64_t bh_extent_map_data_bytes(const struct bh_extent_map *map, uint64_t offset, uint64_t end);

/* The part of `extent` within a range that overlaps it. Takes no reference. */
struct bh_extent bh_extent_slice(const struct bh_extent *extent, uint64_t offset, uint64_t end);
/* Whether `next` goes on where `extent` stops, in the file and in the chunk. */
bool bh_extent_continues(const struct bh_extent *extent, const struct bh_extent *next);
