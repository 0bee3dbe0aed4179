#pragma once

#include "common/clock.h"

/*
 * The next multiple of the period. An idle daemon's cost is mostly waking a cold core, so periodic
 * work falls due together. Each machine's clock counts from its own boot, so a fleet's does not.
 */
static inline uint64_t bh_next_beat_ms(uint64_t period_ms)
{
    return (bh_now_ms() / period_ms + 1) * period_ms;
}

/* As a timeout: 0 once the time has come. */
static inline int bh_ms_until(uint64_t until_ms)
{
    uint64_t now_ms = bh_now_ms();
    return until_ms > now_ms ? (int)(until_ms - now_ms) : 0;
}
