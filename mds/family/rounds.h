/* The end of a round: the only way out for anything that a family has decided. */
#pragma once

#include "mds/family/state.h"

/* Syncs, and sends the round's messages, or holds them until the other members have synced too. */
void bh_rounds_end(struct bh_family *family);
/* Sends the held rounds that are released. */
void bh_rounds_release(struct bh_family *family);
void bh_rounds_drop(struct bh_family *family);
