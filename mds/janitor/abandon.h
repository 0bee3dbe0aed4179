/* What to do about a volume that may be abandoned. No I/O and no clock. */
#pragma once

#include "common/duration.h"
#include "proto/control.pb-c.h"

/* A janitor that finds a mark watches it for this long, or for the grace time if that is less. */
#define BH_ABANDON_WATCH_SEC BH_DAY_SEC

struct bh_moment {
    int64_t wall_sec;
    uint64_t steady_ms; /* of a clock that is never set */
};

/*
 * What this janitor has seen of a mark. Zero is nothing. The grace time must pass on both clocks,
 * so setting one forward reclaims nothing early.
 */
struct bh_vigil {
    int64_t abandoned_sec;
    int64_t last_used_sec;
    uint64_t until_ms;
};

enum bh_abandon_step {
    BH_ABANDON_WAIT,
    BH_ABANDON_MARK,
    BH_ABANDON_UNMARK,
    BH_ABANDON_RECLAIM,
};

/*
 * `listing` is the family's word on a volume that is READY. `wait_sec` gets the time after which
 * the answer may differ, though nobody has touched the volume. A volume that is still there after
 * RECLAIM gets that answer again only after a pause.
 */
enum bh_abandon_step bh_abandon_decide(const Bh__VolumeStatus *volume,
                                       const Bh__MemberReply *listing, struct bh_moment now,
                                       struct bh_vigil *vigil, uint64_t *wait_sec);
