#include "mds/janitor/abandon.h"

#include <glib.h>
#include <stdbool.h>

#define AFTER_REFUSAL_SEC BH_HOUR_SEC

static bool is_mounted(const Bh__MemberReply *listing)
{
    for (size_t i = 0; i < listing->n_members; i++)
        if (listing->members[i]->clients)
            return true;
    return false;
}

/* A snapshot that somebody took by hand is something that they meant to keep. */
static bool must_stay(const Bh__VolumeStatus *volume, const Bh__MemberReply *listing,
                      int64_t now_sec)
{
    for (size_t i = 0; i < listing->n_members; i++)
        if (listing->members[i]->name[0] && !listing->members[i]->scheduled)
            return true;
    return !volume->reclaim_after_sec || volume->protect || volume->retained_until_sec >= now_sec;
}

static uint64_t left_sec(int64_t since_sec, uint64_t length_sec, int64_t now_sec)
{
    return (uint64_t)MAX(since_sec + (int64_t)length_sec - now_sec, 0);
}

static enum bh_abandon_step watch(const Bh__VolumeStatus *volume, const Bh__MemberReply *listing,
                                  struct bh_moment now, struct bh_vigil *vigil, uint64_t *wait_sec)
{
    uint64_t grace_sec = volume->reclaim_after_sec;
    uint64_t by_wall_sec = left_sec(volume->abandoned_sec, grace_sec, now.wall_sec);
    if (vigil->abandoned_sec != volume->abandoned_sec) {
        uint64_t length_sec = MAX(by_wall_sec, MIN(grace_sec, BH_ABANDON_WATCH_SEC));
        *vigil = (struct bh_vigil){volume->abandoned_sec, listing->last_used_sec,
                                   now.steady_ms + length_sec * 1000};
    }
    /* The two times may come from the clocks of different MDS. */
    if (vigil->last_used_sec != listing->last_used_sec)
        return BH_ABANDON_UNMARK;
    if (must_stay(volume, listing, now.wall_sec))
        return BH_ABANDON_WAIT;
    uint64_t by_steady_sec = (MAX(vigil->until_ms, now.steady_ms) - now.steady_ms + 999) / 1000;
    if (by_wall_sec || by_steady_sec) {
        *wait_sec = MIN(*wait_sec, MAX(by_wall_sec, by_steady_sec));
        return BH_ABANDON_WAIT;
    }
    vigil->until_ms = now.steady_ms + MIN(grace_sec, AFTER_REFUSAL_SEC) * 1000;
    return BH_ABANDON_RECLAIM;
}

enum bh_abandon_step bh_abandon_decide(const Bh__VolumeStatus *volume,
                                       const Bh__MemberReply *listing, struct bh_moment now,
                                       struct bh_vigil *vigil, uint64_t *wait_sec)
{
    *wait_sec = volume->abandon_after_sec ?: UINT64_MAX;
    uint64_t idle_in_sec =
        left_sec(listing->last_used_sec, volume->abandon_after_sec, now.wall_sec);
    bool idle =
        volume->abandon_after_sec && listing->last_used_sec && !idle_in_sec && !is_mounted(listing);
    if (!volume->abandoned_sec) {
        *vigil = (struct bh_vigil){0};
        if (idle_in_sec && volume->abandon_after_sec)
            *wait_sec = MIN(*wait_sec, idle_in_sec);
        return idle ? BH_ABANDON_MARK : BH_ABANDON_WAIT;
    }
    /* A mark from the future was made by a clock that was wrong. */
    if (!idle || listing->last_used_sec >= volume->abandoned_sec ||
        volume->abandoned_sec > now.wall_sec)
        return BH_ABANDON_UNMARK;
    return watch(volume, listing, now, vigil, wait_sec);
}
