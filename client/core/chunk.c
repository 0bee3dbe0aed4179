#include "client/core/chunk.h"

#include "common/error.h"

struct bh_chunk *bh_chunk_new(enum bh_chunk_state state, size_t part_count)
{
    struct bh_chunk *chunk = g_malloc0(sizeof *chunk + part_count * sizeof chunk->parts[0]);
    chunk->references = 1;
    chunk->state = state;
    chunk->part_units = BH_CHUNK_MAX_UNITS;
    return chunk;
}

struct bh_chunk *bh_chunk_ref(struct bh_chunk *chunk)
{
    if (chunk)
        chunk->references++;
    return chunk;
}

void bh_chunk_unref(struct bh_chunk *chunk)
{
    if (!chunk || --chunk->references)
        return;
    bh_assert(!chunk->staging);
    g_free(chunk);
}
