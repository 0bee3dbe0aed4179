/* What each workload does: which files it uses, how, and in what order. No I/O and no clock. */
#pragma once

#include "tools/cli/bench/pattern.h"
#include "tools/cli/bench/store.h"

enum bh_file_kind {
    BH_FILES_RANKS,   /* the checkpoint: a few large files, which stay open */
    BH_FILES_SAMPLES, /* many files of one block; an operation opens and closes one */
    BH_FILE_KINDS,
};

struct bh_file_set {
    unsigned count;
    uint64_t file_bytes;
};

struct bh_workload {
    const char *name;
    enum bh_file_kind kind;
    enum bh_access access;
    bool shuffled; /* if not, each thread goes through files of its own from start to end */
    unsigned default_threads;
    uint64_t default_block_bytes;
};

/* Those that users choose from, in the order of running. */
#define BH_WORKLOAD_COUNT 5
extern const struct bh_workload bh_workloads[BH_WORKLOAD_COUNT];

/* The mixed run's, beside `checkpoint`. */
extern const struct bh_workload bh_workload_inference, bh_workload_storm;

/* The workload that makes these files. */
const struct bh_workload *bh_workload_writer(enum bh_file_kind kind);

/* A workload with all its numbers. */
struct bh_bench_job {
    const struct bh_workload *workload;
    struct bh_file_set files;
    unsigned threads;
    unsigned depth;
    uint64_t block_bytes;
    uint64_t limit_sec; /* 0 for none */
    bool repeats;       /* until the limit; a writer first removes what it wrote */
    uint64_t rate; /* operations a second of all threads, evenly spaced; 0 for as many as it can */
};

struct bh_place {
    unsigned file;
    uint64_t offset;
    uint64_t length;
};

/*
 * Where a thread's operation number `step` goes; false once it has no more. In one pass the
 * threads together cover every byte once. Each `round` has another order.
 */
bool bh_bench_job_place(const struct bh_bench_job *job, const struct bh_pattern *pattern,
                        uint64_t round, unsigned thread, uint64_t step, struct bh_place *place);
