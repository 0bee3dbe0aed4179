/*
 * Quotas. Under a limit, a change is accepted only within a grant from the MDS, which then never
 * refuses its commit. A call claims what it may need, and the journal spends what it really takes.
 */
#pragma once

#include "client/core/state.h"

/* The whole units that so many bytes fill. */
uint64_t bh_quota_cost(const struct bh_client *client, uint64_t length);
/* By the last figures alone. */
bool bh_quota_has_room(const struct bh_client *client, enum bh_quota_kind resource,
                       uint64_t amount);

/* Waits for a grant if need be; -EDQUOT if there is none. `paged` as for bh_space_take. */
int bh_quota_claim(struct bh_client *client, struct bh_caller *caller, enum bh_quota_kind resource,
                   uint64_t amount, bool paged);
/* A second claim on the same amount, for a request that outlasts its call. */
void bh_quota_prolong(struct bh_client *client, enum bh_quota_kind resource, uint64_t amount);
/* Ends a claim that succeeded, whatever came of the call. */
void bh_quota_unclaim(struct bh_client *client, enum bh_quota_kind resource, uint64_t amount);

/* A change was accepted; it was committed or lost. */
void bh_quota_spend(struct bh_client *client, enum bh_quota_kind resource, uint64_t amount);
void bh_quota_retire(struct bh_client *client, enum bh_quota_kind resource, uint64_t amount);
/* A file was removed here, so the next refusal is worth waiting out. */
void bh_quota_expect_room(struct bh_client *client);

/* For a Join. */
uint64_t bh_quota_held(const struct bh_client *client, enum bh_quota_kind resource);
/* After an eviction. */
void bh_quota_void(struct bh_client *client);
/* For the keeper: gives back grants that have lapsed. Returns when to call again. */
uint64_t bh_quota_tick(struct bh_client *client, uint64_t now_ms);
