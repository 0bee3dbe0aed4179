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
