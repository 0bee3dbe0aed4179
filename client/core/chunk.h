/* A chunk as the client knows it: still in its memory, or stored. Guarded by the client's lock. */
#pragma once

#include "common/op.h"
#include "common/stripe.h"

#include <glib.h>

#define BH_CHUNK_MAX_PARTS (BH_CHUNK_MAX_UNITS / BH_SHARD_MAX_UNITS)

enum bh_chunk_state {
    BH_CHUNK_OPEN,    /* takes writes */
    BH_CHUNK_CLOSED,  /* waits for writes under way */
    BH_CHUNK_SEALING, /* with a sealer */
    BH_CHUNK_STORED,
    BH_CHUNK_LOST,
};

struct bh_chunk {
    uint32_t references;
    _Atomic enum bh_chunk_state state;
    _Atomic bool doubted; /* a read of it has failed, so whoever else names it asks the MDS first */
    uint64_t last_change; /* the latest number in the journal that names it, or 0 */
    struct bh_staging *staging; /* NULL once nothing needs it, and for chunks from the MDS */
    /*
     * When failed nodes leave only a narrow stripe, what was gathered as one chunk is stored as
     * several. Each but the last has part_units, a multiple of BH_SHARD_MAX_UNITS. Neither field
     * changes once the chunk is stored.
     */
    uint32_t part_units;
    struct bh_geometry parts[];
};

struct bh_chunk *bh_chunk_new(enum bh_chunk_state state, size_t part_count);
struct bh_chunk *bh_chunk_ref(struct bh_chunk *chunk);
void bh_chunk_unref(struct bh_chunk *chunk);
