/* Refusing a write for want of room, before it is accepted. */
#pragma once

#include "client/core/state.h"
#include "common/stripe.h"

/* -EDQUOT or -ENOSPC, by the last figures alone. */
int bh_space_check(const struct bh_client *client, uint64_t length);
/*
 * Takes room for a write from the MDS's grant, and waits for a new grant if need be. One that is
 * `paged` goes on without once the lease is over, since dropping stale pages waits for it.
 */
int bh_space_take(struct bh_client *client, struct bh_caller *caller, uint64_t length, bool paged);
/* A short chunk takes more room than its share of a full stripe. */
void bh_space_charge(struct bh_client *client, const struct bh_geometry *geometry);
