/* What the target is made to do while it is recorded. */
#pragma once

#include "tests/power/judge.h"

/* Each is a GArray of steps. */
GArray *workload_scripted(void);
/* Just enough to meet each planted bug. */
GArray *workload_brief(void);
GArray *workload_seeded(GRand *random, uint32_t count);

/* Runs it on a new target in `directory`, and has each I/O judged. False if a promise broke. */
bool workload_run(const GArray *steps, const char *directory, struct judge *judge);
