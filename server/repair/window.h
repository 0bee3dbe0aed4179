/*
 * One page from each target of a group, all from the same place on, merged over the run of chunks
 * that every one of them covers. Pages are distrusted. No I/O; one thread.
 */
#pragma once

#include "common/stripe.h"
#include "server/target/target.h"

/* After every real chunk. */
#define BH_CHUNK_KEY_END ((struct bh_chunk_key){UINT64_MAX, UINT64_MAX})

static inline struct bh_chunk_key bh_chunk_key_first(uint32_t storageset)
{
    return (struct bh_chunk_key){(uint64_t)storageset << 32, 0};
}

static inline bool bh_chunk_key_before(struct bh_chunk_key a, struct bh_chunk_key b)
{
    return a.family != b.family ? a.family < b.family : a.chunk < b.chunk;
}

static inline bool bh_chunk_key_is_end(struct bh_chunk_key key)
{
    return !bh_chunk_key_before(key, BH_CHUNK_KEY_END);
}

struct bh_window {
    uint32_t group;
    struct bh_chunk_key from;
    struct bh_chunk_key end; /* not included; where the next window starts */
    struct bh_answers answers;
    GArray *sightings;
};

/* A chunk that has a shard in the slot that was asked about. */
struct bh_listed {
    uint64_t family;
    struct bh_geometry geometry;
    uint32_t shard;
    uint32_t slots;       /* all of the chunk's, as a mask */
    uint32_t found_slots; /* those whose holder or former holder has its shard */
    bool with_former;
    bool present; /* on the slot's holder; if so, the next two are of that copy */
    bool damaged;
    uint64_t map_epoch;
};

void bh_window_init(struct bh_window *window, uint32_t group, struct bh_chunk_key from);
void bh_window_clear(struct bh_window *window);

/* The answer of a slot's holder, or of its former holder. -EPROTO, and no change, if malformed. */
int bh_window_add(struct bh_window *window, uint32_t slot, bool former, const void *units,
                  uint32_t unit_count);

/*
 * Each struct bh_listed, in order, for g_array_unref. Chunks that do not fit the view's code are
 * left out, since no MDS commits them.
 */
GArray *bh_window_chunks(struct bh_window *window, const struct bh_group_view *view, uint32_t slot);

static inline struct bh_chunk_key bh_listed_key(const struct bh_listed *listed)
{
    return (struct bh_chunk_key){listed->family, listed->geometry.chunk};
}

/* Of each of its shards. */
uint32_t bh_listed_units(const struct bh_listed *listed);
