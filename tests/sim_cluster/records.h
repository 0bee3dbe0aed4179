/* What the two families keep in their replicated logs. */
#pragma once

#include "mds/realm/repair.h"
#include "tests/sim_cluster/sim.h"

#define GROUPS 2
#define MAX_WIDTH 5
#define MAX_TARGETS 32 /* ids, from 1; a node has one at a time */
#define FILES 6
#define RANGE_CHUNKS 4 /* that a client uses of each range of ids */
#define MAX_CHUNKS 256 /* the first range is never granted */

struct tally {
    uint32_t last_number; /* recognises a retry */
    uint32_t applied;
};

/* The realm's, and each version of it is also a map. */
struct map {
    uint64_t epoch;
    struct bh_repair_slot slots[GROUPS][MAX_WIDTH];
    uint64_t fences[GROUPS];
    uint8_t targets[MAX_NODES]; /* each node's present one; its earlier ones are lost */
    bool leaving[MAX_NODES];
};

struct open_ids {
    uint32_t last_number;
    uint32_t first;
    uint32_t end;
};

struct volume {
    uint32_t range_count; /* granted so far */
    struct open_ids open[MAX_CLIENTS];
    uint32_t files[FILES]; /* each is one chunk, or 0 */
};

struct records {
    struct tally tallies[MAX_CLIENTS];
    union {
        struct map map;
        struct volume volume;
    };
};
