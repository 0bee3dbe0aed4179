#include "server/trial.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/report.h"

#include <poll.h>
#include <sodium.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RETRY_STEP_MS 100
#define RETRY_MAX_MS 1000
#define REMINDER_MS 60000

struct trial {
    struct bh_uplink uplink;
    int cancel_fd;
    int done_fd;
};

/* A call blocks, so it takes another thread to cut it short. */
static gpointer watch(gpointer context)
{
    struct trial *trial = context;
    struct pollfd watched[] = {{trial->cancel_fd, POLLIN, 0}, {trial->done_fd, POLLIN, 0}};
    TEMP_FAILURE_RETRY(poll(watched, 2, -1));
    bh_uplink_cancel(&trial->uplink);
    return NULL;
}

static int send_patiently(struct trial *trial, struct bh_report *report, Bh__Reply **reply,
                          struct bh_error *error)
{
    uint64_t remind_ms = 0;
    for (int wait_ms = RETRY_STEP_MS;; wait_ms = MIN(wait_ms + RETRY_STEP_MS, RETRY_MAX_MS)) {
        int rc = bh_report_send(report, &trial->uplink, reply, error);
        bh_uplink_close(&trial->uplink);
        if (!bh_uplink_may_pass(rc))
            return rc;
        if (bh_now_ms() >= remind_ms) {
            bh_log_warning("waiting for the MDS: %s", error->text);
            remind_ms = bh_now_ms() + REMINDER_MS;
        }
        if (poll(&(struct pollfd){trial->cancel_fd, POLLIN, 0}, 1, wait_ms) > 0)
            return bh_fail(error, -EINTR, "stopped while waiting for the MDS");
    }
}

int bh_trial_run(const struct bh_server_settings *settings, const GPtrArray *targets,
                 const GPtrArray *blank_paths, int cancel_fd, char ***refusals,
                 struct bh_error *error)
{
    struct bh_report report;
    uint8_t uuids[BH_SERVICE_MAX_TARGETS][BH_UUID_BYTES];
    randombytes_buf(uuids, sizeof uuids);
    bh_report_make(&report, settings, targets);
    for (guint i = 0; i < blank_paths->len; i++)
        bh_report_add(&report, blank_paths->pdata[i], uuids[i]);
    report.message.trial = true;

    struct trial trial = {{.settings = settings}, cancel_fd, eventfd(0, EFD_CLOEXEC)};
    bh_assert(trial.done_fd >= 0);
    GThread *watcher = g_thread_new("trial", watch, &trial);
    Bh__Reply *reply;
    int rc = send_patiently(&trial, &report, &reply, error);
    eventfd_write(trial.done_fd, 1);
    g_thread_join(watcher);
    close(trial.done_fd);
    if (rc < 0)
        return rc;

    size_t count = report.message.n_targets;
    if (reply->orders && reply->orders->n_refusals == count) {
        *refusals = g_new0(char *, count + 1);
        for (size_t i = 0; i < count; i++)
            (*refusals)[i] = g_strdup(reply->orders->refusals[i]);
    } else {
        rc = bh_fail(error, -EPROTO, "the MDS sent malformed orders: run the same version on both");
    }
    bh__reply__free_unpacked(reply, NULL);
    return rc;
}
