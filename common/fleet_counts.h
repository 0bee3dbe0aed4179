/* What a fleet has seen since it was made, for metrics. Any thread. */
#pragma once

#include "common/fleet_node.h"
#include "common/stripe.h"

struct bh_fleet_counts {
    uint64_t held_ms; /* for how long nodes have said that QoS holds this client back */
    size_t node_count;
    /* Those of the present map, by id. A node that changes its address starts from zero. */
    struct bh_fleet_node_counts *nodes;
};

/* Does no I/O. The caller frees counts->nodes with g_free. */
void bh_fleet_count(struct bh_fleet *fleet, struct bh_fleet_counts *counts);
