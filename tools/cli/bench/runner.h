/* Runs a job and times it. Jobs in different scratch directories may run at the same time. */
#pragma once

#include "tools/cli/bench/histogram.h"
#include "tools/cli/bench/scratch.h"

/* Start it zeroed. The times leave out the emptying of caches. */
struct bh_outcome {
    _Atomic uint64_t moved_bytes; /* another thread may watch it grow */
    uint64_t elapsed_ns;
    uint64_t sync_ns; /* the part of that after the last write */
    uint64_t cpu_ns;  /* of this whole process */
    uint64_t passes;
    enum bh_warmth warmth;
    bool direct;
    struct bh_histogram latency_ns;
};

/* A job that reads needs its files made. -EINTR, with no words, if it was told to stop. */
int bh_bench_job_run(const struct bh_bench_job *job, struct bh_scratch *scratch,
                     struct bh_outcome *outcome, struct bh_error *error);
