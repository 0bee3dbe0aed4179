/*
 * The threads that take the module's calls. Any call may be waiting for a recall, and the recall
 * for a WRITE_BACK, so no other kind of call ever gets the last thread.
 */
#pragma once

#include "client/kernel/kernel.h"

struct bh_waiters;

/* NULL if the system has no threads to give. */
struct bh_waiters *bh_waiters_start(struct bh_kernel *kernel);
/* After END. Waits for the calls under way. */
void bh_waiters_stop(struct bh_waiters *waiters);
