#include "server/reporter.h"

#include "common/beat.h"
#include "common/log.h"
#include "server/report.h"

#include <poll.h>
#include <sodium.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define INTERVAL_MS 1000
#define EARLY_INTERVAL_MS 100
#define QUICK_FAILURES                                                                             \
    10 /* for each step by which retries slow down, so that a failover is met soon */
#define REMINDER_MS 60000
#define FAREWELL_MS 3000

struct bh_reporter {
    const struct bh_server_settings *settings;
    const char *rdma_addresses;
    GPtrArray *targets;
    struct bh_service *service;
    struct bh_sweeper *sweeper;
    struct bh_repair *repair;
    struct bh_network_host *host;
    struct bh_uplink uplink;
    GThread *thread;
    int stop_fd;
    atomic_bool stopping;

    /* Set once, before `started_fd` becomes readable. */
    int started_fd;
    atomic_int start_result;
    struct bh_error start_error;

    /* The thread's own. */
    bool started;
    int trouble; /* the last report's result */
    uint64_t remind_ms;
    uint32_t failures;
};

static int malformed(struct bh_error *error)
{
    return bh_fail(error, -EPROTO, "the MDS sent malformed orders: run the same version on both");
}

static int obey(struct bh_reporter *reporter, const Bh__NodeOrders *orders, struct bh_error *error)
{
    if (!orders || orders->realm.len == 0 || orders->realm.len > BH_REALM_MAX_BYTES)
        return malformed(error);

    /* Bound targets go first, so that a wrong realm claims no new one. */
    for (int bound = 1; bound >= 0; bound--) {
        for (guint i = 0; i < reporter->targets->len; i++) {
            struct bh_target *target = reporter->targets->pdata[i];
            if ((bh_target_identity(target)->realm_bytes != 0) == bound &&
                bh_target_bind(target, orders->realm.data, orders->realm.len, error) == -EXDEV)
                return -EXDEV;
        }
    }
    if (bh_service_obey(reporter->service, orders) < 0)
        return malformed(error);
    bh_network_host_obey(reporter->host, orders->networks);
    bh_sweeper_obey(reporter->sweeper, orders);
    bh_repair_obey(reporter->repair, orders);
    return 0;
}

static int report_once(struct bh_reporter *reporter, struct bh_error *error)
{
    Bh__Reply *reply;
    struct bh_report report;
    bh_report_make(&report, reporter->settings, reporter->targets);
    bh_repair_describe(reporter->repair, &report);
    bh_sweeper_describe(reporter->sweeper, &report);
    report.message.rdma_addresses = (char *)reporter->rdma_addresses;
    report.message.tcp_connections = bh_service_count(reporter->service, BH_SERVICE_TCP, 0);
    report.message.rdma_connections = bh_service_count(reporter->service, BH_SERVICE_RDMA, 0);
    report.message.clock_ms = g_get_real_time() / 1000;
    report.message.networks = bh_network_host_report(reporter->host);
    report.message.qos = bh_turnstile_report(bh_service_turnstile(reporter->service));
    report.message.traffic = bh_traffic_report(bh_service_traffic(reporter->service));
    int rc = bh_report_send(&report, &reporter->uplink, &reply, error);
    bh__qos_report__free_unpacked(report.message.qos, NULL);
    bh__traffic_report__free_unpacked(report.message.traffic, NULL);
    bh__network_report__free_unpacked(report.message.networks, NULL);
    if (rc < 0)
        return rc;
    rc = obey(reporter, reply->orders, error);
    for (size_t i = 0; reply->orders && i < reply->orders->n_keys; i++)
        if (reply->orders->keys[i]->key.len > 0)
            sodium_memzero(reply->orders->keys[i]->key.data, reply->orders->keys[i]->key.len);
    bh__reply__free_unpacked(reply, NULL);
    return rc;
}

static void tell(struct bh_reporter *reporter, int rc, const struct bh_error *error)
{
    if (rc == 0 && reporter->trouble < 0)
        bh_log_info("reached the MDS at %s", reporter->settings->mds);
    if (rc < 0 && (rc != reporter->trouble || bh_now_ms() >= reporter->remind_ms)) {
        bh_log_warning("%s: %s",
                       reporter->started ? "serving without the MDS" : "waiting for the MDS",
                       error->text);
        reporter->remind_ms = bh_now_ms() + REMINDER_MS;
    }
    reporter->trouble = rc;
    reporter->failures =
        rc < 0 ? MIN(reporter->failures + 1, QUICK_FAILURES * INTERVAL_MS / EARLY_INTERVAL_MS) : 0;
}

/* Until the next report is due. bh_service_doubt brings that forward. */
static void rest(struct bh_reporter *reporter)
{
    struct pollfd watched[] = {{reporter->stop_fd, POLLIN, 0},
                               {bh_service_doubt_fd(reporter->service), POLLIN, 0}};
    if (reporter->failures > 0) {
        poll(watched, 1, (int)MAX(reporter->failures / QUICK_FAILURES, 1) * EARLY_INTERVAL_MS);
    } else if (bh_turnstile_is_hurried(bh_service_turnstile(reporter->service))) {
        poll(watched, 1, BH_QOS_REPORT_MS);
    } else {
        uint64_t earliest_ms = bh_now_ms() + EARLY_INTERVAL_MS;
        poll(watched, 2, bh_ms_until(bh_next_beat_ms(INTERVAL_MS)));
        poll(watched, 1, bh_ms_until(earliest_ms));
    }
    eventfd_t ignored;
    eventfd_read(watched[1].fd, &ignored);
}

static gpointer run(gpointer context)
{
    struct bh_reporter *reporter = context;
    while (!reporter->stopping) {
        struct bh_error error = {""};
        int rc = report_once(reporter, &error);
        if (reporter->stopping)
            break;
        if (!reporter->started && !bh_uplink_may_pass(rc)) {
            reporter->start_error = error;
            reporter->start_result = rc;
            reporter->started = true;
            eventfd_write(reporter->started_fd, 1);
            if (rc < 0)
                break;
        }
        if (rc < 0)
            bh_uplink_close(&reporter->uplink);
        tell(reporter, rc, &error);
        rest(reporter);
    }
    return NULL;
}

struct bh_reporter *bh_reporter_start(const struct bh_server_settings *settings,
                                      const char *rdma_addresses, GPtrArray *targets,
                                      struct bh_service *service, struct bh_sweeper *sweeper,
                                      struct bh_repair *repair, struct bh_network_host *host)
{
    struct bh_reporter *reporter = g_new0(struct bh_reporter, 1);
    reporter->settings = settings;
    reporter->rdma_addresses = rdma_addresses;
    reporter->targets = targets;
    reporter->service = service;
    reporter->sweeper = sweeper;
    reporter->repair = repair;
    reporter->host = host;
    reporter->uplink.settings = settings;
    reporter->stop_fd = eventfd(0, EFD_CLOEXEC);
    reporter->started_fd = eventfd(0, EFD_CLOEXEC);
    bh_assert(reporter->stop_fd >= 0 && reporter->started_fd >= 0);
    reporter->thread = g_thread_new("reporter", run, reporter);
    return reporter;
}

void bh_reporter_halt(struct bh_reporter *reporter)
{
    if (!reporter)
        return;
    reporter->stopping = true;
    eventfd_write(reporter->stop_fd, 1);
    bh_uplink_cancel(&reporter->uplink);
    g_thread_join(reporter->thread);
    bh_uplink_close(&reporter->uplink);
}

/* As a trial, which leaves the node down. */
static void hand_in_counts(const struct bh_reporter *reporter)
{
    struct bh_traffic *traffic = bh_service_traffic(reporter->service);
    struct bh_uplink uplink = {.settings = reporter->settings};
    struct bh_report report;
    bh_report_make(&report, reporter->settings, reporter->targets);
    report.message.trial = true;
    struct bh_error error = {"it did not take them in time"};
    uint64_t until_ms = bh_now_ms() + FAREWELL_MS;
    while ((report.message.traffic = bh_traffic_last_report(traffic))) {
        Bh__Reply *reply = NULL;
        int left_ms = bh_ms_until(until_ms);
        int rc = left_ms > 0 ? bh_report_send_within(&report, &uplink, left_ms, &reply, &error)
                             : -ETIMEDOUT;
        bh__traffic_report__free_unpacked(report.message.traffic, NULL);
        if (rc == 0 && reply->orders && reply->orders->traffic && reply->orders->traffic->station)
            bh_traffic_obey(traffic, reply->orders->traffic);
        else if (rc == 0)
            rc = bh_fail(&error, -EIO, "it cannot store them");
        bh__reply__free_unpacked(reply, NULL);
        if (rc < 0 && rc != -EAGAIN) {
            bh_log_warning("the latest counts may be missing from metering, since the MDS did not "
                           "get them: %s",
                           error.text);
            break;
        }
        if (rc < 0)
            poll(NULL, 0, EARLY_INTERVAL_MS);
    }
    bh_uplink_close(&uplink);
}

void bh_reporter_stop(struct bh_reporter *reporter)
{
    if (!reporter)
        return;
    hand_in_counts(reporter);
    close(reporter->stop_fd);
    close(reporter->started_fd);
    g_free(reporter);
}

int bh_reporter_await(struct bh_reporter *reporter, int cancel_fd, struct bh_error *error)
{
    struct pollfd watched[] = {{reporter->started_fd, POLLIN, 0}, {cancel_fd, POLLIN, 0}};
    TEMP_FAILURE_RETRY(poll(watched, 2, -1));
    if (!watched[0].revents)
        return bh_fail(error, -EINTR, "stopped while waiting for the MDS");
    int rc = reporter->start_result;
    return rc < 0 ? bh_fail(error, rc, "%s", reporter->start_error.text) : 0;
}
