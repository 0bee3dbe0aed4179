/* Lengths of time as people write them: 90s, 15m, 6h, 30d, 2w, 7y, 1d12h. */
#pragma once

#include "common/error.h"

#include <stdint.h>

#define BH_MINUTE_SEC UINT64_C(60)
#define BH_HOUR_SEC (60 * BH_MINUTE_SEC)
#define BH_DAY_SEC (24 * BH_HOUR_SEC)
/* 365.25 days, so that a retention of many years does not fall short by its leap days. */
#define BH_YEAR_SEC (365 * BH_DAY_SEC + 6 * BH_HOUR_SEC)
#define BH_DURATION_MAX_SEC (1000 * BH_YEAR_SEC)

/* From 1 second to the maximum. Each number needs a unit. */
int bh_duration_parse(const char *text, uint64_t *seconds, struct bh_error *error);

/* Exact, and such that bh_duration_parse reads it back; for g_free. 0 is "0s". */
char *bh_duration_format(uint64_t seconds);
