/* What a node tells the MDS about itself. */
#pragma once

#include "server/service.h"
#include "server/uplink.h"

struct bh_report {
    Bh__NodeReport message;
    Bh__TargetReport targets[BH_SERVICE_MAX_TARGETS];
    Bh__TargetReport *pointers[BH_SERVICE_MAX_TARGETS];
    char *absent_paths[BH_SERVICE_MAX_TARGETS];
};

/* Describes `targets`, in order, and borrows from both arguments. */
void bh_report_make(struct bh_report *report, const struct bh_server_settings *settings,
                    const GPtrArray *targets);
/* One more target. Borrows both. */
Bh__TargetReport *bh_report_add(struct bh_report *report, const char *path, const uint8_t *uuid);
/* As bh_uplink_call. */
int bh_report_send(struct bh_report *report, struct bh_uplink *uplink, Bh__Reply **reply,
                   struct bh_error *error);
int bh_report_send_within(struct bh_report *report, struct bh_uplink *uplink, int timeout_ms,
                          Bh__Reply **reply, struct bh_error *error);
