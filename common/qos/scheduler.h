/*
 * Decides when each request of a station (a storage node or an MDS) may start. No I/O, no clock and
 * no lock: its owner serialises the calls, and their times never step back.
 *
 * A request waits while its flow is out of tokens. While several flows are active, only `depth` of
 * load runs at once, and the flows that wait take turns by weight. A flow that is within its
 * guarantee, or has nothing running and is not ahead of its turn, does not wait for that.
 */
#pragma once

#include "common/qos/flow.h"
#include "proto/qos.pb-c.h"

#include <stdatomic.h>

/*
 * Load that runs for longer counts no more, so that a stalled client holds nobody up. A drive has
 * more time while it goes on answering: a slow one is what turns are for, but one that hangs must
 * not stop the others.
 */
#define BH_SCHEDULER_STALL_NS 50000000
#define BH_SCHEDULER_DRIVE_SILENCE_NS 200000000
#define BH_SCHEDULER_DRIVE_STALL_NS 1000000000

struct bh_scheduler;
struct bh_flow;

struct bh_ticket {
    /* The caller sets these. */
    struct bh_flow *flow;
    double amounts[BH_RESOURCES];
    double load; /* what it takes of the station, in the unit of `depth` */
    /* While it is at a drive: when that last answered. Any thread may change both at any time. */
    const _Atomic uint64_t *_Atomic drive_answered_ns;

    enum {
        BH_TICKET_OUTSIDE,
        BH_TICKET_WAITING,
        BH_TICKET_RUNNING,
        BH_TICKET_STALLED
    } state;
    uint64_t entered_ns;
    uint64_t started_ns;
    uint64_t review_ns; /* when to see whether it has stalled */
    GList link;
};

struct bh_scheduler *bh_scheduler_new(double depth);
/* Every flow must be closed. */
void bh_scheduler_free(struct bh_scheduler *scheduler);

/* Counts references. Close a flow only when none of its tickets is inside. */
struct bh_flow *bh_scheduler_open(struct bh_scheduler *scheduler, struct bh_flow_id id,
                                  uint64_t now_ns);
void bh_scheduler_close(struct bh_flow *flow);

/* True if it may start at once. Otherwise bh_scheduler_next gives it, after its flow's earlier
 * ones. */
bool bh_scheduler_enter(struct bh_scheduler *scheduler, struct bh_ticket *ticket, uint64_t now_ns);
/* A ticket that now starts, or NULL. Ask until NULL after a leave or orders, and when it is due. */
struct bh_ticket *bh_scheduler_next(struct bh_scheduler *scheduler, uint64_t now_ns);
/* When to ask for the next if nothing else happens; UINT64_MAX if nothing waits. */
uint64_t bh_scheduler_due_ns(const struct bh_scheduler *scheduler);
/* It has finished, or gives up waiting. */
void bh_scheduler_leave(struct bh_scheduler *scheduler, struct bh_ticket *ticket);

/* What it has of a resource just now. A rate of 0 is no limit, or no guarantee. */
struct bh_flow_terms {
    double weight;
    double rate;
    double guaranteed_rate;
};
struct bh_flow_terms bh_flow_terms(const struct bh_flow *flow, enum bh_resource resource);

/* Whether its requests wait for tokens just now, and not merely for their turn. */
bool bh_flow_is_starved(const struct bh_flow *flow);

/* Whether to report every BH_QOS_REPORT_MS, since tokens are being shared with other stations. */
bool bh_scheduler_is_hurried(const struct bh_scheduler *scheduler, uint64_t now_ns);
/* What has happened since the last report. For bh__qos_report__free_unpacked. */
Bh__QosReport *bh_scheduler_report(struct bh_scheduler *scheduler, uint64_t now_ns);
void bh_scheduler_obey(struct bh_scheduler *scheduler, const Bh__QosOrders *orders,
                       uint64_t now_ns);
