/* From the command line to the jobs that it asks for. No I/O. */
#pragma once

#include "tools/cli/bench/workload.h"
#include "tools/cli/command.h"

#define BH_BENCH_MAX_PATHS 3

struct bh_bench_plan {
    /* With several it is a mixed run, and each has the job of the same index. */
    const char *paths[BH_BENCH_MAX_PATHS];
    unsigned path_count;
    struct bh_bench_store_volume volume; /* of the first path; its name is NULL for a mount */
    uint64_t seed;
    uint64_t needed_bytes[BH_BENCH_MAX_PATHS];
    unsigned job_count;
    struct bh_bench_job jobs[BH_WORKLOAD_COUNT];
};

/* The plan borrows the call's strings. */
int bh_bench_plan_make(const struct bh_call *call, struct bh_bench_plan *plan,
                       struct bh_error *error);

/* The job that makes the files which `reader` needs. */
struct bh_bench_job bh_bench_plan_preparation(const struct bh_bench_job *reader);
