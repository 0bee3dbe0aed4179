/* An MDS's /metrics: its own figures, and the realm's while it serves that. */
#pragma once

#include "common/traffic.h"
#include "mds/dispatch.h"

/* What the pointers lead to outlives the listener. */
struct bh_mds_metrics_options {
    const char *listen;      /* or NULL for none */
    const char *own_address; /* reaches this MDS */
    const char *credential_path;
    const char *data_directory;
    struct bh_dispatch *parts;
    struct bh_traffic *traffic;
};

struct bh_mds_metrics;

/* Gives NULL if there is no `listen`. */
int bh_mds_metrics_start(const struct bh_mds_metrics_options *options,
                         struct bh_mds_metrics **metrics, struct bh_error *error);
/* Before any of the parts stops. Takes NULL. */
void bh_mds_metrics_stop(struct bh_mds_metrics *metrics);
