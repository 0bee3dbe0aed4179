/*
 * What a storage node or an MDS has served, by volume and client. It feeds the process's /metrics,
 * and the realm's metering and live view. Any thread; counting takes no contended lock.
 */
#pragma once

#include "common/metrics/histogram.h"
#include "common/qos/flow.h"
#include "proto/traffic.pb-c.h"

struct bh_traffic;
struct bh_traffic_account;

enum bh_traffic_kind {
    BH_TRAFFIC_READ,
    BH_TRAFFIC_WRITE,
    BH_TRAFFIC_METADATA,
    BH_TRAFFIC_KINDS,
};

/* One request. The shards of a chunk add up to its bytes before parity, and to 1000 milliops. */
struct bh_served {
    enum bh_traffic_kind kind;
    bool failed; /* then its bytes and milliops are not metered */
    uint64_t bytes;
    uint64_t milliops;     /* 1000 for a metadata operation */
    uint64_t throttled_ns; /* waiting for its volume's tokens */
    uint64_t latency_ns;   /* from its arrival to its reply, all waits included */
};

struct bh_traffic *bh_traffic_new(void);
/* Every account must be closed. */
void bh_traffic_free(struct bh_traffic *traffic);

/* For one connection to keep. `client` is 0 for background work. Closing takes NULL too. */
struct bh_traffic_account *bh_traffic_open(struct bh_traffic *traffic, struct bh_flow_id id,
                                           uint64_t client);
void bh_traffic_close(struct bh_traffic_account *account);

/* Each request begins and ends once; the difference is the volume's queue depth. */
void bh_traffic_begin(struct bh_traffic_account *account);
void bh_traffic_end(struct bh_traffic_account *account, const struct bh_served *served);

struct bh_traffic_totals {
    uint64_t bytes; /* these two leave out what failed */
    uint64_t milliops;
    uint64_t failures;
    uint64_t throttled_ns;
    struct bh_histogram latency;
};

/* Since its first request. A flow is dropped once its volume is gone, or after a day unused. */
struct bh_traffic_flow {
    struct bh_flow_id id;
    char tenant[64]; /* both are empty until the realm has told them, and for background work */
    char volume[64];
    uint64_t depth;
    struct bh_traffic_totals kinds[BH_TRAFFIC_KINDS];
};

/* A new array of struct bh_traffic_flow, in no order. */
GArray *bh_traffic_flows(struct bh_traffic *traffic);

/*
 * From one thread, for each report to the realm: up to ten a second, and about one a second even
 * while the realm is out of reach, since this is what dates the counts. NULL if it has nothing to
 * say; else for bh__traffic_report__free_unpacked.
 */
Bh__TrafficReport *bh_traffic_report(struct bh_traffic *traffic);
/*
 * In its place at a clean stop, after the last request has ended. Send and obey until it gives
 * NULL, which is when the realm has everything durably, or until time is up.
 */
Bh__TrafficReport *bh_traffic_last_report(struct bh_traffic *traffic);
/* The answer to the last report, if that arrived, even if the report was NULL. Takes NULL. */
void bh_traffic_obey(struct bh_traffic *traffic, const Bh__TrafficOrders *orders);
