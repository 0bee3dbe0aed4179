/*
 * What one local file system would hold, with each slot's history. A change takes effect at one
 * instant of its call: when a client buffers it, or else when the MDS applies it. An eviction takes
 * back what its client had buffered. The model knows nothing of leases.
 */
#pragma once

#include "tests/sim/change.h"

void model_start(void);
void model_stop(void);

/* A new instant, later than all before it. */
uint64_t model_tick(void);

/* Lives as long as the model. */
struct change *model_new_change(enum change_kind kind, uint32_t host, uint32_t file);
void model_buffered(struct change *change, uint64_t client);
void model_applied(struct change *change, uint64_t client);
/* Its call has ended, and says with `result` whether it took effect. -EIO leaves that open. */
void model_returned(struct change *change, int result);
void model_evicted(uint64_t client);

/* Whether the slot held `value` at some instant since `since_tick`. ANY_VALUE means any but 0. */
bool model_held(uint32_t host, uint64_t since_tick, uint32_t ino, uint32_t slot, uint32_t value);
uint32_t model_current(uint32_t ino, uint32_t slot);

/* Returns a handle, which is never 0. */
uint32_t model_opened(uint64_t client, uint32_t ino);
void model_closed(uint32_t handle);
/* An fsync of the handle has succeeded. */
void model_synced(uint32_t handle);
void model_purged(uint32_t ino);
