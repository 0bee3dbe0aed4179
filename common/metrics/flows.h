/* What a station has served, as metrics. A volume appears once the realm has told its name. */
#pragma once

#include "common/metrics/page.h"

struct bh_traffic;

void bh_metrics_server_flows(struct bh_metrics *page, struct bh_traffic *traffic);
void bh_metrics_mds_flows(struct bh_metrics *page, struct bh_traffic *traffic);
