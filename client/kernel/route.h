/*
 * Tells the module where a shard lies, and how to ask for it. Any thread, but not with the client's
 * lock: a node's name is resolved now and then. A route holds a secret, so wipe it after use.
 */
#pragma once

#include "common/fleet.h"
#include "proto/kernel.h"

/*
 * Fails if the daemon had better read the shard itself:
 *   -ENOENT        the map has no such slot, or its target is lost or still being rebuilt
 *   -EAGAIN        its node is down or slow
 *   -EHOSTUNREACH  its node has no TCP address that may be used
 */
int bh_kernel_route_read(const struct bh_fleet_view *view, const struct bh_geometry *geometry,
                         uint32_t shard, struct bh_kernel_route *route);

/* The geometry was chosen from this view, so the node's health has been weighed already. */
int bh_kernel_route_write(const struct bh_fleet_view *view, const struct bh_geometry *geometry,
                          uint32_t shard, struct bh_kernel_route *route);
