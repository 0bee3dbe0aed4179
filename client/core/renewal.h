/*
 * Renews a mount's certificate after half its life, on a thread and a route of its own. The file
 * is all that it changes: each new connection reads it, and an open one outlasts its certificate.
 */
#pragma once

#include "client/settings.h"

struct bh_renewal;

/* `settings` must outlive it. */
struct bh_renewal *bh_renewal_new(const struct bh_settings *settings);
void bh_renewal_free(struct bh_renewal *renewal);

/* Starts an attempt if one is due, and does not wait. Returns when to call again. */
uint64_t bh_renewal_tick(struct bh_renewal *renewal, uint64_t now_ms);
