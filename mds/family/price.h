/* How many metadata ops each request counts as. See docs/reference/resources.md. */
#pragma once

#include "mds/turns/desk.h"
#include "proto/control.pb-c.h"

struct bh_price bh_price_of(const Bh__Request *request);

/* It is free, and cannot be cancelled, since its client has already forgotten the lock. */
bool bh_request_unlocks(const Bh__Request *request);
