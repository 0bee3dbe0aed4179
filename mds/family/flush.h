/*
 * How a chore waits for a member's clients. A client that is silent meanwhile is evicted, as if a
 * recall waited for it.
 */
#pragma once

#include "mds/family/state.h"

/* Whether all that the clients had accepted when the chore first asked is committed. */
bool bh_flush_writers(struct bh_family *family, struct bh_served_call *call,
                      struct bh_member *member);

/* Whether no client holds a lease. The caller sees to it that none is granted meanwhile. */
bool bh_flush_leases(struct bh_family *family, struct bh_served_call *call,
                     struct bh_member *member);
