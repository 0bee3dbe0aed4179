/* bulkhead-server's config file. */
#pragma once

#include "common/fabric.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct bh_server_settings {
    char *path; /* of the file, absolute */
    char *listen;
    char *advertise;
    char *rdma_listen;    /* or NULL */
    char *network_parent; /* or NULL */
    char *metrics_listen; /* or NULL */
    struct bh_fabric_settings fabric;
    char *mds;
    char *credential;
    GPtrArray *targets; /* paths */
    uint64_t target_capacity_bytes;
    uint64_t threads;
    uint64_t sweep_interval_sec;
    char *rack;                       /* or NULL */
    uint64_t rebuild_bandwidth_bytes; /* a second, for the node; 0 for no limit */
    uint64_t repair_reserve_percent;
    uint64_t scrub_interval_sec;
    uint64_t scrub_bandwidth_bytes;   /* a second, for each target */
    uint64_t compact_bandwidth_bytes; /* a second, for the node */
    uint64_t queue_depth_bytes;       /* for each target, while flows compete */
    bool replace_targets;             /* from the command line */
};

/* Clear the settings afterwards, after a failure too. */
int bh_server_settings_load(const char *path, struct bh_server_settings *settings,
                            struct bh_error *error);
void bh_server_settings_clear(struct bh_server_settings *settings);
