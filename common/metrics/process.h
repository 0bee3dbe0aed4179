/* The metrics of a process, under the names that Prometheus' own libraries give them. */
#pragma once

#include "common/metrics/page.h"

/* `started_s` is in seconds since 1970. What /proc does not tell is left out. */
void bh_metrics_process(struct bh_metrics *page, double started_s);
