/* What a fleet has seen since it was made, for metrics. Any thread. */
#pragma once

#include "common/fleet_node.h"
#include "common/stripe.h"

struct bh_fleet_node_counts {
    uint64_t node;
    enum bh_fleet_node_state state;
    uint64_t failures; /* times that it refused, hung up or did not answer */
    uint64_t hedges;   /* reads that went around it because it was late */
};

struct bh_fleet_counts {
    uint64_t held_ms; /* for how long some node has said that QoS holds this client back */
    size_t node_count;
    /* Those of the present map, by id. A node that changes its address starts from zero. */
    struct bh_fleet_node_counts *nodes;
};

/* Does no I/O. The caller frees counts->nodes with g_free. */
void bh_fleet_count(struct bh_fleet *fleet, struct bh_fleet_counts *counts);
