/* What is worth compacting, and how a new chunk is laid out. No I/O and no clock. */
#pragma once

#include "common/stripe.h"

/* A job of costly chunks must free this many blocks, so each one brings the end nearer. */
#define BH_COMPACT_MIN_GAIN_BLOCKS 64

/* A StorageSet's. */
struct bh_code {
    uint32_t data_shards;
    uint32_t parity_shards;
};

uint32_t bh_code_max_units(struct bh_code code);
/* The 4 KiB blocks that a chunk takes on a full stripe, with padding, parity and headers. */
uint64_t bh_code_blocks(struct bh_code code, uint32_t units);
/* Whether it takes over 4/3 of what its live units would in a large chunk. */
bool bh_code_is_costly(struct bh_code code, uint32_t units, uint32_t live_units);
bool bh_code_is_narrow(struct bh_code code, uint32_t units, uint32_t data_shards);
/* Whether some group takes new chunks, and has all its targets. */
bool bh_code_has_full_stripe(const Bh__StorageMap *map);

/* Bytes of a file, and the units that hold them. */
struct bh_stretch {
    uint64_t ino;
    uint64_t offset;
    uint64_t length;
    uint64_t chunk;
    uint64_t anchor; /* the offset that the chunk's first byte would have, modulo 2^64 */
    uint32_t unit;
    uint32_t units;
    uint32_t new_unit;
    bool stays; /* it cannot be moved */
};

/* These reorder an array of the stretches of one chunk. */

/* Counts each unit once. */
uint32_t bh_stretches_units(GArray *stretches);
/* Whether a unit lies at two places, as after a copy. One that a write has split does not. */
bool bh_stretches_are_copied(GArray *stretches);

enum bh_scatter {
    BH_SCATTER_NONE,
    BH_SCATTER_CURABLE,
    BH_SCATTER_STUCK, /* by the stretches that stay */
};

/* For the stretches of a window, in order. */
enum bh_scatter bh_stretches_scatter(const GArray *stretches);

/* Units that lie together in a source, and will in the new chunk. */
struct bh_run {
    uint64_t chunk;
    uint32_t unit;
    uint32_t units;
};

/*
 * Sorts the stretches by file and offset, and sets new_unit in that order. Those that have units
 * in common keep them in common. Appends the struct bh_run to read, and returns their units.
 */
uint32_t bh_stretches_lay_out(GArray *stretches, GArray *runs);
