/* What the benchmark reports. */
#pragma once

#include "tools/cli/bench/plan.h"
#include "tools/cli/bench/runner.h"

#include <jansson.h>

/* One job's figures, as --json gives them. */
json_t *bh_summary_row(const struct bh_bench_job *job, const struct bh_outcome *outcome);

/* Each takes an array of such rows. */
void bh_summary_print_json(const struct bh_bench_plan *plan, json_t *rows);
void bh_summary_print_table(const json_t *rows);
