/*
 * Decides when a chunk of small files is worth fetching whole. Shuffled reads of a data set far
 * larger than the cache must not do that, so beyond a first allowance it is paid for by reads: over
 * time, no more is fetched ahead than twice what small files' readers ask for. No I/O and no
 * locking.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BH_NEIGHBOURS_CHUNKS 32

struct bh_neighbours {
    struct bh_neighbourhood {
        uint64_t chunk;
        uint64_t used_tick;
        uint32_t misses;
    } recent[BH_NEIGHBOURS_CHUNKS];
    uint64_t tick;
    uint64_t credit_units;
    uint64_t allowance_units;
};

void bh_neighbours_init(struct bh_neighbours *neighbours, uint64_t allowance_units);

/* Forfeits the credit beyond `units`, and so rules out longer chunks for now. */
void bh_neighbours_limit(struct bh_neighbours *neighbours, uint64_t units);

/* A read found its units fetched already. */
void bh_neighbours_hit(struct bh_neighbours *neighbours, uint32_t units);
/* A read did not. Returns whether to fetch the chunk. */
bool bh_neighbours_miss(struct bh_neighbours *neighbours, uint64_t chunk, uint32_t chunk_units,
                        uint32_t units);
