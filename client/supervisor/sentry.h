/*
 * Pages have no timeout, and a daemon drops them when its leases run out. While there is no daemon,
 * a sentry does. It is a process of its own, since dropping a page may wait for the next daemon.
 */
#pragma once

#include "client/supervisor/state.h"

/* Once a daemon is gone. The sentry ends by itself as soon as another has renewed the leases. */
void bh_sentry_post(const struct bh_supervisor *supervisor);
