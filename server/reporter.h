/* The thread that reports to the MDS each second, and passes on its orders. */
#pragma once

#include "common/network_host.h"
#include "server/repair/repair.h"
#include "server/service.h"
#include "server/settings.h"
#include "server/sweeper.h"

struct bh_reporter;

/* Borrows everything. */
struct bh_reporter *bh_reporter_start(const struct bh_server_settings *settings,
                                      const char *rdma_addresses, GPtrArray *targets,
                                      struct bh_service *service, struct bh_sweeper *sweeper,
                                      struct bh_repair *repair, struct bh_network_host *host);
/* Ends the thread. These two take NULL. */
void bh_reporter_halt(struct bh_reporter *reporter);
/* After that, and after the last request: hands the realm the last counts, if it is in reach. */
void bh_reporter_stop(struct bh_reporter *reporter);

/*
 * Waits for the MDS to take the first report, for as long as it is out of reach. Fails with the
 * MDS's refusal, or with -EINTR once `cancel_fd` is readable.
 */
int bh_reporter_await(struct bh_reporter *reporter, int cancel_fd, struct bh_error *error);
