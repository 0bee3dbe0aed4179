/* A storage node's /metrics. It waits for no other thread, and so works while the MDS is away. */
#pragma once

#include "common/metrics/exporter.h"
#include "common/network_host.h"
#include "server/repair/repair.h"

/* All borrowed. */
struct bh_server_metrics {
    const struct bh_server_settings *settings;
    GPtrArray *targets;
    struct bh_service *service;
    struct bh_repair *repair;
    struct bh_network_host *host;
    unsigned rdma_devices;
    bool rdma_failed; /* it was wanted, and the node fell back to TCP */
};

/* A bh_exporter_collect, for a struct bh_server_metrics. */
void bh_server_metrics_collect(void *context, struct bh_metrics *page);
