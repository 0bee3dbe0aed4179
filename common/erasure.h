/* Reed-Solomon with k data shards, numbered first, and m parity shards. Any thread. */
#pragma once

#include "common/error.h"

#include <stddef.h>
#include <stdint.h>

/* -EINVAL unless k+m, and each narrower code with m parities, survives the loss of any m shards. */
int bh_erasure_check(uint32_t k, uint32_t m, struct bh_error *error);

/* Fills shards[k] to shards[k + m - 1]. Here and below, the code must pass bh_erasure_check. */
void bh_erasure_encode(uint32_t k, uint32_t m, size_t length_bytes, uint8_t *const shards[]);

/*
 * Fills the shards in the bit mask `wanted`, data or parity, from the first k of those in
 * `present`. The masks share no bit, and `present` has at least k. Other pointers are not used.
 */
void bh_erasure_decode(uint32_t k, uint32_t m, size_t length_bytes, uint8_t *const shards[],
                       uint32_t present, uint32_t wanted);
