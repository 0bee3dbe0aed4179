#include "common/route_stops.h"

#include "common/clock.h"
#include "common/config.h"

#include <glib.h>
#include <string.h>

#define REREAD_MS 1000

void bh_stop_close(struct bh_stop *stop)
{
    g_clear_pointer(&stop->channel, bh_channel_free);
    stop->state = BH_STOP_IDLE;
    stop->attached = false;
}

/* One that has just failed gives way first. */
static struct bh_stop *make_room(struct bh_route *route)
{
    if (route->count < G_N_ELEMENTS(route->stops))
        return &route->stops[route->count++];
    struct bh_stop *worst = NULL;
    for (unsigned i = 0; i < route->count; i++) {
        struct bh_stop *stop = &route->stops[i];
        if (stop->state == BH_STOP_IDLE && i != route->latest && (!worst || stop->failed))
            worst = stop;
    }
    if (worst)
        bh_stop_close(worst);
    return worst;
}

struct bh_stop *bh_stop_learn(struct bh_route *route, const char *address)
{
    for (unsigned i = 0; i < route->count; i++)
        if (strcmp(route->stops[i].address, address) == 0)
            return &route->stops[i];
    struct bh_stop *stop = bh_address_valid(address) ? make_room(route) : NULL;
    if (stop) {
        *stop = (struct bh_stop){0};
        g_strlcpy(stop->address, address, sizeof stop->address);
    }
    return stop;
}

static void learn_list(struct bh_route *route, const char *list)
{
    g_auto(GStrv) addresses = list ? bh_address_split(list) : NULL;
    for (char **address = addresses; address && *address; address++)
        bh_stop_learn(route, *address);
}

void bh_stops_reread(struct bh_route *route)
{
    if (!route->config_path || bh_now_ms() < route->reread_ms)
        return;
    route->reread_ms = bh_now_ms() + REREAD_MS;
    g_autofree char *list = bh_config_peek(route->config_path, "mds");
    learn_list(route, list);
}

bool bh_stop_is_alias(const struct bh_route *route, const struct bh_stop *stop)
{
    for (const struct bh_stop *other = route->stops; other < route->stops + route->count; other++)
        if (other != stop && other->state != BH_STOP_IDLE &&
            bh_channel_same_peer(other->channel, stop->channel))
            return true;
    return false;
}

void bh_route_init(struct bh_route *route, const char *list, const char *credential_path,
                   const char *config_path)
{
    memset(route, 0, sizeof *route);
    route->credential_path = credential_path;
    route->config_path = config_path;
    learn_list(route, list);
    bh_assert(route->count > 0);
}

void bh_route_close(struct bh_route *route)
{
    for (unsigned i = 0; i < route->count; i++)
        bh_stop_close(&route->stops[i]);
}

void bh_route_attach(struct bh_route *route, const char *tenant, const char *volume)
{
    bh_route_attach_snapshot(route, tenant, volume, NULL);
}

void bh_route_attach_snapshot(struct bh_route *route, const char *tenant, const char *volume,
                              const char *snapshot)
{
    /* A connection stays bound to the first volume that it was asked for. */
    if (*route->volume)
        bh_route_close(route);
    g_strlcpy(route->tenant, tenant, sizeof route->tenant);
    g_strlcpy(route->volume, volume, sizeof route->volume);
    g_strlcpy(route->snapshot, snapshot ? snapshot : "", sizeof route->snapshot);
    route->family = route->volume_id = route->snapshot_id = 0;
}

void bh_route_attach_id(struct bh_route *route, const char *tenant, const char *volume,
                        uint64_t family, uint64_t volume_id)
{
    if (family && route->family == family && route->volume_id == volume_id && !*route->snapshot)
        return;
    bh_route_attach(route, tenant, volume);
    route->family = family;
    route->volume_id = volume_id;
}

const char *bh_route_latest(const struct bh_route *route)
{
    return route->stops[route->latest].address;
}

struct bh_channel *bh_route_take(struct bh_route *route)
{
    struct bh_channel *channel = g_steal_pointer(&route->stops[route->latest].channel);
    bh_assert(channel);
    bh_route_close(route);
    return channel;
}

bool bh_route_knows_several(const struct bh_route *route)
{
    return route->count > 1;
}

void bh_route_cancel(struct bh_route *route)
{
    route->cancelled = true;
}
