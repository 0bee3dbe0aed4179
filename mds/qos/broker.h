/*
 * Makes the stations' buckets add up to one for each flow. No I/O and no clock; one thread.
 *
 * Each station fills its bucket at an even part of the flow's rate, which needs no broker. The
 * broker counts the tokens that full buckets did not take, and gives them to stations that starve.
 * While flows compete for a StorageSet whose throughput is stated, it also sets their rates.
 */
#pragma once

#include "common/qos/flow.h"
#include "proto/qos.pb-c.h"

struct bh_broker;

struct bh_qos_terms {
    const Bh__Qos *qos;               /* NULL for none */
    const Bh__Throughput *throughput; /* of its StorageSet; likewise */
    uint32_t nodes;                   /* of its StorageSet */
};

/* False for a flow that does not exist. The terms need last only until the broker's call returns.
 */
typedef bool bh_qos_terms_fn(void *context, struct bh_flow_id id, struct bh_qos_terms *terms);

struct bh_broker *bh_broker_new(bh_qos_terms_fn *find_terms, void *context);
void bh_broker_free(struct bh_broker *broker);

/*
 * Takes a station's news of a flow; the station is an MDS if `metadata`. Returns what it is to do,
 * or NULL if nothing is shared out. The arena frees with g_free.
 */
Bh__FlowAllotment *bh_broker_settle(struct bh_broker *broker, const Bh__FlowUse *use, bool metadata,
                                    uint64_t now_ms, GPtrArray *arena);

/* A station's part of the settings, or NULL if they mean nothing to it. */
Bh__FlowLimit *bh_broker_limit(struct bh_flow_id id, const struct bh_qos_terms *terms,
                               bool metadata, GPtrArray *arena);
