/* Who may ask what of a storage node. Any thread; sodium_init must have run. */
#pragma once

#include "proto/wire.h"

#include <stdbool.h>
#include <stdint.h>

#define BH_STORAGESET_KEY_BYTES 32

void bh_capability_secret(const struct bh_wire_capability *capability,
                          const uint8_t key[BH_STORAGESET_KEY_BYTES],
                          uint8_t secret[BH_WIRE_SECRET_BYTES]);

/* Fills request->mac. `nonce` is that of the connection's hello. */
void bh_request_sign(struct bh_wire_request *request, const uint8_t nonce[BH_WIRE_NONCE_BYTES],
                     const uint8_t secret[BH_WIRE_SECRET_BYTES]);

/* Checks the MAC in constant time, and nothing else: not expiry, rights or the sequence. */
bool bh_request_verify(const struct bh_wire_request *request,
                       const uint8_t nonce[BH_WIRE_NONCE_BYTES],
                       const uint8_t secret[BH_WIRE_SECRET_BYTES]);
