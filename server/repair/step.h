/* Putting one window of a post right: the unit of work of rebuilds and scrubs alike. */
#pragma once

#include "server/repair/lister.h"

#include <stdatomic.h>

#define BH_STEP_MAX_PAGE_UNITS 16

struct bh_step {
    /* The caller's. */
    struct bh_chunk_key from;
    uint32_t page_units;
    bool verify_all;              /* else only copies from before the post's assignment */
    bool patient;                 /* a shard that the former holder lists is not yet given up */
    _Atomic uint64_t *done_bytes; /* rises by each record that needs nothing more */

    struct bh_chunk_key next; /* BH_CHUNK_KEY_END after the last window */
    /* Each shard in the window is on stable storage, or dead, or beyond repair for good. */
    bool complete;
    struct bh_error obstacle; /* if it is not */
    bool inspected; /* if not, the target's own shards were not looked at, and `next` is the end */
    uint64_t verified_bytes;
    uint64_t stored_shards;
};

void bh_step_run(struct bh_agent *agent, const struct bh_scene *scene, struct bh_step *step);
