/* Programs that make random calls, and check each result against the model. */
#pragma once

#include "tests/sim/host.h"

/* Chooses this run's mix of calls. Programs close their files and end after `end_ms`. */
void programs_plan(uint64_t end_ms);
void programs_start(struct host *host);
