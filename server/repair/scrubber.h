/* The thread that verifies whole slots, compares them with their peers, and retries the ledger. */
#pragma once

#include "server/repair/site.h"

struct bh_scrubber;

struct bh_scrubber *bh_scrubber_start(const struct bh_site *site);
/* The atlas must be closed. */
void bh_scrubber_stop(struct bh_scrubber *scrubber);

/* These two are for any thread. A token that a target has not seen starts its pass afresh. */
void bh_scrubber_obey(struct bh_scrubber *scrubber, uint64_t token);
void bh_scrubber_report(struct bh_scrubber *scrubber, uint32_t target, Bh__TargetReport *report);
