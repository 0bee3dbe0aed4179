#include "client/core/pool.h"

#include "common/error.h"

#include <glib.h>
#include <sys/mman.h>

int bh_pool_init(struct bh_pool *pool, size_t buffer_bytes, uint32_t count)
{
    *pool = (struct bh_pool){.buffer_bytes = buffer_bytes, .count = count};
    void *memory = mmap(NULL, buffer_bytes * count, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return -ENOMEM;
    pool->memory = memory;
    madvise(pool->memory, buffer_bytes * count, MADV_HUGEPAGE);
    madvise(pool->memory, buffer_bytes * count, MADV_DONTDUMP);
    pool->free = g_new(void *, count);
    for (uint32_t i = count; i > 0; i--)
        bh_pool_give(pool, pool->memory + (i - 1) * buffer_bytes);
    return 0;
}

void bh_pool_destroy(struct bh_pool *pool)
{
    if (pool->memory)
        munmap(pool->memory, pool->buffer_bytes * pool->count);
    g_free(pool->free);
}

void *bh_pool_take(struct bh_pool *pool)
{
    return pool->free_count ? pool->free[--pool->free_count] : NULL;
}

void bh_pool_give(struct bh_pool *pool, void *buffer)
{
    bh_assert(pool->free_count < pool->count);
    pool->free[pool->free_count++] = buffer;
}

uint32_t bh_pool_index(const struct bh_pool *pool, const void *buffer)
{
    return (uint32_t)((size_t)((const uint8_t *)buffer - pool->memory) / pool->buffer_bytes);
}
