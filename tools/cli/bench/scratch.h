/* The benchmark's directory and the files in it. Nothing else is ever opened or removed. */
#pragma once

#include "tools/cli/bench/workload.h"

#include <stdatomic.h>

struct bh_scratch {
    struct bh_pattern pattern;
    struct bh_bench_store *store;
    const atomic_int *stop;          /* once it is not 0, work ends with -EINTR */
    atomic_uint made[BH_FILE_KINDS]; /* no file has this number or a higher one */
    uint64_t rounds;                 /* passes so far, of all jobs */
};

/* `volume` is NULL for a path of this host. After success, call bh_scratch_remove. */
int bh_scratch_make(struct bh_scratch *scratch, const struct bh_bench_store_volume *volume,
                    const char *parent, uint64_t seed, const atomic_int *stop,
                    struct bh_error *error);
int bh_scratch_remove(struct bh_scratch *scratch, struct bh_error *error);

/* Removes the files of the job's kind. */
int bh_scratch_clear(struct bh_scratch *scratch, const struct bh_bench_job *job,
                     struct bh_error *error);

/* Opens one of the job's files as its workload does. Any thread. */
int bh_scratch_open(struct bh_scratch *scratch, const struct bh_bench_job *job, unsigned index,
                    struct bh_bench_store_file *file, struct bh_error *error);

/* Takes the job's files out of every cache that it can. Returns an enum bh_warmth. */
int bh_scratch_chill(struct bh_scratch *scratch, const struct bh_bench_job *job,
                     struct bh_error *error);

/* Makes, or checks, what belongs at `place`. Any thread. */
void bh_scratch_fill(const struct bh_scratch *scratch, const struct bh_bench_job *job,
                     const struct bh_place *place, void *buffer);
int bh_scratch_check(const struct bh_scratch *scratch, const struct bh_bench_job *job,
                     const struct bh_place *place, const void *buffer, struct bh_error *error);

/* As bh_bench_store_fail, for one of the job's files. */
int bh_scratch_fail(const struct bh_scratch *scratch, const struct bh_bench_job *job,
                    unsigned index, int code, const char *verb, struct bh_error *error);
