/* Which members hold each chunk, and what that makes each of them and the family hold. */
#pragma once

#include "mds/family/state.h"

/* After the members. Unloading follows a failure too, and may come without a load. */
int bh_shares_load(struct bh_family *family);
void bh_shares_unload(struct bh_family *family);

/* 1 unless it is proven that no member counts the chunk, else 0; or -EIO. */
int bh_shares_is_held(struct bh_family *family, uint64_t chunk);
uint64_t bh_shares_held_units(const struct bh_family *family);
/* Whether those figures are about to change by themselves. */
bool bh_shares_settling(const struct bh_family *family);

/* One bounded step of reviewing chunks. Returns when the next is due, or UINT64_MAX. */
uint64_t bh_shares_step(struct bh_family *family);
