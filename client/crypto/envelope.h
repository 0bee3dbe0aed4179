/* One key under another, in AES-256-GCM. This is a part of two stored formats. */
#pragma once

#include "client/crypto/secret.h"

#include <stdbool.h>
#include <stdint.h>

struct bh_envelope {
    uint8_t nonce[12];
    uint8_t key[BH_KEY_BYTES];
    uint8_t tag[16];
};

/* The associated data. */
struct bh_bound {
    const void *data;
    size_t length;
};

/* The caller has chosen the nonce. */
void bh_envelope_close(struct bh_envelope *envelope, const uint8_t outer[BH_KEY_BYTES],
                       struct bh_bound bound, const uint8_t inner[BH_KEY_BYTES]);
bool bh_envelope_open(const struct bh_envelope *envelope, const uint8_t outer[BH_KEY_BYTES],
                      struct bh_bound bound, uint8_t inner[BH_KEY_BYTES]);

/* HKDF-Expand with SHA-256. Every input key is uniformly random, so there is nothing to extract. */
void bh_key_expand(const uint8_t key[BH_KEY_BYTES], const void *info, size_t info_bytes,
                   uint8_t *output, size_t output_bytes);
