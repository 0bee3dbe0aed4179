/*
 * Counts tries at logging in, in fixed memory. Names and addresses are hashed to counters under a
 * random key, so a flood of new ones evicts nothing; two that share a counter only wait longer.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BH_ORIGIN_BYTES 48

/* So many at once, and one more after each interval. */
struct bh_pace {
    int64_t burst;
    int64_t interval_sec;
};

/* A counter is the time at which its whole burst is back, and starts as 0. */
uint32_t bh_pace_wait_sec(struct bh_pace pace, int64_t *counter, int64_t now_sec);
void bh_pace_spend(struct bh_pace pace, int64_t *counter, int64_t now_sec);

struct bh_throttle;

struct bh_attempt {
    const char *user;
    const char *origin;
    bool familiar; /* the user has logged in from there, so tries from elsewhere do not hinder it */
};

/* For g_free. */
struct bh_throttle *bh_throttle_new(void);
/* What an address counts as: itself, or for IPv6 its /64. */
void bh_throttle_origin(const char *address, char origin[BH_ORIGIN_BYTES]);
/* Counts the try and gives 0, or says how long to wait. */
uint32_t bh_throttle_admit(struct bh_throttle *throttle, struct bh_attempt attempt,
                           int64_t now_sec);
/* Forgets that user's failures at that origin. */
void bh_throttle_pardon(struct bh_throttle *throttle, struct bh_attempt attempt);
/* The same, and the admitted try no longer counts at all. */
void bh_throttle_refund(struct bh_throttle *throttle, struct bh_attempt attempt);
