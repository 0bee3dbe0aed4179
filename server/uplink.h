/* Connections to the MDS that are made when needed. One thread calls; any may cancel. */
#pragma once

#include "common/route.h"
#include "server/settings.h"

#include <stdbool.h>

/* Zero all but `settings`. */
struct bh_uplink {
    const struct bh_server_settings *settings;
    GMutex lock; /* guards the route's first use */
    bool prepared;
    struct bh_route route;
};

/*
 * As bh_channel_call, at the primary of the family that it names, or of the realm. The request may
 * be repeated. -EHOSTUNREACH if no MDS answers, and -EAGAIN if none serves it just now.
 */
int bh_uplink_call(struct bh_uplink *uplink, Bh__Request *request, int timeout_ms,
                   Bh__Reply **reply, struct bh_error *error);
void bh_uplink_close(struct bh_uplink *uplink);

/* Whether a call's failure means that the MDS is away for now, and not that it refuses. */
static inline bool bh_uplink_may_pass(int rc)
{
    return rc == -EHOSTUNREACH || rc == -EAGAIN || rc == -ESHUTDOWN;
}

/* Fails the call under way and all later ones. */
void bh_uplink_cancel(struct bh_uplink *uplink);
