#include "server/server.h"

#include "common/address.h"
#include "common/log.h"
#include "common/network.h"
#include "common/size.h"
#include "server/metrics.h"
#include "server/net/network.h"
#include "server/reporter.h"
#include "server/trial.h"

#include <unistd.h>

#define INDEX_CACHE_BYTES (32 * BH_MIB)

struct bh_server {
    int listen_fd;
    struct bh_gate *gate;
    struct bh_network_host *host;
    struct bh_rdma_listener *rdma; /* or NULL */
    int rdma_result;               /* why not, under auto; told only once the server has started */
    struct bh_error rdma_cause;
    struct bh_fabric *fabric;
    rocksdb_cache_t *cache;
    GPtrArray *targets;
    struct bh_service *service;
    struct bh_sweeper *sweeper;
    struct bh_repair *repair;
    struct bh_reporter *reporter;
    struct bh_network *network;
    struct bh_server_metrics metrics;
    struct bh_exporter *exporter;
};

static void close_target(gpointer target)
{
    bh_target_close(target);
}

static int check_one_realm(const GPtrArray *targets, struct bh_error *error)
{
    const struct bh_target *first = NULL;
    for (guint i = 0; i < targets->len; i++) {
        const struct bh_superblock *identity = bh_target_identity(targets->pdata[i]);
        if (identity->realm_bytes == 0)
            continue;
        first = first ? first : targets->pdata[i];
        if (memcmp(identity->realm, bh_target_identity(first)->realm, sizeof identity->realm) != 0)
            return bh_fail(error, -EXDEV,
                           "targets %s and %s belong to different realms: take one out of the "
                           "config file",
                           bh_target_path(first), bh_target_path(targets->pdata[i]));
    }
    return 0;
}

/* Counts down `hopes`, the targets that may yet serve; the last one's trouble ends the server. */
static int leave_out(guint *hopes, int code, const struct bh_error *error)
{
    if (--*hopes == 0)
        return code;
    bh_log_error("going on without a target: %s", error->text);
    return 0;
}

/* Missing and empty directories are added to `blank_paths`, or formatted if that is NULL. */
static int open_targets(struct bh_server *server, const struct bh_server_settings *settings,
                        const GPtrArray *paths, GPtrArray *blank_paths, struct bh_error *error)
{
    struct bh_target_options options = {.capacity_bytes = settings->target_capacity_bytes,
                                        .reserve_percent = settings->repair_reserve_percent,
                                        .keep_blank = blank_paths != NULL,
                                        .cache = server->cache};
    guint hopes = server->targets->len + paths->len;
    for (guint i = 0; i < paths->len; i++) {
        struct bh_target *target;
        int rc = bh_target_open(paths->pdata[i], &options, &target, error);
        if (rc == 0)
            g_ptr_array_add(server->targets, target);
        else if (rc == -ENOMEDIUM && blank_paths)
            g_ptr_array_add(blank_paths, paths->pdata[i]);
        else if ((rc != -EIO && rc != -EUCLEAN) || leave_out(&hopes, rc, error) < 0)
            return rc;
    }
    return check_one_realm(server->targets, error);
}

/* Drops from the server's targets, and from `blank_paths`, those that the MDS would refuse. */
static int drop_refused(struct bh_server *server, const struct bh_server_settings *settings,
                        GPtrArray *blank_paths, int cancel_fd, struct bh_error *error)
{
    g_auto(GStrv) refusals = NULL;
    int rc = bh_trial_run(settings, server->targets, blank_paths, cancel_fd, &refusals, error);
    guint opened = server->targets->len;
    guint hopes = opened + blank_paths->len;
    for (guint i = hopes; rc == 0 && i-- > 0;) {
        if (!refusals[i][0])
            continue;
        if (i < opened)
            g_ptr_array_remove_index(server->targets, i);
        else
            g_ptr_array_remove_index(blank_paths, i - opened);
        rc = leave_out(&hopes, bh_fail(error, -ENOMEDIUM, "%s", refusals[i]), error);
    }
    return rc;
}

static int listen_for_rdma(struct bh_server *server, const struct bh_server_settings *settings,
                           const struct bh_network_limits *limits, struct bh_error *error)
{
    unsigned choice = settings->fabric.transport.index;
    if (choice == BH_TRANSPORT_TCP)
        return 0;
    int rc = bh_rdma_listener_open(settings->rdma_listen ?: settings->advertise,
                                   (uint8_t)settings->fabric.traffic_class, &server->rdma, error);
    if (rc == 0)
        rc = bh_rdma_check_pinning(bh_rdma_listener_devices(server->rdma)->len *
                                           bh_network_pinned_bytes(limits) +
                                       bh_fabric_locked_bytes(&settings->fabric),
                                   error);
    if (rc == 0 || choice == BH_TRANSPORT_RDMA)
        return rc;
    g_clear_pointer(&server->rdma, bh_rdma_listener_close);
    server->rdma_result = rc;
    server->rdma_cause = *error;
    return 0;
}

static int join_networks(struct bh_server *server, const struct bh_server_settings *settings,
                         struct bh_error *error)
{
    server->gate = bh_gate_new(server->listen_fd);
    if (!server->gate)
        return bh_fail(error, -EIO, "cannot start listening: %m; raise the limit on open files");
    struct bh_network_host_options options = {.parent = settings->network_parent,
                                              .own_address = settings->advertise,
                                              .port = bh_network_port(settings->advertise),
                                              .gate = server->gate};
    if (server->rdma)
        options.door = bh_rdma_listener_tenant_door(server->rdma);
    return bh_network_host_start(&options, &server->host, error);
}

/* On a host with no RDMA device, that is no news. */
static bool misses_rdma(const struct bh_server *server, const struct bh_server_settings *settings)
{
    return server->rdma_result == -ENOMEM || (server->rdma_result < 0 && settings->rdma_listen);
}

static int serve_metrics(struct bh_server *server, const struct bh_server_settings *settings,
                         struct bh_error *error)
{
    server->metrics = (struct bh_server_metrics){
        .settings = settings,
        .targets = server->targets,
        .service = server->service,
        .repair = server->repair,
        .host = server->host,
        .rdma_devices = server->rdma ? bh_rdma_listener_devices(server->rdma)->len : 0,
        .rdma_failed = misses_rdma(server, settings)};
    return bh_exporter_start(settings->metrics_listen, "server", bh_server_metrics_collect,
                             &server->metrics, &server->exporter, error);
}

static int start(struct bh_server *server, const struct bh_server_settings *settings, int cancel_fd,
                 struct bh_error *error)
{
    /* A node that cannot serve must not tell the MDS that it is up, so these come first. */
    struct bh_ring trial;
    int rc = bh_ring_init(&trial, 0, error);
    if (rc < 0)
        return rc;
    bh_ring_clear(&trial);
    g_autoptr(GPtrArray) blank_paths = g_ptr_array_new();
    rc = open_targets(server, settings, settings->targets, blank_paths, error);
    if (rc < 0)
        return rc;
    /* After recovery, which may be long: until then clients are refused, and not kept waiting. */
    server->listen_fd = bh_address_listen(settings->listen, error);
    if (server->listen_fd < 0)
        return server->listen_fd;
    struct bh_network_limits limits = bh_network_default_limits(settings->threads);
    rc = listen_for_rdma(server, settings, &limits, error);
    if (rc == 0)
        rc = bh_fabric_new(&settings->fabric, false, &server->fabric, error);
    if (rc == 0)
        rc = drop_refused(server, settings, blank_paths, cancel_fd, error);
    if (rc == 0)
        rc = open_targets(server, settings, blank_paths, NULL, error);
    if (rc == 0)
        rc = join_networks(server, settings, error);
    if (rc < 0)
        return rc;

    server->service = bh_service_new(server->targets, settings->queue_depth_bytes);
    server->sweeper = bh_sweeper_start(settings, server->targets);
    server->repair = bh_repair_start(settings, server->fabric, server->targets, server->service,
                                     server->sweeper);
    rc = serve_metrics(server, settings, error);
    if (rc < 0)
        return rc;
    server->reporter = bh_reporter_start(
        settings, server->rdma ? bh_rdma_listener_addresses(server->rdma) : "", server->targets,
        server->service, server->sweeper, server->repair, server->host);
    rc = bh_reporter_await(server->reporter, cancel_fd, error);
    if (rc < 0)
        return rc;
    return bh_network_start(server->gate, server->rdma, server->service, &limits, &server->network,
                            error);
}

int bh_server_start(const struct bh_server_settings *settings, int cancel_fd,
                    struct bh_server **server, struct bh_error *error)
{
    struct bh_server *made = g_new0(struct bh_server, 1);
    made->listen_fd = -1;
    made->cache = rocksdb_cache_create_lru(INDEX_CACHE_BYTES);
    made->targets = g_ptr_array_new_with_free_func(close_target);
    int rc = start(made, settings, cancel_fd, error);
    if (rc < 0) {
        bh_server_stop(made);
        return rc;
    }
    if (made->rdma_result < 0)
        bh_log(misses_rdma(made, settings) ? "warning" : "info", "serving over TCP only: %s",
               made->rdma_cause.text);
    bh_log_info("serving %u target%s at %s over TCP%s%s", made->targets->len,
                made->targets->len == 1 ? "" : "s", settings->advertise,
                made->rdma ? ", and over RDMA at " : "",
                made->rdma ? bh_rdma_listener_addresses(made->rdma) : "");
    *server = made;
    return 0;
}

void bh_server_stop(struct bh_server *server)
{
    bh_exporter_stop(server->exporter);
    bh_reporter_halt(server->reporter);
    bh_repair_stop(server->repair);
    bh_network_stop(server->network);
    bh_reporter_stop(server->reporter);
    bh_network_host_stop(server->host);
    bh_gate_free(server->gate);
    if (server->listen_fd >= 0)
        close(server->listen_fd);
    bh_rdma_listener_close(server->rdma);
    bh_fabric_unref(server->fabric);
    bh_sweeper_stop(server->sweeper);
    bh_service_free(server->service);
    g_ptr_array_unref(server->targets);
    rocksdb_cache_destroy(server->cache);
    g_free(server);
}
