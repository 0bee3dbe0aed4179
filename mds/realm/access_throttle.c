#include "mds/realm/access_throttle.h"

#include <arpa/inet.h>
#include <glib.h>
#include <sodium.h>
#include <string.h>

#define COUNTERS 65536

enum scope {
    PAIR,
    ORIGIN,
    USER,
    SCOPES
};

/* A pair's pace is below a user's, so that one origin alone cannot use up a user's tries. */
static const struct bh_pace paces[SCOPES] = {
    [PAIR] = {5, 120},
    [ORIGIN] = {30, 10},
    [USER] = {15, 60},
};

struct bh_throttle {
    uint8_t key[crypto_shorthash_KEYBYTES];
    int64_t counters[SCOPES][COUNTERS];
};

uint32_t bh_pace_wait_sec(struct bh_pace pace, int64_t *counter, int64_t now_sec)
{
    /* A clock that steps back must not lengthen the wait. */
    *counter = MIN(*counter, now_sec + pace.burst * pace.interval_sec);
    return (uint32_t)MAX(0, *counter - now_sec - (pace.burst - 1) * pace.interval_sec);
}

void bh_pace_spend(struct bh_pace pace, int64_t *counter, int64_t now_sec)
{
    *counter = MAX(*counter, now_sec) + pace.interval_sec;
}

struct bh_throttle *bh_throttle_new(void)
{
    struct bh_throttle *throttle = g_new0(struct bh_throttle, 1);
    crypto_shorthash_keygen(throttle->key);
    return throttle;
}

void bh_throttle_origin(const char *address, char origin[BH_ORIGIN_BYTES])
{
    g_strlcpy(origin, address, BH_ORIGIN_BYTES);
    origin[strcspn(origin, "%")] = '\0';
    struct in6_addr six;
    if (inet_pton(AF_INET6, origin, &six) != 1)
        return;
    if (IN6_IS_ADDR_V4MAPPED(&six)) {
        inet_ntop(AF_INET, &six.s6_addr[12], origin, BH_ORIGIN_BYTES);
    } else {
        memset(&six.s6_addr[8], 0, 8);
        inet_ntop(AF_INET6, &six, origin, BH_ORIGIN_BYTES);
    }
}

static int64_t *counter_of(struct bh_throttle *throttle, enum scope scope,
                           struct bh_attempt attempt)
{
    g_autofree char *text = g_strconcat(scope == USER ? "" : attempt.origin, " ",
                                        scope == ORIGIN ? "" : attempt.user, NULL);
    uint64_t hash;
    crypto_shorthash((uint8_t *)&hash, (const uint8_t *)text, strlen(text), throttle->key);
    return &throttle->counters[scope][hash % COUNTERS];
}

static enum scope scopes_of(struct bh_attempt attempt)
{
    return attempt.familiar ? USER : SCOPES;
}

uint32_t bh_throttle_admit(struct bh_throttle *throttle, struct bh_attempt attempt, int64_t now_sec)
{
    uint32_t longest_sec = 0;
    for (enum scope scope = PAIR; scope < scopes_of(attempt); scope++) {
        uint32_t wait_sec =
            bh_pace_wait_sec(paces[scope], counter_of(throttle, scope, attempt), now_sec);
        longest_sec = MAX(longest_sec, wait_sec);
    }
    for (enum scope scope = PAIR; longest_sec == 0 && scope < scopes_of(attempt); scope++)
        bh_pace_spend(paces[scope], counter_of(throttle, scope, attempt), now_sec);
    return longest_sec;
}

void bh_throttle_pardon(struct bh_throttle *throttle, struct bh_attempt attempt)
{
    *counter_of(throttle, PAIR, attempt) = 0;
}

void bh_throttle_refund(struct bh_throttle *throttle, struct bh_attempt attempt)
{
    bh_throttle_pardon(throttle, attempt);
    for (enum scope scope = ORIGIN; scope < scopes_of(attempt); scope++)
        *counter_of(throttle, scope, attempt) -= paces[scope].interval_sec;
}
