#include "common/metrics/flows.h"

#include "common/traffic.h"

static const char *const ops[BH_TRAFFIC_KINDS] = {
    [BH_TRAFFIC_READ] = "read", [BH_TRAFFIC_WRITE] = "write", [BH_TRAFFIC_METADATA] = "metadata"};
/* From BH_WIRE_FIRST_CLASS on. */
static const char *const classes[] = {"repair", "scrub", "compaction"};

/* The metrics that both kinds of station have. */
struct names {
    const char *operations, *errors, *throttled, *duration, *depth;
};

#define NAMES(prefix)                                                                              \
    {                                                                                              \
        prefix "operations_total", prefix "errors_total", prefix "throttled_seconds_total",        \
            prefix "request_duration_seconds", prefix "queue_depth"                                \
    }

static const struct names server_names = NAMES("bulkhead_server_");
static const struct names mds_names = NAMES("bulkhead_mds_");

static void put_kind(struct bh_metrics *page, const struct names *names,
                     const struct bh_traffic_flow *flow, enum bh_traffic_kind kind)
{
    const struct bh_traffic_totals *totals = &flow->kinds[kind];
    const char *const *labels =
        BH_LABELS("tenant", flow->tenant, "volume", flow->volume, "op", ops[kind]);
    if (kind != BH_TRAFFIC_METADATA)
        bh_metrics_counter(page, "bulkhead_server_bytes_total", "Bytes served, before parity.",
                           labels, (double)totals->bytes);
    bh_metrics_counter(page, names->operations, "Operations served, as caps count them.", labels,
                       (double)totals->milliops / 1000);
    bh_metrics_counter(page, names->errors, "Requests that failed or were given up.", labels,
                       (double)totals->failures);
    bh_metrics_counter(page, names->throttled,
                       "The time that requests waited for their volume's tokens, summed.", labels,
                       (double)totals->throttled_ns / 1e9);
    bh_metrics_histogram(page, names->duration,
                         "The time from a request's arrival to its reply, all waits included.",
                         labels, &totals->latency);
}

static void put_volumes(struct bh_metrics *page, const struct names *names, const GArray *flows,
                        enum bh_traffic_kind first, enum bh_traffic_kind last)
{
    for (guint i = 0; i < flows->len; i++) {
        const struct bh_traffic_flow *flow = &g_array_index(flows, struct bh_traffic_flow, i);
        if (!flow->volume[0])
            continue;
        bh_metrics_gauge(page, names->depth, "Requests that wait or are being served.",
                         BH_LABELS("tenant", flow->tenant, "volume", flow->volume),
                         (double)flow->depth);
        for (enum bh_traffic_kind kind = first; kind <= last; kind++)
            put_kind(page, names, flow, kind);
    }
}

/* A class has a flow for each StorageSet, which a node knows only by number. */
static void put_class(struct bh_metrics *page, const GArray *flows, unsigned index,
                      enum bh_traffic_kind kind)
{
    struct bh_traffic_totals sum = {0};
    for (guint i = 0; i < flows->len; i++) {
        const struct bh_traffic_flow *flow = &g_array_index(flows, struct bh_traffic_flow, i);
        if (flow->id.volume != BH_WIRE_FIRST_CLASS + index)
            continue;
        sum.bytes += flow->kinds[kind].bytes;
        sum.milliops += flow->kinds[kind].milliops;
    }
    const char *const *labels = BH_LABELS("class", classes[index], "op", ops[kind]);
    bh_metrics_counter(page, "bulkhead_server_background_bytes_total",
                       "Bytes served over the network for background work.", labels,
                       (double)sum.bytes);
    bh_metrics_counter(page, "bulkhead_server_background_operations_total",
                       "Operations served over the network for background work.", labels,
                       (double)sum.milliops / 1000);
}

void bh_metrics_server_flows(struct bh_metrics *page, struct bh_traffic *traffic)
{
    g_autoptr(GArray) flows = bh_traffic_flows(traffic);
    for (unsigned index = 0; index < G_N_ELEMENTS(classes); index++) {
        put_class(page, flows, index, BH_TRAFFIC_READ);
        put_class(page, flows, index, BH_TRAFFIC_WRITE);
    }
    put_volumes(page, &server_names, flows, BH_TRAFFIC_READ, BH_TRAFFIC_WRITE);
}

void bh_metrics_mds_flows(struct bh_metrics *page, struct bh_traffic *traffic)
{
    g_autoptr(GArray) flows = bh_traffic_flows(traffic);
    put_volumes(page, &mds_names, flows, BH_TRAFFIC_METADATA, BH_TRAFFIC_METADATA);
}
