/*
 * A station's half of the exactly-once protocol: it keeps counts until the realm has them durably.
 * No lock, no clock and no I/O.
 */
#pragma once

#include "common/traffic/meter.h"
#include "proto/traffic.pb-c.h"

#define BH_BATCHES_MAX_LINES 131072 /* that are open, and again that are sealed */

struct bh_batches;

struct bh_batches *bh_batches_new(void);
void bh_batches_free(struct bh_batches *batches);

/* Beyond the bound a line loses its hour, so it takes one for each volume; its counts are kept. */
void bh_batches_add(struct bh_batches *batches, const struct bh_meter_line *line);
bool bh_batches_are_empty(const struct bh_batches *batches);

/* Sets `forgotten` and `batches`, from g_malloc. `last` must be set already. */
void bh_batches_fill(struct bh_batches *batches, Bh__TrafficReport *report);
void bh_batches_acknowledge(struct bh_batches *batches, uint64_t taken, uint64_t durable);
