/* All of a node's repair work, and the compaction that shares its maps, as its reporter sees it. */
#pragma once

#include "server/report.h"
#include "server/sweeper.h"

struct bh_repair;

/* Borrows everything. It does nothing before its first maps. */
struct bh_repair *bh_repair_start(const struct bh_server_settings *settings,
                                  struct bh_fabric *fabric, GPtrArray *targets,
                                  struct bh_service *service, struct bh_sweeper *sweeper);
void bh_repair_stop(struct bh_repair *repair);

/* These two are for one thread, and wait for no drive. The service and the sweeper must have the
 * orders first. */
void bh_repair_obey(struct bh_repair *repair, const Bh__NodeOrders *orders);
/* Adds to a report of all the targets. It borrows from `repair` until the next call. */
void bh_repair_describe(struct bh_repair *repair, struct bh_report *report);

/* These two are for any thread. The first fills in scrubbing and damage. */
void bh_repair_describe_target(struct bh_repair *repair, uint32_t index, Bh__TargetReport *report);
/* A Bh__RebuildReport for each rebuild, for g_ptr_array_unref. */
GPtrArray *bh_repair_rebuilds(struct bh_repair *repair);
