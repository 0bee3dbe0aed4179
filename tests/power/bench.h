/* A real target, and numbered shards whose contents follow from their numbers. */
#pragma once

#include "server/target/target.h"

#define SHARDS 64
#define SPARE_SHARD SHARDS /* no workload writes it */
#define RINGS 2

enum finding {
    FOUND_NOTHING,
    FOUND_WHOLE,
    FOUND_DAMAGED, /* a client would reject some units */
    FOUND_WRONG,   /* a client would take bytes that were never written */
    FOUND_ERROR,
};

struct bench {
    struct bh_target *target;
    rocksdb_cache_t *cache;
    struct bh_ring rings[RINGS];
    uint32_t in_flight[SHARDS + 1];
    uint32_t refusals;
};

/* Opens the target in `directory`, or logs why it is not fit for use. Close it in either case. */
bool bench_open(struct bench *bench, const char *directory);
void bench_close(struct bench *bench);

/* These tell the recorder what was asked and what was promised. */
void bench_bind(struct bench *bench);
void bench_send(struct bench *bench, uint32_t shard, uint32_t ring);
void bench_delete(struct bench *bench, uint64_t shards);
/* Raises and stores the fence of a group that has no shards. */
void bench_fence(struct bench *bench);
void bench_rot(struct bench *bench, uint32_t shard);
/* What a scrub does before it writes a rotten shard again. */
void bench_condemn(struct bench *bench, uint32_t shard);

/* One turn of each ring that is busy; false if none is. */
bool bench_turn(struct bench *bench);
void bench_settle(struct bench *bench);
/* UINT64_MAX if the stored fences are damaged. */
uint64_t bench_fence_epoch(struct bench *bench);
enum finding bench_read(struct bench *bench, uint32_t shard);
