/*
 * Files' extents, and what they count in each chunk. A file's extents never overlap, and all lie
 * below its size. Any call may give -EIO.
 */
#pragma once

#include "mds/family/volume.h"

/* Bh__Extent, flat. */
struct bh_extent {
    uint64_t offset;
    uint64_t length;
    uint64_t chunk;
    uint32_t unit;
    uint32_t skip;
    uint32_t unit_number;
    uint8_t salt[BH_SALT_BYTES];
};

/* The units that hold any of its bytes. */
uint64_t bh_extent_units(const struct bh_volume *volume, const struct bh_extent *extent);
/* The part of `extent` from `offset` on. */
struct bh_extent bh_extent_tail(const struct bh_volume *volume, struct bh_extent extent,
                                uint64_t offset);
/* Its part within [offset, end), which it overlaps. */
struct bh_extent bh_extent_slice(const struct bh_volume *volume, struct bh_extent extent,
                                 uint64_t offset, uint64_t end);

/* The file's extent that ends at `end`. -ENOENT if there is none. */
int bh_extents_get(struct bh_volume *volume, uint64_t ino, uint64_t end, struct bh_extent *extent);

/*
 * Puts a valid extent, or with chunk 0 a hole, in place of what is there. `attr` has the size from
 * before, and gets its new allocated_bytes. -EFBIG if that is too much for one log entry.
 */
int bh_extents_write(struct bh_volume *volume, Bh__Attr *attr, const struct bh_extent *extent);

/*
 * Fills `extents` with the first that end after `offset`. Returns how many; fewer than `capacity`
 * only if that is all.
 */
int bh_extents_list(struct bh_volume *volume, const Bh__Attr *attr, uint64_t offset,
                    struct bh_extent *extents, int capacity);
/* The same, of those that start before `before`. */
int bh_extents_find(struct bh_volume *volume, const Bh__Attr *attr, uint64_t offset,
                    uint64_t before, struct bh_extent *found, int capacity);

/* For a deleted inode: removes some extents from `offset` on, and moves that. Returns how many. */
int bh_extents_purge(struct bh_volume *volume, uint64_t ino, uint64_t *offset);

/* The units that extents span in a chunk. One that two extents share counts twice. */
int bh_extents_chunk_units(struct bh_volume *volume, uint64_t chunk, uint64_t *units);
