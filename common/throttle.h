/*
 * What one client has seen of QoS, and from that, how much work it should queue up. It has no clock
 * of its own. Any thread.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define BH_THROTTLE_PERIODS 6
#define BH_THROTTLE_PERIOD_MS 250
#define BH_THROTTLE_MIN_BYTES (256U << 10)
/*
 * A cap outlasts a pause, and the next burst would fill every buffer before its first notice came.
 * So a notice is forgotten only after this time, or once this much has passed without another.
 */
#define BH_THROTTLE_MEMORY_MS 600000
#define BH_THROTTLE_DISPROOF_BYTES (64U << 20)

struct bh_throttle {
    GMutex lock;                 /* for all; `noticed_ms` may be read without it */
    _Atomic uint64_t noticed_ms; /* of the last notice; 0 if it is forgotten */
    uint64_t unheld_bytes;       /* since then */
    uint64_t now_ms;             /* the latest that it has been told */
    uint64_t passed_bytes[BH_THROTTLE_PERIODS];
    uint64_t held_ms;
    uint64_t counted_ms; /* up to when that goes */
};

void bh_throttle_init(struct bh_throttle *throttle);
void bh_throttle_clear(struct bh_throttle *throttle);

/* If not, the allowance has no limit, and bh_throttle_pass need not be called. */
static inline bool bh_throttle_is_on(const struct bh_throttle *throttle)
{
    return throttle->noticed_ms != 0;
}

/* A node has said BH_WIRE_HELD. */
void bh_throttle_notice(struct bh_throttle *throttle, uint64_t now_ms);
/* So many bytes, before parity, have been read or stored. */
void bh_throttle_pass(struct bh_throttle *throttle, uint64_t bytes, uint64_t now_ms);

/*
 * What has passed in the last periods, but at least BH_THROTTLE_MIN_BYTES; or UINT64_MAX. A client
 * that keeps this much in flight doubles it with each round trip, until it meets the cap.
 */
uint64_t bh_throttle_allowance_bytes(struct bh_throttle *throttle, uint64_t now_ms);
/* For how long, in all, it has had requests under way while a notice was fresh. */
uint64_t bh_throttle_held_ms(struct bh_throttle *throttle);
