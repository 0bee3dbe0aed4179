/* What cipher.c needs of a volume's keys. Any thread. Derive into guarded memory. */
#pragma once

#include "client/crypto/keys.h"
#include "common/op.h"

#define BH_SEAL_KEY_BYTES 64
#define BH_CHUNK_KEY_MAX_BYTES 64

Bh__Cipher bh_keys_cipher(const struct bh_keys *keys);
void bh_keys_derive_seal_key(const struct bh_keys *keys, uint8_t key[BH_SEAL_KEY_BYTES]);
void bh_keys_derive_chunk_key(const struct bh_keys *keys, const uint8_t salt[BH_SALT_BYTES],
                              uint8_t *key, size_t key_bytes);
