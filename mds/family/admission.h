/* Who may use the volume: its policy, held against connections and clients. */
#pragma once

#include "mds/family/state.h"

/* Takes a newer policy, and evicts whom it shuts out. No change may be under way. */
void bh_admission_refresh(struct bh_family *family);

/* 0, or an errno of those that Attach lists. */
int bh_admission_check(struct bh_family *family, struct bh_served_call *call);

/* Of a peer that has passed the check. NULL for any role but mount. */
const Bh__Credential *bh_admission_credential(const struct bh_family *family,
                                              const struct bh_peer *peer);
/* The tenant's network, if it has one and the peer is on it. */
const Bh__Network *bh_admission_network(const struct bh_family *family, const struct bh_peer *peer);

/* All empty if the policy does not have that volume. */
const Bh__VolumePolicy *bh_admission_rules(const struct bh_family *family, uint64_t volume);
/* The id of the volume that the call is about, or 0 if that is not known. */
uint64_t bh_admission_asked_volume(const struct bh_family *family,
                                   const struct bh_served_call *call);
/* The same for an Attach that has passed the check. -EACCES if its credential is another's. */
int bh_admission_volume(const struct bh_family *family, struct bh_served_call *call,
                        uint64_t *volume);
