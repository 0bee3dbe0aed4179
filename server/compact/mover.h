/* The thread that takes compaction jobs from families, one at a time, and carries them out. */
#pragma once

#include "server/repair/site.h"

struct bh_mover;

/* Borrows the site. It sleeps, with no buffer and no connection, until orders name a family. */
struct bh_mover *bh_mover_start(const struct bh_site *site);
/* The atlas must be closed. A job under way is dropped, and its family takes it back in time. */
void bh_mover_stop(struct bh_mover *mover);

/* Takes the untidy families. The atlas must have the orders first. */
void bh_mover_obey(struct bh_mover *mover, const Bh__NodeOrders *orders);
