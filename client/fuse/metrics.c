#include "client/fuse/metrics.h"

#include "client/core/vitals.h"
#include "client/kernel/counters.h"
#include "common/log.h"
#include "common/metrics/exporter.h"

#include <inttypes.h>

#define NAME(rest) "bulkhead_client_" rest
#define LABELS(metrics, ...)                                                                       \
    BH_LABELS("tenant", (metrics)->tenant, "volume", (metrics)->names[0], "mount",                 \
              (metrics)->path __VA_OPT__(, ) __VA_ARGS__)

struct bh_mount_metrics {
    struct bh_mount *mount;
    const char *tenant;
    GStrv names; /* the volume, then the snapshot or NULL */
    const char *path;
    char *address;
    struct bh_exporter *exporter;
};

static void write_calls(const struct bh_mount_metrics *metrics, struct bh_metrics *page,
                        enum bh_tally_kind kind, const struct bh_tally_calls *calls)
{
    static const char *const ops[BH_TALLY_KINDS] = {"read", "write", "fsync", "metadata"};
    static const char *const errors[BH_TALLY_ERRORS] = {"EIO", "ENOSPC", "EDQUOT", "ENOMEM"};
    const char *const *labels = LABELS(metrics, "op", ops[kind]);
    if (kind == BH_TALLY_READ || kind == BH_TALLY_WRITE)
        bh_metrics_counter(page, NAME("bytes_total"), "Bytes that programs read and wrote.", labels,
                           (double)calls->bytes);
    bh_metrics_counter(page, NAME("calls_total"), "Calls that the client has answered.", labels,
                       (double)bh_histogram_count(&calls->times));
    bh_metrics_gauge(page, NAME("calls_in_flight"), "Calls that wait for their answers.", labels,
                     (double)calls->in_flight);
    bh_metrics_histogram(page, NAME("call_duration_seconds"),
                         "Time from taking a call to answering it.", labels, &calls->times);
    bh_metrics_counter(page, NAME("io_wait_seconds_total"),
                       "Time that programs waited, summed over the calls that have ended.", labels,
                       (double)calls->times.sum_ns / 1e9);
    for (size_t i = 0; i < BH_TALLY_ERRORS; i++)
        bh_metrics_counter(page, NAME("errors_total"), "Calls that the file system failed.",
                           LABELS(metrics, "op", ops[kind], "error", errors[i]),
                           (double)calls->errors[i]);
}

static void write_tally(const struct bh_mount_metrics *metrics, struct bh_metrics *page)
{
    static const char *const caches[BH_TALLY_CACHES] = {"data", "names", "attributes", "extents"};
    static const char *const sources[BH_TALLY_SOURCES] = {"staged", "read_ahead", "storage"};
    struct bh_tally_counts counts;
    bh_tally_sum(metrics->mount->tally, &counts);
    for (enum bh_tally_kind kind = BH_TALLY_READ; kind < BH_TALLY_KINDS; kind++)
        write_calls(metrics, page, kind, &counts.calls[kind]);
    bh_metrics_counter(page, NAME("stalled_seconds_total"),
                       "Time during which at least one call was waiting.", LABELS(metrics),
                       (double)bh_tally_stalled_us(metrics->mount->tally) / 1e6);
    for (size_t i = 0; i < BH_TALLY_CACHES; i++) {
        const char *const *labels = LABELS(metrics, "cache", caches[i]);
        bh_metrics_counter(page, NAME("cache_hits_total"),
                           "Lookups that the client answered itself.", labels,
                           (double)counts.hits[i]);
        bh_metrics_counter(page, NAME("cache_misses_total"), "Lookups that needed another host.",
                           labels, (double)counts.misses[i]);
    }
    for (size_t i = 0; i < BH_TALLY_SOURCES; i++)
        bh_metrics_counter(page, NAME("read_source_bytes_total"),
                           "Bytes read, by where the client found them.",
                           LABELS(metrics, "source", sources[i]), (double)counts.source_bytes[i]);
    bh_metrics_counter(page, NAME("recalls_total"), "Leases that the MDS has asked back.",
                       LABELS(metrics), (double)counts.recalls);
}

static void write_node(const struct bh_mount_metrics *metrics, struct bh_metrics *page,
                       const struct bh_fleet_node_counts *node)
{
    g_autofree char *id = g_strdup_printf("%" PRIu64, node->node);
    const char *const *labels = LABELS(metrics, "node_id", id);
    bh_metrics_gauge(page, NAME("node_up"), "0 while this client takes the node to be down.",
                     labels, node->state != BH_FLEET_NODE_DOWN);
    bh_metrics_gauge(page, NAME("node_slow"), "1 while reads avoid the node because it is slow.",
                     labels, node->state == BH_FLEET_NODE_SLOW);
    bh_metrics_counter(page, NAME("node_failures_total"),
                       "Times that the node refused, hung up or did not answer.", labels,
                       (double)node->failures);
    bh_metrics_counter(page, NAME("node_hedges_total"),
                       "Reads that went around the node because it was late.", labels,
                       (double)node->hedges);
}

static void write_usage(struct bh_metrics *page, const char *const *labels, const Bh__Usage *usage)
{
    bh_metrics_gauge(page, NAME("used_bytes"), "What the volume's files hold, before parity.",
                     labels, (double)usage->used_bytes);
    bh_metrics_gauge(page, NAME("inodes"), "The volume's files, directories and links.", labels,
                     (double)usage->inodes);
    bh_metrics_gauge(page, NAME("capacity_bytes"), "The StorageSet's size, before parity.", labels,
                     (double)usage->capacity_bytes);
    bh_metrics_gauge(page, NAME("free_bytes"), "The StorageSet's free space, before parity.",
                     labels, (double)usage->free_bytes);
    if (!usage->quota_bytes)
        return;
    bh_metrics_gauge(page, NAME("quota_bytes"),
                     "The volume's quota or the tenant's, whichever leaves less.", labels,
                     (double)usage->quota_bytes);
    bh_metrics_gauge(page, NAME("quota_used_bytes"), "What counts against that quota.", labels,
                     (double)usage->quota_used_bytes);
}

static void write_vitals(const struct bh_mount_metrics *metrics, struct bh_metrics *page)
{
    struct bh_vitals vitals;
    bh_client_vitals(metrics->mount->client, &vitals);
    const char *const *labels = LABELS(metrics);
    bh_metrics_gauge(page, NAME("mds_up"), "1 while the volume's MDS answers this client.", labels,
                     vitals.mds_answers);
    bh_metrics_counter(page, NAME("evictions_total"),
                       "Times that the client lost its leases and its uncommitted changes.", labels,
                       (double)vitals.evictions);
    bh_metrics_gauge(page, NAME("dirty_bytes"), "Bytes written and not yet committed.", labels,
                     (double)vitals.dirty_bytes);
    bh_metrics_gauge(page, NAME("cache_bytes"), "Memory of cached names, attributes and extents.",
                     labels, (double)vitals.cache_bytes);
    bh_metrics_counter(page, NAME("throttled_seconds_total"),
                       "Time during which a storage node's QoS held this client back.", labels,
                       (double)vitals.fleet.held_ms / 1e3);
    write_usage(page, labels, &vitals.usage);
    for (size_t i = 0; i < vitals.fleet.node_count; i++)
        write_node(metrics, page, &vitals.fleet.nodes[i]);
    g_free(vitals.fleet.nodes);
}

static void write_module(const struct bh_mount_metrics *metrics, struct bh_metrics *page)
{
    g_autofree char *stats = NULL;
    if (!g_file_get_contents("/proc/self/mountstats", &stats, NULL, NULL))
        return;
    struct bh_module_counter counters[BH_MODULE_MAX_COUNTERS];
    size_t count = bh_module_counters(stats, metrics->path, counters);
    for (size_t i = 0; i < count; i++)
        bh_metrics_counter(page, NAME("kernel_bytes_total"), "The kernel module's counts of bytes.",
                           LABELS(metrics, "counter", counters[i].name), (double)counters[i].bytes);
}

static void collect(void *context, struct bh_metrics *page)
{
    const struct bh_mount_metrics *metrics = context;
    const char *kind = metrics->mount->kernel ? "kernel" : "fuse";
    bh_metrics_gauge(page, NAME("info"), "Always 1; the labels describe the mount.",
                     LABELS(metrics, "kind", kind, "snapshot", metrics->names[1]), 1);
    write_tally(metrics, page);
    write_vitals(metrics, page);
    if (metrics->mount->kernel)
        write_module(metrics, page);
}

static int take_port(struct bh_mount_metrics *metrics, const struct bh_ports *ports,
                     struct bh_error *error)
{
    int rc = -EADDRINUSE;
    for (uint32_t i = 0; rc == -EADDRINUSE && i < ports->count; i++) {
        g_free(metrics->address);
        metrics->address = g_strdup_printf("%s:%u", ports->host, ports->first + i);
        rc = bh_exporter_start(metrics->address, "client", collect, metrics, &metrics->exporter,
                               error);
    }
    if (rc != -EADDRINUSE)
        return rc;
    if (ports->count == 1)
        return bh_fail(error, rc,
                       "cannot serve metrics on %s: the port is in use; name another, or a range "
                       "as HOST:FIRST-LAST",
                       metrics->address);
    return bh_fail(error, rc,
                   "cannot serve metrics on %s:%u-%u: all those ports are in use; widen the range",
                   ports->host, ports->first, ports->first + ports->count - 1);
}

int bh_mount_metrics_start(struct bh_mount *mount, const struct bh_client_options *options,
                           const struct bh_ports *ports, struct bh_mount_metrics **result,
                           struct bh_error *error)
{
    struct bh_mount_metrics *metrics = g_new(struct bh_mount_metrics, 1);
    *metrics = (struct bh_mount_metrics){.mount = mount,
                                         .tenant = options->tenant,
                                         .names = g_strsplit(options->volume, "@", 2),
                                         .path = options->mount_point};
    int rc = take_port(metrics, ports, error);
    if (rc < 0) {
        bh_mount_metrics_stop(metrics);
        return rc;
    }
    bh_log_info("serving metrics at http://%s/metrics", metrics->address);
    mount->metrics_address = metrics->address;
    *result = metrics;
    return 0;
}

void bh_mount_metrics_stop(struct bh_mount_metrics *metrics)
{
    if (!metrics)
        return;
    bh_exporter_stop(metrics->exporter);
    metrics->mount->metrics_address = NULL;
    g_strfreev(metrics->names);
    g_free(metrics->address);
    g_free(metrics);
}
