/* One line on standard error that follows a job, if that is a terminal. */
#pragma once

#include "tools/cli/bench/runner.h"

struct bh_bench_progress;

/* Borrows its arguments until it is stopped. NULL if there is nobody to show it to. */
struct bh_bench_progress *bh_bench_progress_start(const char *label, const struct bh_bench_job *job,
                                                  const struct bh_outcome *outcome);

/* Erases the line. Takes NULL. */
void bh_bench_progress_stop(struct bh_bench_progress *progress);
