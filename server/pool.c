#include "server/pool.h"

#include <sys/mman.h>

#define SHELVES BH_POOL_AREAS

static const struct {
    uint32_t units;
    uint32_t for_each_large;
} sizes[SHELVES] = {{4, 8}, {33, 2}, {BH_SHARD_MAX_UNITS, 1}};

struct shelf {
    uint32_t units;
    uint32_t count;
    uint8_t *memory;
    struct bh_job *jobs;
    struct bh_job **free;
    uint32_t free_count;
    GQueue line;
};

struct bh_pool {
    struct shelf shelves[SHELVES];
};

static int stock(struct shelf *shelf, uint32_t units, uint32_t count)
{
    size_t buffer_bytes = bh_record_bytes(units);
    uint8_t *memory = mmap(NULL, count * buffer_bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return -errno;
    /* Huge pages make a shard one segment for the drive, and not 257. Only a hint. */
    if (units == BH_SHARD_MAX_UNITS)
        madvise(memory, count * buffer_bytes, MADV_HUGEPAGE);

    *shelf = (struct shelf){.units = units,
                            .count = count,
                            .memory = memory,
                            .jobs = g_new0(struct bh_job, count),
                            .free = g_new(struct bh_job *, count),
                            .free_count = count};
    for (uint32_t i = 0; i < count; i++) {
        shelf->jobs[i].block = memory + i * buffer_bytes;
        shelf->jobs[i].capacity_units = units;
        shelf->free[count - 1 - i] = &shelf->jobs[i];
    }
    return 0;
}

int bh_pool_new(uint32_t large_count, struct bh_pool **pool, struct bh_error *error)
{
    struct bh_pool *made = g_new0(struct bh_pool, 1);
    for (size_t i = 0; i < SHELVES; i++) {
        if (stock(&made->shelves[i], sizes[i].units, sizes[i].for_each_large * large_count) < 0) {
            bh_pool_free(made);
            return bh_fail(error, -ENOMEM, "cannot map the buffers: raise the limit on memory");
        }
    }
    *pool = made;
    return 0;
}

void bh_pool_free(struct bh_pool *pool)
{
    for (size_t i = 0; pool && i < SHELVES && pool->shelves[i].memory; i++) {
        struct shelf *shelf = &pool->shelves[i];
        bh_assert(shelf->free_count == shelf->count);
        munmap(shelf->memory, shelf->count * bh_record_bytes(shelf->units));
        g_free(shelf->jobs);
        g_free(shelf->free);
    }
    g_free(pool);
}

static struct shelf *shelf_for(struct bh_pool *pool, uint32_t units)
{
    bh_assert(units <= BH_SHARD_MAX_UNITS);
    struct shelf *shelf = pool->shelves;
    while (shelf->units < units)
        shelf++;
    return shelf;
}

uint64_t bh_pool_bytes(uint32_t large_count)
{
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < SHELVES; i++)
        total_bytes += bh_record_bytes(sizes[i].units) * sizes[i].for_each_large * large_count;
    return total_bytes;
}

struct iovec bh_pool_area(const struct bh_pool *pool, size_t index)
{
    const struct shelf *shelf = &pool->shelves[index];
    return (struct iovec){shelf->memory, shelf->count * bh_record_bytes(shelf->units)};
}

size_t bh_pool_area_of(struct bh_pool *pool, const struct bh_job *job)
{
    return (size_t)(shelf_for(pool, job->capacity_units) - pool->shelves);
}

void bh_pool_ask(struct bh_pool *pool, uint32_t units, struct bh_pool_waiter *waiter)
{
    struct shelf *shelf = shelf_for(pool, units);
    if (shelf->free_count > 0) {
        waiter->granted(waiter, shelf->free[--shelf->free_count]);
        return;
    }
    waiter->line = &shelf->line;
    waiter->link.data = waiter;
    g_queue_push_tail_link(waiter->line, &waiter->link);
}

void bh_pool_cancel(struct bh_pool_waiter *waiter)
{
    if (waiter->line)
        g_queue_unlink(g_steal_pointer(&waiter->line), &waiter->link);
}

void bh_pool_return(struct bh_pool *pool, struct bh_job *job)
{
    struct shelf *shelf = shelf_for(pool, job->capacity_units);
    struct bh_pool_waiter *waiter = g_queue_peek_head(&shelf->line);
    if (waiter) {
        bh_pool_cancel(waiter);
        waiter->granted(waiter, job);
    } else {
        shelf->free[shelf->free_count++] = job;
    }
}

bool bh_pool_has_waiters(const struct bh_pool *pool)
{
    for (size_t i = 0; i < SHELVES; i++)
        if (pool->shelves[i].line.length > 0)
            return true;
    return false;
}
