/*
 * The memory of the live view: sums of work in rings of time steps. It has no clock and no timer.
 * Each report is spread over the time that it covers, and a step is read only once every station
 * has had time to report on it. So a steady load reads steady, whenever its stations report.
 */
#pragma once

#include "common/qos/flow.h"

#define BH_LIVE_LAG_MS 1250 /* a little more than the time between a station's reports */
#define BH_LIVE_WINDOW_MS 2000
#define BH_LIVE_LISTED_MS 60000
#define BH_LIVE_MAX_CLIENTS 16384
#define BH_LIVE_MAX_HISTORIES 1024 /* of volumes, and as many of tenants */

enum bh_live_measure {
    BH_LIVE_READ_BYTES,
    BH_LIVE_WRITE_BYTES,
    BH_LIVE_READ_OPS,
    BH_LIVE_WRITE_OPS,
    BH_LIVE_METADATA_OPS,
    BH_LIVE_REQUESTS,
    BH_LIVE_LATENCY_NS,
    BH_LIVE_THROTTLED_NS,
    BH_LIVE_MEASURES,
};

struct bh_live_sums {
    double of[BH_LIVE_MEASURES];
};

static inline void bh_live_sums_add(struct bh_live_sums *sums, const struct bh_live_sums *more,
                                    double share)
{
    for (int i = 0; i < BH_LIVE_MEASURES; i++)
        sums->of[i] += more->of[i] * share;
}

enum bh_live_span {
    BH_LIVE_RECENT,
    BH_LIVE_DAY,
    BH_LIVE_SPANS
};

/* The steps of a span that can be read just now. */
struct bh_live_steps {
    enum bh_live_span span;
    uint64_t first;
    uint32_t count;
    uint32_t step_ms;
    uint32_t last_ms; /* how much of the last step has passed */
    uint64_t age_ms;  /* since the first began */
};

struct bh_live;
/* The past of a volume, a tenant or a total. It is good until the next call that takes the time. */
struct bh_live_history;

struct bh_live *bh_live_new(uint64_t now_ms);
void bh_live_free(struct bh_live *live);

/* A number for a tenant that no other has had. */
uint64_t bh_live_new_key(struct bh_live *live);

/* The caller bounds the flows: each gets a place for its client 0. Background has no tenant. */
void bh_live_add(struct bh_live *live, uint64_t now_ms, uint64_t span_ms, uint64_t tenant_key,
                 struct bh_flow_id flow, uint64_t client, const struct bh_live_sums *sums);

/* Visits each client that was busy within BH_LIVE_LISTED_MS, with its sums of the last window. */
typedef void bh_live_visitor(void *context, struct bh_flow_id flow, uint64_t client,
                             const struct bh_live_sums *sums);
void bh_live_each_client(struct bh_live *live, uint64_t now_ms, bh_live_visitor *visit,
                         void *context);

struct bh_live_steps bh_live_steps(struct bh_live *live, uint64_t now_ms, enum bh_live_span span);
/* These give NULL for what has no history. */
const struct bh_live_history *bh_live_volume(const struct bh_live *live, struct bh_flow_id flow);
const struct bh_live_history *bh_live_tenant(const struct bh_live *live, uint64_t tenant_key);
const struct bh_live_history *bh_live_total(const struct bh_live *live, bool background);
/* The sums of `count` of those steps, from the one at `index`. NULL has done nothing. */
struct bh_live_sums bh_live_read(const struct bh_live_history *history,
                                 const struct bh_live_steps *steps, uint32_t index, uint32_t count);
