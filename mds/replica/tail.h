/* The latest entries of a log, in memory, for members that lack them. */
#pragma once

#include "mds/store/position.h"

#include <glib.h>

/* A longer one empties the tail, so other members get it only in a copy of the store. */
#define BH_TAIL_ENTRY_MAX_BYTES (32U << 20)

struct bh_tail_entry {
    uint64_t epoch;
    GBytes *payload;
    uint64_t end_bytes; /* the size of all entries up to this one */
};

struct bh_tail {
    struct bh_position base; /* the entry before the first */
    uint64_t base_bytes;
    GArray *entries;
    guint first; /* those before it are trimmed */
};

void bh_tail_init(struct bh_tail *tail, struct bh_position base);
void bh_tail_destroy(struct bh_tail *tail);

void bh_tail_add(struct bh_tail *tail, uint64_t epoch, GBytes *payload);
/* Drops entries up to `through_index`, while it is larger than `keep_bytes`. */
void bh_tail_trim(struct bh_tail *tail, uint64_t through_index, uint64_t keep_bytes);

struct bh_position bh_tail_last(const struct bh_tail *tail);
/* Whether it is the base or one of the entries. */
bool bh_tail_has(const struct bh_tail *tail, struct bh_position position);

/* These take an index from the base to the last entry. */
struct bh_position bh_tail_position(const struct bh_tail *tail, uint64_t index);
uint64_t bh_tail_bytes_through(const struct bh_tail *tail, uint64_t index);
/* NULL after the last. */
const struct bh_tail_entry *bh_tail_after(const struct bh_tail *tail, uint64_t index);
