/* Reading by a geometry that may be out of date, since compaction moves chunks unannounced. */
#pragma once

#include "common/stripe.h"

/*
 * As bh_stripe_read. But once a node has said that it lacks a shard, it does not wait long for
 * nodes that are silent, and fails with -EAGAIN. bh_stripe_reader does the same.
 */
int bh_stripe_read_warily(struct bh_fleet *fleet, const struct bh_stripe_range *ranges,
                          size_t count, const struct bh_cancel *cancel);
