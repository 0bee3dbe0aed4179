/* The mixed-tenant run: each tenant's job alone, and then all of them at once. */
#pragma once

#include "tools/cli/bench/plan.h"
#include "tools/cli/bench/scratch.h"

#include <jansson.h>

/* Adds a row for each job alone, then one for each together. There is a scratch for each job. */
int bh_bench_mixed_run(const struct bh_bench_plan *plan, struct bh_scratch *scratches, json_t *rows,
                       struct bh_error *error);
