#include "common/throttle.h"

#include "proto/wire.h"

void bh_throttle_init(struct bh_throttle *throttle)
{
    *throttle = (struct bh_throttle){0};
    g_mutex_init(&throttle->lock);
}

void bh_throttle_clear(struct bh_throttle *throttle)
{
    g_mutex_clear(&throttle->lock);
}

/* Threads read the clock before they take the lock, so `now_ms` may step back a little. */
static void advance(struct bh_throttle *throttle, uint64_t now_ms)
{
    uint64_t last = throttle->now_ms / BH_THROTTLE_PERIOD_MS;
    throttle->now_ms = MAX(throttle->now_ms, now_ms);
    uint64_t begun = MIN(throttle->now_ms / BH_THROTTLE_PERIOD_MS - last, BH_THROTTLE_PERIODS);
    for (uint64_t period = last + 1; period <= last + begun; period++)
        throttle->passed_bytes[period % BH_THROTTLE_PERIODS] = 0;

    uint64_t unheld_ms = throttle->now_ms - throttle->noticed_ms;
    if (unheld_ms >= BH_THROTTLE_MEMORY_MS ||
        (unheld_ms >= BH_WIRE_HELD_MS && throttle->unheld_bytes >= BH_THROTTLE_DISPROOF_BYTES))
        throttle->noticed_ms = 0;
}

static void count_time(struct bh_throttle *throttle)
{
    if (throttle->noticed_ms && throttle->now_ms < throttle->noticed_ms + BH_WIRE_HELD_MS)
        throttle->held_ms += throttle->now_ms - throttle->counted_ms;
    throttle->counted_ms = throttle->now_ms;
}

void bh_throttle_notice(struct bh_throttle *throttle, uint64_t now_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&throttle->lock);
    advance(throttle, now_ms);
    count_time(throttle);
    throttle->noticed_ms = throttle->now_ms;
    throttle->unheld_bytes = 0;
}

void bh_throttle_pass(struct bh_throttle *throttle, uint64_t bytes, uint64_t now_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&throttle->lock);
    advance(throttle, now_ms);
    count_time(throttle);
    throttle->passed_bytes[throttle->now_ms / BH_THROTTLE_PERIOD_MS % BH_THROTTLE_PERIODS] += bytes;
    throttle->unheld_bytes += bytes;
}

uint64_t bh_throttle_allowance_bytes(struct bh_throttle *throttle, uint64_t now_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&throttle->lock);
    advance(throttle, now_ms);
    uint64_t bytes = 0;
    for (size_t i = 0; i < BH_THROTTLE_PERIODS; i++)
        bytes += throttle->passed_bytes[i];
    return throttle->noticed_ms ? MAX(bytes, BH_THROTTLE_MIN_BYTES) : UINT64_MAX;
}

uint64_t bh_throttle_held_ms(struct bh_throttle *throttle)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&throttle->lock);
    return throttle->held_ms;
}
