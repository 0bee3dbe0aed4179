/* The thread that deletes the shards of slots that have become another target's. */
#pragma once

#include "server/repair/site.h"

struct bh_dropper;

struct bh_dropper *bh_dropper_start(const struct bh_site *site);
/* The atlas must be closed. */
void bh_dropper_stop(struct bh_dropper *dropper);
