#include "mds/realm/grant.h"

#include "common/capability.h"

#include <endian.h>
#include <string.h>
#include <time.h>

#define CAPABILITY_LIFE_SEC 3600

void bh_grant_mint(uint64_t family, uint32_t volume, uint64_t client, bool read_only,
                   uint32_t network, uint32_t key_generation, const uint8_t *key, uint8_t token[32],
                   uint8_t secret[32])
{
    struct bh_wire_capability capability = {
        .family = htole64(family),
        .client = htole64(client),
        .expires_sec = htole32((uint32_t)time(NULL) + CAPABILITY_LIFE_SEC),
        .volume = htole32(volume),
        .key_generation = htole16((uint16_t)key_generation),
        .rights = htole16(BH_WIRE_MAY_READ | (read_only ? 0 : BH_WIRE_MAY_WRITE)),
        .network = htole32(network),
    };
    memset(secret, 0, BH_WIRE_SECRET_BYTES);
    if (key)
        bh_capability_secret(&capability, key, secret);
    memcpy(token, &capability, sizeof(capability));
}

bool bh_grant_fits(const Bh__Chunk *chunk, size_t groups, uint32_t data_shards,
                   uint32_t parity_shards)
{
    if (chunk->group < 1 || chunk->group > groups || chunk->data_shards < 1 ||
        chunk->data_shards > data_shards || chunk->slots.len != chunk->data_shards + parity_shards)
        return false;
    uint32_t taken = 0;
    for (size_t shard = 0; shard < chunk->slots.len; shard++) {
        uint8_t slot = chunk->slots.data[shard];
        if (slot >= data_shards + parity_shards || (taken & 1U << slot))
            return false;
        taken |= 1U << slot;
    }
    return true;
}
