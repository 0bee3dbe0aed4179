#include "common/capability.h"

#include "common/error.h"

#include <sodium.h>
#include <stddef.h>
#include <string.h>

#define SIGNED_BYTES offsetof(struct bh_wire_request, mac)

_Static_assert(BH_WIRE_MAC_BYTES == crypto_verify_16_BYTES, "the comparison covers the MAC");

void bh_capability_secret(const struct bh_wire_capability *capability,
                          const uint8_t key[BH_STORAGESET_KEY_BYTES],
                          uint8_t secret[BH_WIRE_SECRET_BYTES])
{
    int rc = crypto_generichash_blake2b(secret, BH_WIRE_SECRET_BYTES, (const uint8_t *)capability,
                                        sizeof(*capability), key, BH_STORAGESET_KEY_BYTES);
    bh_assert(rc == 0);
}

static void compute_mac(const struct bh_wire_request *request, const uint8_t *nonce,
                        const uint8_t *secret, uint8_t mac[BH_WIRE_MAC_BYTES])
{
    uint8_t message[BH_WIRE_NONCE_BYTES + SIGNED_BYTES];
    memcpy(message, nonce, BH_WIRE_NONCE_BYTES);
    memcpy(message + BH_WIRE_NONCE_BYTES, request, SIGNED_BYTES);
    uint8_t digest[BH_WIRE_DIGEST_BYTES];
    int rc = crypto_generichash_blake2b(digest, sizeof(digest), message, sizeof(message), secret,
                                        BH_WIRE_SECRET_BYTES);
    bh_assert(rc == 0);
    memcpy(mac, digest, BH_WIRE_MAC_BYTES);
}

void bh_request_sign(struct bh_wire_request *request, const uint8_t nonce[BH_WIRE_NONCE_BYTES],
                     const uint8_t secret[BH_WIRE_SECRET_BYTES])
{
    compute_mac(request, nonce, secret, request->mac);
}

bool bh_request_verify(const struct bh_wire_request *request,
                       const uint8_t nonce[BH_WIRE_NONCE_BYTES],
                       const uint8_t secret[BH_WIRE_SECRET_BYTES])
{
    uint8_t expected[BH_WIRE_MAC_BYTES];
    compute_mac(request, nonce, secret, expected);
    return crypto_verify_16(expected, request->mac) == 0;
}
