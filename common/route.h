/*
 * The way to whichever MDS serves a request. Silence never ends a call, since a slow MDS looks
 * just like a frozen one: it makes the route ask the others too, and the first to serve wins.
 * One thread at a time may use a route, but for the functions that say otherwise.
 */
#pragma once

#include "common/address.h"
#include "common/channel.h"

#include <stdatomic.h>

#define BH_ROUTE_HINTS 256
#define BH_ROUTE_NAME_BYTES 128 /* above any name, so that one that is cut short stays invalid */

enum bh_stop_state {
    BH_STOP_IDLE,
    BH_STOP_CONNECTING,
    BH_STOP_ATTACHING,
    BH_STOP_ASKED,
    BH_STOP_TAKEN, /* its channel is the caller's, who is waiting on it */
};

/* One MDS. Private to route*.c. */
struct bh_stop {
    char address[BH_ADDRESS_MAX_BYTES + 1];
    struct bh_channel *channel;
    enum bh_stop_state state;
    bool attached;
    bool failed; /* in this call, and it has not answered since */
    uint64_t request_id;
    uint64_t asked_ms;
    uint64_t rest_until_ms;
};

struct bh_route {
    /* About the last call. */
    bool answered;   /* its result is the word of an MDS */
    bool reply_lost; /* an attempt at it may have been applied, whatever its result */

    /* Private. */
    const char *credential_path;
    const char *config_path;
    uint64_t reread_ms;
    struct bh_stop stops[BH_ADDRESS_LIST_MAX];
    atomic_uint count;
    unsigned latest;               /* the stop that answered last */
    uint8_t hints[BH_ROUTE_HINTS]; /* by family: the stop to ask first */
    uint64_t last_id;
    char tenant[BH_ROUTE_NAME_BYTES];
    char volume[BH_ROUTE_NAME_BYTES];
    char snapshot[BH_ROUTE_NAME_BYTES];
    /* Each is 0 until it is known, and then counts instead of its name. */
    uint64_t family;
    uint64_t volume_id;
    uint64_t snapshot_id;
    atomic_bool cancelled;
};

struct bh_route_terms {
    uint64_t timeout_ms;  /* for the whole call */
    uint64_t patience_ms; /* how long to go on while no MDS can be reached */
    uint64_t vacancy_ms;  /* and while those in reach say that another should serve */
    bool insistent;       /* once a reply is lost, go on until the timeout */
    bool pinned;          /* send it only once, on the connection that brought the last answer */
};

/*
 * `list` has passed bh_address_check_mds. The paths outlive the route. While its MDS is away, the
 * route looks for more in the key `mds` of `config_path`, which may be NULL.
 */
void bh_route_init(struct bh_route *route, const char *list, const char *credential_path,
                   const char *config_path);
/* Closes the connections, which is all that a route owns. It can be used again. */
void bh_route_close(struct bh_route *route);
/*
 * Calls that concern a volume go to this one from now on. An Attach is then sent with its names.
 * The route stays with the first volume that it finds: attach again to reach a later one.
 */
void bh_route_attach(struct bh_route *route, const char *tenant, const char *volume);
/* Likewise, to a snapshot of the volume unless `snapshot` is NULL or empty. */
void bh_route_attach_snapshot(struct bh_route *route, const char *tenant, const char *volume,
                              const char *snapshot);
/* Likewise, by ids; the names are only for messages. Keeps connections that are there already. */
void bh_route_attach_id(struct bh_route *route, const char *tenant, const char *volume,
                        uint64_t family, uint64_t volume_id);

/*
 * As bh_channel_call. Unless it is pinned, the request must be safe to repeat.
 *   -EHOSTUNREACH  no MDS is in reach, or the one that matters is silent
 *   -EREMOTE       some are in reach, but none serves this just now
 */
int bh_route_call(struct bh_route *route, Bh__Request *request, struct bh_route_terms terms,
                  Bh__Reply **reply, struct bh_error *error);

/* The address of the MDS that answered last. */
const char *bh_route_latest(const struct bh_route *route);
/* Gives away the connection that brought the last answer. */
struct bh_channel *bh_route_take(struct bh_route *route);
/*
 * For when that connection is silent. True once another MDS serves the volume; false as soon as
 * bh_channel_receive has something to do.
 */
bool bh_route_await_successor(struct bh_route *route, struct bh_channel *taken);

/* These two are for any thread. */
bool bh_route_knows_several(const struct bh_route *route);
/* Fails the call under way, within a moment, and all later ones. */
void bh_route_cancel(struct bh_route *route);
