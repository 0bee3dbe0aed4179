#include "common/erasure.h"
#include "common/stripe.h"

#include <string.h>

int bh_geometry_from_proto(struct bh_geometry *geometry, const Bh__Chunk *chunk)
{
    size_t shards = chunk->slots.len;
    uint32_t k = chunk->data_shards;
    if (shards > BH_STRIPE_MAX_SHARDS || k >= shards ||
        bh_erasure_check(k, (uint32_t)shards - k, NULL))
        return -EPROTO;
    if (!chunk->units || chunk->units > BH_CHUNK_MAX_UNITS || chunk->units > k * BH_SHARD_MAX_UNITS)
        return -EPROTO;

    uint32_t used = 0;
    for (size_t shard = 0; shard < shards; shard++) {
        uint8_t slot = chunk->slots.data[shard];
        if (slot >= BH_STRIPE_MAX_SHARDS || used >> slot & 1)
            return -EPROTO;
        used |= 1U << slot;
    }

    memset(geometry, 0, sizeof(*geometry));
    geometry->chunk = chunk->stored_as ?: chunk->id; /* what its shards are called */
    geometry->group = chunk->group;
    geometry->units = chunk->units;
    geometry->data_shards = (uint8_t)k;
    geometry->parity_shards = (uint8_t)(shards - k);
    memcpy(geometry->slots, chunk->slots.data, shards);
    return 0;
}

void bh_geometry_to_proto(struct bh_geometry *geometry, Bh__Chunk *chunk)
{
    bh__chunk__init(chunk);
    chunk->id = geometry->chunk;
    chunk->group = geometry->group;
    chunk->units = geometry->units;
    chunk->data_shards = geometry->data_shards;
    chunk->slots.data = geometry->slots;
    chunk->slots.len = (size_t)geometry->data_shards + geometry->parity_shards;
}
