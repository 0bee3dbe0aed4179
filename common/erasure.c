#include "common/erasure.h"

#include "proto/wire.h"

#include <isa-l/erasure_code.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>

#define MAX_SHARDS BH_STRIPE_MAX_SHARDS
#define MAX_COEFFICIENTS (MAX_SHARDS / 2 * (MAX_SHARDS / 2)) /* k * m at its largest */
#define TABLE_BYTES 32                                       /* for each coefficient */

/* The list above gf_gen_rs_matrix in ISA-L's header, whose `m` is our k + m. */
static bool always_invertible(uint32_t k, uint32_t m)
{
    return k <= 3 || (k == 4 && k + m <= 25) || (k == 5 && k + m <= 10) || (k <= 21 && m == 4) ||
           m <= 3;
}

int bh_erasure_check(uint32_t k, uint32_t m, struct bh_error *error)
{
    if (k < 1 || m < 1)
        return bh_fail(error, -EINVAL,
                       "the code %u+%u lacks data or parity shards; use at least one of each, "
                       "as in 4+2",
                       k, m);
    if ((uint64_t)k + m > MAX_SHARDS)
        return bh_fail(error, -EINVAL, "the code %u+%u is too wide; use at most %u shards in all",
                       k, m, MAX_SHARDS);
    for (uint32_t narrower = 1; narrower <= k; narrower++) {
        if (!always_invertible(narrower, m))
            return bh_fail(error, -EINVAL,
                           "the code %u+%u is unsafe: it may not survive every loss of %u shards; "
                           "use at most %u data shards, or at most 3 parity shards",
                           k, m, m, narrower - 1);
    }
    return 0;
}

static void multiply(uint32_t k, uint32_t rows, uint8_t *coefficients, size_t length_bytes,
                     uint8_t *const inputs[], uint8_t *const outputs[])
{
    _Alignas(64) uint8_t tables[MAX_COEFFICIENTS * TABLE_BYTES];
    bh_assert(k * rows <= MAX_COEFFICIENTS && length_bytes <= INT_MAX);
    ec_init_tables((int)k, (int)rows, coefficients, tables);
    ec_encode_data((int)length_bytes, (int)k, (int)rows, tables, (uint8_t **)inputs,
                   (uint8_t **)outputs);
}

void bh_erasure_encode(uint32_t k, uint32_t m, size_t length_bytes, uint8_t *const shards[])
{
    bh_assert(bh_erasure_check(k, m, NULL) == 0);
    uint8_t generator[MAX_SHARDS * MAX_SHARDS];
    gf_gen_rs_matrix(generator, (int)(k + m), (int)k);
    multiply(k, m, generator + (size_t)k * k, length_bytes, shards, shards + k);
}

/* `product` is the row of k coefficients times the k by k matrix. */
static void multiply_row(size_t k, const uint8_t *row, const uint8_t *matrix, uint8_t *product)
{
    memset(product, 0, k);
    for (size_t i = 0; i < k; i++) {
        for (size_t column = 0; row[i] && column < k; column++)
            product[column] ^= gf_mul(row[i], matrix[i * k + column]);
    }
}

void bh_erasure_decode(uint32_t k, uint32_t m, size_t length_bytes, uint8_t *const shards[],
                       uint32_t present, uint32_t wanted)
{
    bh_assert(bh_erasure_check(k, m, NULL) == 0 && !(present & wanted));
    uint8_t generator[MAX_SHARDS * MAX_SHARDS];
    gf_gen_rs_matrix(generator, (int)(k + m), (int)k);

    uint8_t survivors[MAX_SHARDS * MAX_SHARDS];
    uint8_t *inputs[MAX_SHARDS];
    size_t input_count = 0;
    for (size_t shard = 0; shard < k + m && input_count < k; shard++) {
        if (present >> shard & 1) {
            memcpy(survivors + input_count * k, generator + shard * k, k);
            inputs[input_count++] = shards[shard];
        }
    }
    bh_assert(input_count == k);
    uint8_t inverse[MAX_SHARDS * MAX_SHARDS];
    int singular = gf_invert_matrix(survivors, inverse, (int)k);
    bh_assert(!singular);

    uint8_t coefficients[MAX_COEFFICIENTS];
    uint8_t *outputs[MAX_SHARDS];
    size_t output_count = 0;
    for (size_t shard = 0; shard < k + m; shard++) {
        if (wanted >> shard & 1) {
            multiply_row(k, generator + shard * k, inverse, coefficients + output_count * k);
            outputs[output_count++] = shards[shard];
        }
    }
    if (output_count)
        multiply(k, (uint32_t)output_count, coefficients, length_bytes, inputs, outputs);
}
