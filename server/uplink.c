#include "server/uplink.h"

#define CONNECT_TIMEOUT_MS 3000

static int establish(struct bh_uplink *uplink, struct bh_error *error)
{
    struct bh_channel *channel;
    int rc = bh_channel_connect(uplink->settings->mds, uplink->settings->credential,
                                CONNECT_TIMEOUT_MS, &channel, error);
    if (rc < 0)
        return rc;
    g_mutex_lock(&uplink->lock);
    uplink->channel = channel;
    if (uplink->cancelled)
        bh_channel_shutdown(channel);
    g_mutex_unlock(&uplink->lock);
    return 0;
}

int bh_uplink_call(struct bh_uplink *uplink, Bh__Request *request, int timeout_ms,
                   Bh__Reply **reply, struct bh_error *error)
{
    int rc = uplink->channel ? 0 : establish(uplink, error);
    if (rc == 0)
        rc = bh_channel_call(uplink->channel, request, timeout_ms, reply, error);
    if (rc == -EHOSTUNREACH)
        bh_uplink_close(uplink);
    return rc;
}

void bh_uplink_close(struct bh_uplink *uplink)
{
    g_mutex_lock(&uplink->lock);
    g_clear_pointer(&uplink->channel, bh_channel_free);
    g_mutex_unlock(&uplink->lock);
}

void bh_uplink_cancel(struct bh_uplink *uplink)
{
    g_mutex_lock(&uplink->lock);
    uplink->cancelled = true;
    if (uplink->channel)
        bh_channel_shutdown(uplink->channel);
    g_mutex_unlock(&uplink->lock);
}
