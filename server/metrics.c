#include "server/metrics.h"

#include "common/metrics/flows.h"

#define GAUGE(name, help, labels, value)                                                           \
    bh_metrics_gauge(page, "bulkhead_server_" name, help, labels, (double)(value))
#define COUNTER(name, help, labels, value)                                                         \
    bh_metrics_counter(page, "bulkhead_server_" name, help, labels, (double)(value))

static const char *const reasons[BH_WIRE_HELD] = {
    [BH_WIRE_NO_SHARD] = "no_shard",
    [BH_WIRE_NO_TARGET] = "no_target",
    [BH_WIRE_NO_SPACE] = "no_space",
    [BH_WIRE_IO_ERROR] = "io_error",
    [BH_WIRE_DENIED] = "denied",
    [BH_WIRE_CONFLICT] = "conflict",
    [BH_WIRE_BAD_CHECKSUM] = "bad_checksum",
    [BH_WIRE_BAD_RANGE] = "bad_range",
    [BH_WIRE_STALE_MAP] = "stale_map",
    [BH_WIRE_NOT_YET] = "not_yet",
};

static void put_target(struct bh_metrics *page, const struct bh_server_metrics *node, guint index)
{
    struct bh_target *target = node->targets->pdata[index];
    const char *const *labels = BH_LABELS("path", bh_target_path(target));
    struct bh_target_usage usage = bh_target_usage(target);
    GAUGE("target_capacity_bytes", "What clients may fill.", labels, usage.capacity_bytes);
    GAUGE("target_free_bytes", "What clients may still fill.", labels, usage.free_bytes);
    GAUGE("target_used_bytes", "Taken by shards, parity included.", labels, usage.used_bytes);
    GAUGE("target_reserve_bytes", "Room that only repair may use.", labels, usage.reserve_bytes);
    COUNTER("target_io_errors_total", "Reads, writes and syncs that its drive failed.", labels,
            usage.io_errors);

    Bh__TargetReport scrub = BH__TARGET_REPORT__INIT;
    bh_repair_describe_target(node->repair, index, &scrub);
    GAUGE("target_scrubbed_bytes", "Verified in the scrub that is under way.", labels,
          scrub.scrubbed_bytes);
    GAUGE("target_last_scrub_timestamp_seconds", "When its last whole scrub ended; 0 for never.",
          labels, scrub.scrubbed_sec);
    COUNTER("target_mended_shards_total", "Shards that scrubbing has written anew.", labels,
            scrub.mended_shards);
    GAUGE("target_damaged_shards", "Shards that it should have, and can neither read nor decode.",
          labels, scrub.damaged_shards);
}

/* One that the config names may have been left out at the start. */
static bool takes_writes(const GPtrArray *targets, const char *path)
{
    for (guint i = 0; i < targets->len; i++)
        if (g_str_equal(bh_target_path(targets->pdata[i]), path))
            return !bh_target_usage(targets->pdata[i]).failed;
    return false;
}

static void put_targets(struct bh_metrics *page, const struct bh_server_metrics *node)
{
    const GPtrArray *paths = node->settings->targets;
    for (guint i = 0; i < paths->len; i++)
        GAUGE("target_up", "0 if the target has failed, or was left out at the start.",
              BH_LABELS("path", paths->pdata[i]), takes_writes(node->targets, paths->pdata[i]));
    for (guint i = 0; i < node->targets->len; i++)
        put_target(page, node, i);
    GAUGE("scrub_interval_seconds", "The rest between two scrubs of a target.", NULL,
          node->settings->scrub_interval_sec);
}

static void put_rebuilds(struct bh_metrics *page, struct bh_repair *repair)
{
    g_autoptr(GPtrArray) rebuilds = bh_repair_rebuilds(repair);
    uint64_t left_bytes = 0;
    unsigned slots = 0;
    for (guint i = 0; i < rebuilds->len; i++) {
        const Bh__RebuildReport *rebuild = rebuilds->pdata[i];
        if (rebuild->finished)
            continue;
        slots++;
        left_bytes += rebuild->total_bytes - rebuild->done_bytes;
    }
    GAUGE("rebuilding_slots", "Slots that this node is filling.", NULL, slots);
    GAUGE("rebuild_left_bytes", "What it has listed for them and not yet written.", NULL,
          left_bytes);
}

static void put_connections(struct bh_metrics *page, struct bh_service *service)
{
    for (enum bh_service_transport kind = 0; kind < BH_SERVICE_TRANSPORTS; kind++)
        GAUGE("connections", "Open connections from clients and other nodes.",
              BH_LABELS("transport", kind == BH_SERVICE_TCP ? "tcp" : "rdma"),
              bh_service_count(service, kind, 0));
    const struct bh_incidents *incidents = bh_service_incidents(service);
    COUNTER("expelled_connections_total", "Closed for stalling, or for a bad request.", NULL,
            incidents->expelled);
    COUNTER("refused_connections_total", "Refused, since the node had as many as it takes.", NULL,
            incidents->turned_away);
    for (int status = BH_WIRE_OK + 1; status < BH_WIRE_HELD; status++)
        COUNTER("refusals_total", "Requests that were answered with an error.",
                BH_LABELS("reason", reasons[status]), incidents->refusals[status]);
}

static void put_networks(struct bh_metrics *page, const struct bh_server_metrics *node)
{
    GAUGE("rdma_devices", "RDMA devices on which it listens.", NULL, node->rdma_devices);
    GAUGE("rdma_fallback", "Whether it serves only TCP, though it has or was told to use RDMA.",
          NULL, node->rdma_failed);
    Bh__NetworkReport *report = bh_network_host_report(node->host);
    GAUGE("troubled_networks", "Tenants' networks that it serves in part or not at all.", NULL,
          report->n_troubles);
    bh__network_report__free_unpacked(report, NULL);
    GAUGE("mds_silence_seconds", "The time since the MDS last answered, or since the start.", NULL,
          (double)bh_service_unordered_ms(node->service) / 1000);
}

void bh_server_metrics_collect(void *context, struct bh_metrics *page)
{
    const struct bh_server_metrics *node = context;
    put_targets(page, node);
    put_rebuilds(page, node->repair);
    put_connections(page, node->service);
    put_networks(page, node);
    bh_metrics_server_flows(page, bh_service_traffic(node->service));
}
