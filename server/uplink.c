#include "server/uplink.h"

/* A failover is over by then, and a family with no primary holds up the others no longer. */
#define VACANCY_MS 2000

static void prepare(struct bh_uplink *uplink)
{
    const struct bh_server_settings *settings = uplink->settings;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&uplink->lock);
    if (!uplink->prepared)
        bh_route_init(&uplink->route, settings->mds, settings->credential, settings->path);
    uplink->prepared = true;
}

int bh_uplink_call(struct bh_uplink *uplink, Bh__Request *request, int timeout_ms,
                   Bh__Reply **reply, struct bh_error *error)
{
    prepare(uplink);
    struct bh_route_terms terms = {.timeout_ms = (uint64_t)timeout_ms, .vacancy_ms = VACANCY_MS};
    int rc = bh_route_call(&uplink->route, request, terms, reply, error);
    return rc == -EREMOTE ? -EAGAIN : rc;
}

void bh_uplink_close(struct bh_uplink *uplink)
{
    prepare(uplink);
    bh_route_close(&uplink->route);
}

void bh_uplink_cancel(struct bh_uplink *uplink)
{
    prepare(uplink);
    bh_route_cancel(&uplink->route);
}
