/* Two rules of metering that need no store: whose the shared space is, and what time it is. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BH_METERING_LEAP_MS (INT64_C(7) * 86400 * 1000)
#define BH_METERING_PROBATION_MS 3600000

/* One volume of a family. */
struct bh_metering_share {
    uint64_t used_bytes; /* by its files, shared or not */
    uint64_t own_bytes;
    bool has_snapshots;
    uint64_t billed_bytes; /* the result */
};

/* Divides all that a family holds among its volumes, oldest first, of which there is at least one.
 */
void bh_metering_divide(uint64_t held_bytes, struct bh_metering_share *shares, size_t count);

/* Start it with the last Unix time that is known, and the present `read_ms`. */
struct bh_metering_clock {
    int64_t unix_ms;
    uint64_t read_ms;    /* the steady time at which it was that */
    uint64_t doubted_ms; /* since when the wall clock has been a leap ahead; 0 while it is not */
};

/*
 * Follows the wall clock, but for a leap ahead that is still on probation: hours that are made
 * final cannot be taken back. Returns whether it has stepped.
 */
bool bh_metering_clock_read(struct bh_metering_clock *clock, int64_t wall_ms, uint64_t now_ms);
