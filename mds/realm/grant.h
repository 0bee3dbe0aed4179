/* What a StorageSet lets a client do, whether the realm or a mirror of it is asked. */
#pragma once

#include "proto/storage.pb-c.h"

#include <stdbool.h>

/* With no `key`, the capability opens nothing. */
void bh_grant_mint(uint64_t family, uint32_t volume, uint64_t client, bool read_only,
                   uint32_t network, uint32_t key_generation, const uint8_t *key, uint8_t token[32],
                   uint8_t secret[32]);

/* Whether the chunk's group and slots exist, and it has all parities. */
bool bh_grant_fits(const Bh__Chunk *chunk, size_t groups, uint32_t data_shards,
                   uint32_t parity_shards);
