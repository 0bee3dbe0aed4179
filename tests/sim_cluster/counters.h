/* Clients that make numbered changes to both families, and read them back. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void counters_start(void);
/* No call begins before then. */
void counters_rest(uint64_t until_ms);
/* Whether each has been answered on a call that began at this time or later. */
bool counters_answered_since(uint64_t time_ms);
