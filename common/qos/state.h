/* A scheduler's insides, for the files of this directory only. */
#pragma once

#include "common/qos/bucket.h"
#include "common/qos/scheduler.h"

#define BH_FLOW_ACTIVE_NS 1000000000 /* after its last request */

struct bh_flow {
    struct bh_flow_id id;
    uint32_t references;
    double weight;
    struct bh_bucket allowed[BH_RESOURCES];
    struct bh_bucket reserved[BH_RESOURCES]; /* a rate of 0 is no guarantee */
    bool limited;                            /* some `allowed` has a rate */
    uint64_t allotted_until_ns;              /* 0 while it has its limit's own rates */

    double tag; /* the virtual time of its next turn */
    uint32_t running;
    GQueue waiting;
    GQueue *line; /* the scheduler's `ready` or `starved`, while a ticket waits */
    GList link;
    bool starving;

    /* Since the last report. */
    bool touched;
    double used[BH_RESOURCES];
    uint32_t starved;
};

struct bh_scheduler {
    double depth;
    GHashTable *flows;  /* by id */
    GHashTable *limits; /* of struct bh_flow_limit, by id */
    uint64_t limits_serial;
    bool eager;

    double virtual_time;
    double load;
    GQueue running;  /* tickets, by their reviews */
    GQueue ready;    /* flows that wait for their turn */
    GQueue starved;  /* flows that wait for tokens */
    uint64_t fed_ns; /* none of those has any before this */

    struct bh_flow_id last; /* of the latest request */
    uint64_t active_until_ns, contended_until_ns, limited_until_ns;
};

struct bh_flow_limit {
    struct bh_flow_id id;
    double max[BH_RESOURCES];
    double min[BH_RESOURCES];
    uint32_t weight;
};

/* Gives it its limit's weight and guarantees, and its rates too unless it has an allotment. */
void bh_flow_configure(const struct bh_scheduler *scheduler, struct bh_flow *flow, uint64_t now_ns);
