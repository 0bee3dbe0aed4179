/*
 * Serves GET /metrics over plain HTTP, on a thread of its own that sleeps between requests.
 * Link bh_exporter for it: it is not in bh_common, since it needs libmicrohttpd.
 */
#pragma once

#include "common/error.h"
#include "common/metrics/page.h"

struct bh_exporter;

/*
 * Called on the exporter's thread, for one request at a time. The page is sent after it returns,
 * so a slow reader holds none of the locks that it took.
 */
typedef void bh_exporter_collect(void *context, struct bh_metrics *page);

/*
 * `address` is the config key `metrics_listen`; if it is NULL, this succeeds and gives NULL.
 * `program` is "server", "mds" or "client". Each page also has bulkhead_build_info and the
 * process_* metrics. Call it after any fork.
 */
int bh_exporter_start(const char *address, const char *program, bh_exporter_collect *collect,
                      void *context, struct bh_exporter **exporter, struct bh_error *error);

/* Waits for a `collect` that is running. Takes NULL too. */
void bh_exporter_stop(struct bh_exporter *exporter);
