/*
 * EVP allocates for each hash, outside guarded memory, and libsodium does not use the processor's
 * SHA instructions. OpenSSL's old calls have neither fault.
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "client/crypto/expander.h"

#include <string.h>

#define INNER_PAD 0x36
#define OUTER_PAD 0x5c

static void start_hash(SHA256_CTX *hash, const uint8_t key[BH_KEY_BYTES], uint8_t pad)
{
    uint8_t block[SHA256_CBLOCK];
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = pad ^ (i < BH_KEY_BYTES ? key[i] : 0);
    SHA256_Init(hash);
    SHA256_Update(hash, block, sizeof block);
    explicit_bzero(block, sizeof block);
}

void bh_expander_init(struct bh_expander *expander, const uint8_t key[BH_KEY_BYTES])
{
    start_hash(&expander->inner, key, INNER_PAD);
    start_hash(&expander->outer, key, OUTER_PAD);
}

void bh_expander_expand(const struct bh_expander *expander, const void *info, size_t info_bytes,
                        uint8_t *output, size_t output_bytes)
{
    const size_t block_bytes = SHA256_DIGEST_LENGTH;
    bh_assert(output_bytes % block_bytes == 0);
    SHA256_CTX hash;
    uint8_t number = 1;
    for (uint8_t *block = output; block < output + output_bytes; block += block_bytes, number++) {
        hash = expander->inner;
        if (block > output)
            SHA256_Update(&hash, block - block_bytes, block_bytes);
        SHA256_Update(&hash, info, info_bytes);
        SHA256_Update(&hash, &number, 1);
        SHA256_Final(block, &hash);
        hash = expander->outer;
        SHA256_Update(&hash, block, block_bytes);
        SHA256_Final(block, &hash);
    }
    explicit_bzero(&hash, sizeof hash);
}
