/* One call: whom to ask next, and what each answer means. */
#include "common/route_stops.h"

#include "common/clock.h"

#include <glib.h>

#define CONNECT_TIMEOUT_MS 5000
#define HEAD_START_MS 200 /* of the likeliest MDS, before the others are asked too */
#define PAUSE_MIN_MS 20
#define PAUSE_MAX_MS 500
#define PAUSE_SHARE 16 /* between those two, a pause is this share of the time spent so far */
#define ALIAS_REST_MS 2000
#define CANCEL_POLL_MS 100

struct trip {
    struct bh_route *route;
    Bh__Request *request; /* NULL to look only for where the volume is served */
    struct bh_route_terms terms;
    bool needs_volume;
    uint64_t family; /* whose primary is wanted, unless that is the volume's */
    uint64_t began_ms;
    uint64_t next_other_ms;
    unsigned turn;
    unsigned unanswered; /* attempts that may have been applied */

    int fault; /* the most telling failure so far */
    struct bh_error cause;
    bool done;
    int result;
    Bh__Reply *reply;
};

static uint8_t *hint_of(const struct trip *trip)
{
    struct bh_route *route = trip->route;
    return &route->hints[(trip->needs_volume ? route->family : trip->family) % BH_ROUTE_HINTS];
}

static uint64_t after_pause(const struct trip *trip)
{
    uint64_t now_ms = bh_now_ms();
    return now_ms + CLAMP((now_ms - trip->began_ms) / PAUSE_SHARE, PAUSE_MIN_MS, PAUSE_MAX_MS);
}

static void finish(struct trip *trip, int result)
{
    trip->done = true;
    trip->result = result;
}

/* That an MDS is down says least; that one answers, but does not serve, says most. */
static void note_fault(struct trip *trip, int fault, const struct bh_error *cause)
{
    if (!trip->fault || trip->fault == -EHOSTUNREACH || fault == -EREMOTE) {
        trip->fault = fault;
        trip->cause = *cause;
    }
}

static void fail(struct trip *trip, struct bh_stop *stop, int fault, const struct bh_error *cause)
{
    /* Only a refusal of the credential proves that a request went unread. */
    if (stop->state == BH_STOP_ASKED && fault == -EACCES)
        trip->unanswered--;
    if (stop->state == BH_STOP_ASKED && trip->terms.pinned)
        finish(trip, fault);
    bh_stop_close(stop);
    if (!stop->failed)
        trip->next_other_ms = 0;
    stop->failed = true;
    stop->rest_until_ms = after_pause(trip);
    note_fault(trip, fault, cause);
    bh_stops_reread(trip->route);
}

static void send_to(struct trip *trip, struct bh_stop *stop, Bh__Request *request,
                    enum bh_stop_state state)
{
    request->id = stop->request_id = ++trip->route->last_id;
    stop->state = state;
    /* Other failures show in the receive, which may also learn why the MDS hung up. */
    if (bh_channel_send(stop->channel, request) == -EMSGSIZE)
        finish(trip,
               bh_fail(&trip->cause, -EMSGSIZE, "the request exceeds %u bytes: make it shorter",
                       BH_MESSAGE_MAX_BYTES));
    else
        trip->unanswered += state == BH_STOP_ASKED;
}

static void send_attach(struct trip *trip, struct bh_stop *stop)
{
    Bh__Attach attach = BH__ATTACH__INIT;
    attach.tenant = trip->route->tenant;
    attach.volume = trip->route->volume;
    attach.snapshot = trip->route->snapshot;
    attach.family = trip->route->family;
    attach.volume_id = trip->route->volume_id;
    attach.snapshot_id = trip->route->snapshot_id;
    attach.want_map = trip->request && trip->request->body_case == BH__REQUEST__BODY_ATTACH &&
                      trip->request->attach->want_map;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ATTACH;
    request.attach = &attach;
    send_to(trip, stop, &request, BH_STOP_ATTACHING);
}

static bool only_attaches(const struct trip *trip)
{
    return !trip->request || trip->terms.pinned ||
           trip->request->body_case == BH__REQUEST__BODY_ATTACH;
}

static void send_next(struct trip *trip, struct bh_stop *stop)
{
    if (trip->needs_volume && (!stop->attached || only_attaches(trip)))
        send_attach(trip, stop);
    else
        send_to(trip, stop, trip->request, BH_STOP_ASKED);
}

static void drop_if_broken(struct bh_stop *stop)
{
    Bh__Reply *unasked = NULL;
    if (stop->channel && bh_channel_receive(stop->channel, 0, &unasked) != -ETIMEDOUT)
        bh_stop_close(stop);
    bh__reply__free_unpacked(unasked, NULL);
}

static void ask(struct trip *trip, struct bh_stop *stop)
{
    stop->asked_ms = bh_now_ms();
    drop_if_broken(stop);
    bool fresh = !stop->channel;
    struct bh_error cause;
    int rc =
        fresh ? bh_channel_open(stop->address, trip->route->credential_path, &stop->channel, &cause)
              : 0;
    if (rc < 0) {
        fail(trip, stop, rc, &cause);
    } else if (bh_stop_is_alias(trip->route, stop)) {
        bh_stop_close(stop);
        stop->failed = true;
        stop->rest_until_ms = stop->asked_ms + ALIAS_REST_MS;
    } else if (fresh) {
        stop->state = BH_STOP_CONNECTING;
    } else {
        send_next(trip, stop);
    }
}

static void follow(struct trip *trip, struct bh_stop *stop, const Bh__Referral *referral)
{
    struct bh_route *route = trip->route;
    stop->rest_until_ms = after_pause(trip);
    if (trip->needs_volume && !route->family && referral && referral->family) {
        route->family = referral->family;
        route->volume_id = referral->volume_id;
        *hint_of(trip) = (uint8_t)(stop - route->stops);
    }
    const struct bh_stop *next = referral ? bh_stop_learn(route, referral->address) : NULL;
    if (next)
        *hint_of(trip) = (uint8_t)(next - route->stops);
}

static bool is_another(const struct bh_route *route, const Bh__VolumeInfo *found)
{
    return (route->family && route->family != found->family) ||
           (route->volume_id && route->volume_id != found->volume) ||
           (route->snapshot_id && route->snapshot_id != found->snapshot_id);
}

/* Returns true if the request itself is still to be sent. */
static bool take_attachment(struct trip *trip, struct bh_stop *stop, const Bh__Reply *reply)
{
    struct bh_route *route = trip->route;
    if (!reply->volume) {
        finish(trip, bh_fail(&trip->cause, -EPROTO,
                             "the MDS at %s sent a malformed reply: check its version and log",
                             stop->address));
    } else if (is_another(route, reply->volume)) {
        finish(trip, bh_fail(&trip->cause, -ENOENT,
                             "%s/%s was deleted, and is now another volume: unmount it",
                             route->tenant, route->volume));
    } else {
        route->family = reply->volume->family;
        route->volume_id = reply->volume->volume;
        route->snapshot_id = reply->volume->snapshot_id;
        stop->attached = true;
        if (trip->terms.pinned)
            finish(trip, bh_fail(&trip->cause, -EREMOTE, "the volume has moved to %s: try again",
                                 stop->address));
    }
    return !trip->done && !only_attaches(trip);
}

/* Takes over `reply`. */
static void take_reply(struct trip *trip, struct bh_stop *stop, Bh__Reply *reply)
{
    struct bh_route *route = trip->route;
    bool asked = stop->state == BH_STOP_ASKED;
    stop->state = BH_STOP_IDLE;
    stop->failed = false;
    struct bh_error said;
    int rc = bh_fail(&said, -(int)reply->error, "%s",
                     reply->message[0] ? reply->message : g_strerror((int)reply->error));
    /* Without a referral, it comes from a primary that was deposed in mid-request. */
    trip->unanswered -= asked && (rc != -EREMOTE || reply->referral);
    if (rc == -EREMOTE) {
        stop->attached = false;
        note_fault(trip, rc, &said);
        follow(trip, stop, reply->referral);
        if (asked && trip->terms.pinned)
            finish(trip, rc);
    } else if (rc < 0 && !asked && (trip->terms.pinned || !trip->request)) {
        stop->rest_until_ms = after_pause(trip); /* only a successor ends the wait */
    } else if (rc == 0 && !asked && take_attachment(trip, stop, reply)) {
        send_next(trip, stop);
    } else {
        if (!trip->done) {
            finish(trip, rc);
            trip->cause = said;
        }
        route->answered = true;
        route->latest = *hint_of(trip) = (uint8_t)(stop - route->stops);
        if (trip->result == 0)
            trip->reply = g_steal_pointer(&reply);
    }
    bh__reply__free_unpacked(reply, NULL);
}

static void advance(struct trip *trip, struct bh_stop *stop)
{
    struct bh_error cause;
    if (stop->state == BH_STOP_CONNECTING) {
        int rc = bh_channel_establish(stop->channel, &cause);
        if (rc == -EAGAIN && bh_now_ms() >= stop->asked_ms + CONNECT_TIMEOUT_MS)
            rc = bh_channel_explain(stop->channel, -ETIMEDOUT, &cause);
        if (rc == 0)
            send_next(trip, stop);
        else if (rc != -EAGAIN)
            fail(trip, stop, rc, &cause);
    }
    while (!trip->done && (stop->state == BH_STOP_ATTACHING || stop->state == BH_STOP_ASKED)) {
        Bh__Reply *reply = NULL;
        int rc = bh_channel_receive(stop->channel, 0, &reply);
        if (rc == -ETIMEDOUT)
            return;
        if (rc != 0)
            fail(trip, stop, bh_channel_explain(stop->channel, rc, &cause), &cause);
        else if (reply->id == stop->request_id || (reply->id == 0 && reply->error))
            take_reply(trip, stop, reply);
        else
            bh__reply__free_unpacked(reply, NULL);
    }
}

static bool is_ready(const struct bh_stop *stop)
{
    return stop->state == BH_STOP_IDLE && bh_now_ms() >= stop->rest_until_ms;
}

/* The likeliest MDS whenever it may be asked, and the others in turn. Returns when to do it again.
 */
static uint64_t ask_around(struct trip *trip)
{
    struct bh_route *route = trip->route;
    if (trip->terms.pinned && !trip->needs_volume)
        return UINT64_MAX;
    struct bh_stop *likeliest = &route->stops[*hint_of(trip)];
    if (is_ready(likeliest))
        ask(trip, likeliest);
    bool waiting = likeliest->state != BH_STOP_IDLE;
    uint64_t due_ms = MAX(trip->next_other_ms, waiting ? likeliest->asked_ms + HEAD_START_MS : 0);
    if (!trip->done && bh_now_ms() >= due_ms) {
        bh_stops_reread(route);
        trip->next_other_ms = after_pause(trip);
        for (unsigned tried = 0; tried < route->count; tried++) {
            struct bh_stop *stop = &route->stops[trip->turn++ % route->count];
            if (is_ready(stop)) {
                ask(trip, stop);
                break;
            }
        }
        due_ms = trip->next_other_ms;
    }
    return waiting ? due_ms : MIN(due_ms, likeliest->rest_until_ms);
}

static void give_up_if_due(struct trip *trip)
{
    struct bh_route *route = trip->route;
    const struct bh_stop *awaited = NULL;
    bool all_failed = true;
    for (const struct bh_stop *stop = route->stops; stop < route->stops + route->count; stop++) {
        all_failed &= stop->failed && stop->state <= BH_STOP_CONNECTING;
        if (stop->state > BH_STOP_CONNECTING || (!awaited && stop->state && !trip->fault))
            awaited = stop;
    }
    uint64_t spent_ms = bh_now_ms() - trip->began_ms;
    bool may_pass = trip->fault == -EHOSTUNREACH || trip->fault == -EREMOTE;
    bool insists = trip->terms.insistent && trip->unanswered;
    if (route->cancelled)
        finish(trip, bh_fail(&trip->cause, -EHOSTUNREACH, "stopped while waiting for the MDS"));
    else if (spent_ms >= trip->terms.timeout_ms && awaited)
        finish(trip, bh_channel_explain(awaited->channel, -ETIMEDOUT, &trip->cause));
    else if (spent_ms >= trip->terms.timeout_ms && trip->fault)
        finish(trip, trip->fault);
    else if (all_failed && (!may_pass || (!insists && spent_ms >= trip->terms.patience_ms)))
        finish(trip, trip->fault == -EREMOTE ? -EHOSTUNREACH : trip->fault);
    else if (trip->fault == -EREMOTE && !awaited && !insists && spent_ms >= trip->terms.vacancy_ms)
        finish(trip, -EREMOTE);
}

static void wait_and_advance(struct trip *trip, uint64_t until_ms)
{
    struct bh_route *route = trip->route;
    struct pollfd watched[BH_ADDRESS_LIST_MAX];
    struct bh_stop *busy[BH_ADDRESS_LIST_MAX];
    nfds_t count = 0;
    for (struct bh_stop *stop = route->stops; stop < route->stops + route->count; stop++) {
        if (stop->state != BH_STOP_IDLE) {
            watched[count] = bh_channel_interest(stop->channel);
            busy[count++] = stop;
        }
    }
    uint64_t now_ms = bh_now_ms();
    poll(watched, count, (int)MIN(MAX(until_ms, now_ms) - now_ms, CANCEL_POLL_MS));
    for (nfds_t i = 0; i < count && !trip->done; i++) {
        if (busy[i]->state != BH_STOP_TAKEN)
            advance(trip, busy[i]);
        else if (watched[i].revents)
            finish(trip, -EAGAIN);
    }
}

static void travel(struct trip *trip)
{
    struct bh_route *route = trip->route;
    trip->began_ms = bh_now_ms();
    route->answered = false;
    for (unsigned i = 0; i < route->count; i++) {
        route->stops[i].failed = false;
        route->stops[i].rest_until_ms = 0;
    }
    while (!trip->done) {
        uint64_t until_ms = ask_around(trip);
        if (!trip->done)
            give_up_if_due(trip);
        if (!trip->done)
            wait_and_advance(trip, until_ms);
    }
    for (struct bh_stop *stop = route->stops; stop < route->stops + route->count; stop++) {
        if (stop->state == BH_STOP_TAKEN)
            stop->channel = NULL;
        if (stop->state != BH_STOP_IDLE)
            bh_stop_close(stop);
    }
    route->reply_lost = trip->unanswered > 0;
}

static bool concerns_volume(const struct bh_route *route, const Bh__Request *request)
{
    switch (request->body_case) {
    case BH__REQUEST__BODY_ADMIN:
    case BH__REQUEST__BODY_CLUSTER:
        return false;
    case BH__REQUEST__BODY_ATTACH:
        return true;
    default:
        return *route->volume;
    }
}

int bh_route_call(struct bh_route *route, Bh__Request *request, struct bh_route_terms terms,
                  Bh__Reply **reply, struct bh_error *error)
{
    struct trip trip = {route, request, terms, .needs_volume = concerns_volume(route, request)};
    if (request->body_case == BH__REQUEST__BODY_ASK_DEAD && request->ask_dead->list)
        trip.family = request->ask_dead->list->family;
    if (request->body_case == BH__REQUEST__BODY_COMPACT)
        trip.family = request->compact->family;
    if (terms.pinned) {
        struct bh_stop *stop = &route->stops[route->latest];
        bh_assert(stop->channel);
        stop->asked_ms = bh_now_ms();
        send_to(&trip, stop, request, BH_STOP_ASKED);
    }
    travel(&trip);
    if (trip.result < 0)
        return bh_fail(error, trip.result, "%s", trip.cause.text);
    *reply = trip.reply;
    return 0;
}

bool bh_route_await_successor(struct bh_route *route, struct bh_channel *taken)
{
    struct bh_route_terms endless = {
        .timeout_ms = UINT64_MAX, .patience_ms = UINT64_MAX, .vacancy_ms = UINT64_MAX};
    struct trip trip = {route, NULL, endless, .needs_volume = true};
    struct bh_stop *stop = &route->stops[route->latest];
    bh_stop_close(stop);
    stop->channel = taken;
    stop->state = BH_STOP_TAKEN;
    travel(&trip);
    bh__reply__free_unpacked(trip.reply, NULL);
    return route->answered;
}
