/*
 * One thread's jobs and their buffers, in three sizes; this bounds its requests in flight. The
 * buffer last returned is taken first, so memory that was never needed is never touched,
 * unless RDMA pins it.
 */
#pragma once

#include "server/job.h"

#include <sys/uio.h>

#define BH_POOL_AREAS 3

struct bh_pool;

/* A place in line for a job. Zero it before its first use. */
struct bh_pool_waiter {
    void (*granted)(struct bh_pool_waiter *waiter, struct bh_job *job);
    GQueue *line; /* set while it waits */
    GList link;
};

/* `large_count` buffers hold a whole shard; there are more of each smaller size. */
int bh_pool_new(uint32_t large_count, struct bh_pool **pool, struct bh_error *error);
/* Every job must be back. */
void bh_pool_free(struct bh_pool *pool);

/* The buffers of a pool with `large_count`, in all. */
uint64_t bh_pool_bytes(uint32_t large_count);
/* Each job's buffer lies in one of BH_POOL_AREAS runs of memory. */
struct iovec bh_pool_area(const struct bh_pool *pool, size_t index);
size_t bh_pool_area_of(struct bh_pool *pool, const struct bh_job *job);

/* Calls `granted`, at once or in order of asking, with a job that holds `units`. */
void bh_pool_ask(struct bh_pool *pool, uint32_t units, struct bh_pool_waiter *waiter);
/* Does nothing if it is not waiting. */
void bh_pool_cancel(struct bh_pool_waiter *waiter);
void bh_pool_return(struct bh_pool *pool, struct bh_job *job);

bool bh_pool_has_waiters(const struct bh_pool *pool);
