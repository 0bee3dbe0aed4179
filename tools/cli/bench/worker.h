/* One thread's share of one pass over a job's files. */
#pragma once

#include "tools/cli/bench/runner.h"

#include <time.h>

/* What the workers of a pass share. */
struct bh_pass {
    const struct bh_bench_job *job;
    struct bh_scratch *scratch;
    struct bh_outcome *outcome;
    struct bh_bench_store_file *files; /* NULL if each operation opens its own */
    uint64_t round;
    uint64_t deadline_ns;
    atomic_int failure;    /* the first; it ends every worker */
    struct bh_error error; /* of whoever set `failure`; to be read once all have ended */
};

struct bh_bench_worker;

static inline uint64_t bh_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Does nothing unless `code` is the pass's first failure. Any thread. */
void bh_pass_fail(struct bh_pass *pass, int code, const struct bh_error *error);

/* Gets and touches all its memory, so that the pass does not pay for that. May fail the pass. */
struct bh_bench_worker *bh_bench_worker_new(struct bh_pass *pass, unsigned index);

/* A thread's function. */
void *bh_bench_worker_run(void *argument);

/* Adds its latencies to the outcome and frees it. Returns when its last transfer ended. */
uint64_t bh_bench_worker_finish(struct bh_bench_worker *worker);
