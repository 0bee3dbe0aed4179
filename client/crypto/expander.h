/*
 * bh_key_expand for a key that is used very often: a file may have a salt for every unit. Both
 * calls leave traces of keys on the stack, for the caller to wipe.
 */
#pragma once

#include "client/crypto/envelope.h"

#include <openssl/sha.h>

/* HMAC's two hashes, each past its padded key. As secret as the key. */
struct bh_expander {
    SHA256_CTX inner;
    SHA256_CTX outer;
};

void bh_expander_init(struct bh_expander *expander, const uint8_t key[BH_KEY_BYTES]);
/* Any thread. `output_bytes` is a multiple of 32. */
void bh_expander_expand(const struct bh_expander *expander, const void *info, size_t info_bytes,
                        uint8_t *output, size_t output_bytes);
