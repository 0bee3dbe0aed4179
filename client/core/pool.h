/*
 * Buffers of one size, from one mapping. The last one given back is the next one taken, since
 * memory in recent use is many times cheaper to touch. The owner does the locking.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct bh_pool {
    uint8_t *memory;
    size_t buffer_bytes;
    uint32_t count;
    uint32_t free_count;
    void **free;
};

/* After -ENOMEM the pool has nothing to take, and can be destroyed as usual. */
int bh_pool_init(struct bh_pool *pool, size_t buffer_bytes, uint32_t count);
void bh_pool_destroy(struct bh_pool *pool);
/* NULL if all are taken. */
void *bh_pool_take(struct bh_pool *pool);
void bh_pool_give(struct bh_pool *pool, void *buffer);
/* Which buffer this is, from 0. */
uint32_t bh_pool_index(const struct bh_pool *pool, const void *buffer);
