#include "mds/turns/station.h"

#include "common/beat.h"
#include "common/log.h"
#include "common/route.h"
#include "common/traffic.h"

#define PULSE_MS 1000
#define IDLE_PULSE_MS 5000
#define MIN_GAP_MS 10
#define CALL_TIMEOUT_MS 3000
#define VACANCY_MS 500
#define LAST_CHANCE_MS 1500
#define QUIET_FAILURES_MS 10000 /* a failover is no news */

struct seat {
    struct bh_desk *desk;
    void (*wake)(void *worker);
    void *worker;
};

struct bh_station {
    struct bh_traffic *traffic;
    GArray *seats;
    GThread *thread;

    /* The thread's own. */
    struct bh_route route;
    uint64_t failing_since_ms;
    bool warned;

    GMutex lock;
    GCond changed;
    bool rung, stopping, abandoned, finished; /* lock */
};

struct bh_station *bh_station_new(void)
{
    struct bh_station *station = g_new0(struct bh_station, 1);
    station->traffic = bh_traffic_new();
    station->seats = g_array_new(false, false, sizeof(struct seat));
    g_mutex_init(&station->lock);
    g_cond_init(&station->changed);
    return station;
}

static struct seat *seat_at(const struct bh_station *station, guint index)
{
    return &g_array_index(station->seats, struct seat, index);
}

void bh_station_free(struct bh_station *station)
{
    for (guint i = 0; i < station->seats->len; i++)
        bh_desk_free(seat_at(station, i)->desk);
    g_array_unref(station->seats);
    bh_traffic_free(station->traffic);
    g_mutex_clear(&station->lock);
    g_cond_clear(&station->changed);
    g_free(station);
}

struct bh_traffic *bh_station_traffic(struct bh_station *station)
{
    return station->traffic;
}

static void set_flag(struct bh_station *station, bool *flag)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&station->lock);
    *flag = true;
    g_cond_broadcast(&station->changed);
}

static void ring(void *context)
{
    struct bh_station *station = context;
    set_flag(station, &station->rung);
}

struct bh_desk *bh_station_add_desk(struct bh_station *station, void (*wake)(void *worker),
                                    void *worker)
{
    struct bh_desk_setting setting = {station->traffic, bh_now_ns, ring, station};
    struct seat seat = {bh_desk_new(&setting), wake, worker};
    g_array_append_val(station->seats, seat);
    return seat.desk;
}

/* A volume is at one desk only. Desks that disagree on the limits all get them anew. */
static Bh__QosReport *gather_reports(const struct bh_station *station)
{
    Bh__QosReport *whole = bh_desk_report(seat_at(station, 0)->desk);
    for (guint i = 1; i < station->seats->len; i++) {
        Bh__QosReport *part = bh_desk_report(seat_at(station, i)->desk);
        if (part->limits_serial != whole->limits_serial)
            whole->limits_serial = 0;
        whole->flows = g_renew(Bh__FlowUse *, whole->flows, whole->n_flows + part->n_flows);
        while (part->n_flows)
            whole->flows[whole->n_flows++] = part->flows[--part->n_flows];
        bh__qos_report__free_unpacked(part, NULL);
    }
    return whole;
}

static void note_outcome(struct bh_station *station, int status, const struct bh_error *error)
{
    station->failing_since_ms = status < 0 ? station->failing_since_ms ?: bh_now_ms() : 0;
    bool lasting = status < 0 && bh_now_ms() > station->failing_since_ms + QUIET_FAILURES_MS;
    if (lasting && !station->warned)
        bh_log_warning("usage is waiting for the realm, and the last known limits apply: %s",
                       error->text);
    station->warned = lasting;
}

/* Takes the reports, of which either may be NULL. Returns whether the realm answered. */
static bool pulse(struct bh_station *station, Bh__QosReport *qos, Bh__TrafficReport *traffic)
{
    Bh__MdsPulse body = BH__MDS_PULSE__INIT;
    body.qos = qos;
    body.traffic = traffic;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_PULSE;
    request.pulse = &body;
    Bh__Reply *reply = NULL;
    struct bh_error error = {""};
    struct bh_route_terms terms = {.timeout_ms = CALL_TIMEOUT_MS, .vacancy_ms = VACANCY_MS};
    int status = bh_route_call(&station->route, &request, terms, &reply, &error);
    note_outcome(station, status, &error);
    if (status == 0)
        bh_traffic_obey(station->traffic, reply->traffic_orders);
    for (guint i = 0; status == 0 && reply->qos_orders && i < station->seats->len; i++) {
        const struct seat *seat = seat_at(station, i);
        if (bh_desk_post_orders(seat->desk, reply->qos_orders))
            seat->wake(seat->worker);
    }
    bh__reply__free_unpacked(reply, NULL);
    bh__qos_report__free_unpacked(qos, NULL);
    bh__traffic_report__free_unpacked(traffic, NULL);
    return status == 0;
}

/* Until that time, unless the flag is set first. Returns the flag. */
static bool await_flag(struct bh_station *station, const bool *flag, uint64_t until_ms)
{
    gint64 until_us = g_get_monotonic_time() + bh_ms_until(until_ms) * G_TIME_SPAN_MILLISECOND;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&station->lock);
    while (!*flag && g_cond_wait_until(&station->changed, &station->lock, until_us))
        continue;
    return *flag;
}

/* False once it is to stop. */
static bool rest(struct bh_station *station, uint64_t period_ms)
{
    for (guint i = 0; i < station->seats->len; i++) {
        uint64_t needed_ms = bh_desk_report_period_ms(seat_at(station, i)->desk);
        period_ms = MIN(period_ms, needed_ms);
    }
    uint64_t earliest_ms = bh_now_ms() + MIN_GAP_MS;
    await_flag(station, &station->rung, bh_next_beat_ms(period_ms));
    await_flag(station, &station->stopping, earliest_ms);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&station->lock);
    station->rung = false;
    return !station->stopping;
}

static void *run(void *context)
{
    struct bh_station *station = context;
    for (bool running = true; running;) {
        Bh__TrafficReport *traffic = bh_traffic_report(station->traffic);
        bool has_news = traffic;
        bool answered = pulse(station, gather_reports(station), traffic);
        running = rest(station, has_news || !answered ? PULSE_MS : IDLE_PULSE_MS);
    }
    for (Bh__TrafficReport *last; (last = bh_traffic_last_report(station->traffic));) {
        uint64_t pause_ms = pulse(station, NULL, last) ? 0 : BH_QOS_REPORT_MS;
        if (await_flag(station, &station->abandoned, bh_now_ms() + pause_ms)) {
            bh_log_warning(
                "the last counts of metadata ops may be lost: the realm is out of reach");
            break;
        }
    }
    set_flag(station, &station->finished);
    return NULL;
}

void bh_station_start(struct bh_station *station, const char *address, const char *credential_path)
{
    bh_route_init(&station->route, address, credential_path, NULL);
    station->thread = g_thread_new("pulse", run, station);
}

void bh_station_shut(struct bh_station *station)
{
    for (guint i = 0; i < station->seats->len; i++)
        bh_desk_shut(seat_at(station, i)->desk);
}

void bh_station_stop(struct bh_station *station)
{
    if (!station->thread)
        return;
    set_flag(station, &station->stopping);
    ring(station);
    await_flag(station, &station->finished, bh_now_ms() + LAST_CHANCE_MS);
    set_flag(station, &station->abandoned);
    bh_route_cancel(&station->route);
    g_thread_join(g_steal_pointer(&station->thread));
    bh_route_close(&station->route);
}
