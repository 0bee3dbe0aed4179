/* A mount's /metrics. */
#pragma once

#include "client/fuse/mount.h"
#include "client/fuse/ports.h"

struct bh_mount_metrics;

/*
 * Serves on the first of the ports that is free, of which there must be one at least. The mount has
 * its client and its tally, and gets its metrics_address. `options` are the client's.
 */
int bh_mount_metrics_start(struct bh_mount *mount, const struct bh_client_options *options,
                           const struct bh_ports *ports, struct bh_mount_metrics **result,
                           struct bh_error *error);
/* Once the mount is no longer served, and before its client stops. Takes NULL too. */
void bh_mount_metrics_stop(struct bh_mount_metrics *metrics);
