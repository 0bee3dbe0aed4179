/* The invariants that look inside the hosts and the MDS. */
#pragma once

#include "tests/sim/host.h"

/* By the host's own clock, whatever a planted bug makes the daemon think. */
bool watch_in_term(const struct host *host);

/* The host may have begun to believe in this lease: no other may believe in one that conflicts. */
void watch_lease(const struct inode *inode);

/* The MDS evicts a client: its host must have stopped believing in it. */
void watch_eviction(uint64_t client, enum event reason);
void watch_eviction_learnt(struct host *host);

/* All calls have ended and all is quiet: the MDS must hold just what the model does. */
void watch_end_state(void);
