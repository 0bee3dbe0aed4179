/* A metadata storm: each thread creates empty files by the hundred, and removes them again. */
#pragma once

#include "tools/cli/bench/runner.h"

/* As bh_bench_job_run. An operation is one creation or one removal. It leaves no file. */
int bh_bench_storm_run(const struct bh_bench_job *job, struct bh_scratch *scratch,
                       struct bh_outcome *outcome, struct bh_error *error);
