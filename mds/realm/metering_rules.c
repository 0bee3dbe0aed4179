#include "mds/realm/metering_rules.h"

#include <glib.h>

#define STEP_MS 60000

static void bill(struct bh_metering_share *share, uint64_t bytes, uint64_t *left_bytes)
{
    bytes = MIN(bytes, *left_bytes);
    share->billed_bytes += bytes;
    *left_bytes -= bytes;
}

void bh_metering_divide(uint64_t held_bytes, struct bh_metering_share *shares, size_t count)
{
    struct bh_metering_share *keeper = NULL;
    for (size_t i = 0; i < count; i++) {
        shares[i].billed_bytes = 0;
        bill(&shares[i], shares[i].own_bytes, &held_bytes);
        if (!keeper && shares[i].has_snapshots)
            keeper = &shares[i];
    }
    for (size_t i = 0; i < count; i++) {
        struct bh_metering_share *share = &shares[i];
        if (share->has_snapshots || !keeper)
            bill(share, share->used_bytes - MIN(share->used_bytes, share->own_bytes), &held_bytes);
    }
    bill(keeper ? keeper : &shares[0], held_bytes, &held_bytes);
}

bool bh_metering_clock_read(struct bh_metering_clock *clock, int64_t wall_ms, uint64_t now_ms)
{
    int64_t expected_ms = clock->unix_ms + (int64_t)(now_ms - clock->read_ms);
    bool leaps = wall_ms > expected_ms + BH_METERING_LEAP_MS;
    clock->doubted_ms = leaps ? clock->doubted_ms ?: MAX(now_ms, 1) : 0;
    if (leaps && now_ms >= clock->doubted_ms + BH_METERING_PROBATION_MS)
        clock->doubted_ms = 0;
    clock->unix_ms = clock->doubted_ms ? expected_ms : wall_ms;
    clock->read_ms = now_ms;
    return ABS(clock->unix_ms - expected_ms) > STEP_MS;
}
