/* The locks on one file, with POSIX's rules for splitting and merging ranges. No I/O, no locking.
 */
#pragma once

#include "proto/mount.pb-c.h"

#include <glib.h>

/* Zero is an empty set. A lock's holder is its (client, owner, flock). */
struct bh_lock_set {
    GArray *locks; /* of Bh__Lock; NULL when empty */
};

/* Another holder's lock that stands against `wanted`, or NULL. Good until the set changes. */
const Bh__Lock *bh_lock_set_conflict(const struct bh_lock_set *set, const Bh__Lock *wanted);

/* Gives the holder `lock->type` over the range, whatever it had there. Checks no conflict. */
void bh_lock_set_apply(struct bh_lock_set *set, const Bh__Lock *lock);

void bh_lock_set_drop_client(struct bh_lock_set *set, uint64_t client);
void bh_lock_set_clear(struct bh_lock_set *set);
