/* A route's list of MDS, for route*.c. */
#pragma once

#include "common/route.h"

/* Finds or adds one. NULL for a bad address, or if the list is full of busy ones. */
struct bh_stop *bh_stop_learn(struct bh_route *route, const char *address);
/* Adds those of the config file, unless it was read a moment ago. */
void bh_stops_reread(struct bh_route *route);
void bh_stop_close(struct bh_stop *stop);
/* Whether it is a second name for an MDS that is being waited for. */
bool bh_stop_is_alias(const struct bh_route *route, const struct bh_stop *stop);
