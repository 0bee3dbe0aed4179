/* One compaction job: runs of ciphertext out of old chunks, and into a new one. One thread. */
#pragma once

#include "common/stripe.h"
#include "proto/compact.pb-c.h"

/* Every run has a unit, so a job has no more runs than this, and no more sources. */
#define BH_MOVE_MAX_RUNS BH_CHUNK_MAX_UNITS

struct bh_move {
    uint32_t source_count;
    uint32_t run_count;
    struct bh_geometry sources[BH_MOVE_MAX_RUNS];
    struct bh_stripe_range runs[BH_MOVE_MAX_RUNS]; /* by source */

    /* The id and the length at first, and the rest once it is stored. */
    struct bh_geometry written;
    bool stored;
    bool left_shards;
    uint32_t unreadable_count;
    uint32_t unreadable[BH_MOVE_MAX_RUNS];
};

/*
 * Takes a job that is distrusted, and lays its runs out in `buffer`. -EPROTO if it is malformed or
 * has more than `max_units`; even then, the move can be reported.
 */
int bh_move_prepare(struct bh_move *move, const Bh__CompactJob *job, uint8_t *buffer,
                    uint32_t max_units);

/*
 * Fills the buffer. A source that is gone, or damaged beyond its parity, is noted and leaves zeros.
 * -EIO if all are; else as bh_stripe_read. It may be tried again.
 */
int bh_move_read(struct bh_move *move, struct bh_fleet *fleet, const struct bh_cancel *cancel);

/* As bh_stripe_write, and only once. */
int bh_move_write(struct bh_move *move, struct bh_fleet *fleet, uint8_t *buffer,
                  const struct bh_cancel *cancel);

/* The report borrows from the move and from `written`. */
Bh__CompactReport bh_move_report(struct bh_move *move, Bh__Chunk *written);
