/*
 * Which members hold each chunk, and what that makes each of them and the family hold. A chunk is
 * charged its largest holder's part. A change raises that charge at once, and lowers it at once if
 * no other member can hold the chunk; otherwise a review does. So a charge of zero proves that
 * nobody holds it. What returns nothing can fail only by stopping the store.
 */
#pragma once

#include "mds/family/state.h"

/* After the members. Unloading follows a failure too, and may come without a load. */
int bh_shares_load(struct bh_family *family);
void bh_shares_unload(struct bh_family *family);

/* 1 unless it is proven that no member needs the shards with this id, else 0; or -EIO. */
int bh_shares_is_held(struct bh_family *family, uint64_t stored_id);
/* NULL unless it is proven that just one member holds the chunk. That one may be leaving. */
struct bh_member *bh_shares_sole_holder(const struct bh_family *family,
                                        const struct bh_geometry_record *record);
uint64_t bh_shares_held_units(const struct bh_family *family);
/* What that will be once the member's change under way is settled. */
uint64_t bh_shares_foresee(struct bh_family *family, struct bh_member *member);
/* Whether those figures are about to change by themselves. */
bool bh_shares_settling(const struct bh_family *family);

/* Accounts for the member's change so far, which must not be rolled back. May be repeated. */
void bh_shares_settle(struct bh_family *family, struct bh_member *member);

/* One bounded step of reviewing chunks. Returns when the next is due, or UINT64_MAX. */
uint64_t bh_shares_step(struct bh_family *family);
