#include "client/supervisor/replace.h"

#include "client/supervisor/child.h"
#include "client/supervisor/control.h"
#include "client/supervisor/sentry.h"
#include "common/clock.h"
#include "common/log.h"

#include <unistd.h>

#define RETIRE_MS (BH_LINK_RETIRE_MS + 20000)
/* After this many, the requests that were under way fail, since one of them may be the cause. */
#define CRASHES_FOR_DISTRUST 2

/* For a child that did not say what it should have. It is gone afterwards. */
static int explain(struct bh_peer_daemon *child, int rc, const struct bh_letter *letter,
                   struct bh_error *error)
{
    if (rc == 0 && letter->kind == BH_LINK_FAILED) {
        child->ending = true;
        bh_child_bury(child);
        return bh_fail(error, letter->value ? -EIDRM : -EIO, "%s", letter->says.text);
    }
    if (rc == -EPIPE) {
        g_autofree char *end = bh_child_describe_end(bh_child_bury(child));
        return bh_fail(error, -EIO, "the daemon %s before it was ready: see the client's log", end);
    }
    bh_child_kill(child);
    return bh_fail(error, rc ?: -EPROTO, "%s",
                   rc == -EINTR ? "the client was stopped before it was ready: start it again"
                                : "the new daemon did not get ready: see the client's log");
}

static void write_pid(const struct bh_supervisor *supervisor)
{
    const char *path = supervisor->arguments->pid_file;
    g_autofree char *text = g_strdup_printf("%d\n", supervisor->daemon.pid);
    g_autoptr(GError) problem = NULL;
    if (path &&
        !g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0644, &problem))
        bh_log_warning("%s", problem->message);
}

static void keep_fds(struct bh_supervisor *supervisor, struct bh_letter *letter)
{
    if (letter->kind == BH_LINK_MOUNTED && letter->fd_count == 2) {
        supervisor->device_fd = letter->fds[0];
        supervisor->ledger_fd = letter->fds[1];
    } else if (letter->kind == BH_LINK_STACKED && letter->fd_count == 1) {
        supervisor->abort_fd = letter->fds[0];
    } else {
        bh_letter_close(letter);
    }
}

/* Until it has mounted, a daemon takes no signal, and can simply be killed. */
static int await_service(struct bh_supervisor *supervisor, struct bh_error *error)
{
    struct bh_letter letter;
    int rc;
    do {
        bool stoppable = supervisor->device_fd < 0 && !supervisor->arguments->kernel;
        rc = bh_child_hear(supervisor, &supervisor->daemon, UINT64_MAX, stoppable, &letter);
        if (rc == 0)
            keep_fds(supervisor, &letter);
        if (supervisor->daemon.ending && supervisor->device)
            return bh_fail(error, -ESHUTDOWN, "the mount has ended: mount it again");
    } while (rc == 0 && letter.kind != BH_LINK_SERVING && letter.kind != BH_LINK_FAILED);
    if (rc < 0 || letter.kind != BH_LINK_SERVING)
        return explain(&supervisor->daemon, rc, &letter, error);
    supervisor->device = letter.value;
    supervisor->release = letter.says;
    supervisor->serving_since_ms = bh_now_ms();
    if (supervisor->listen_fd < 0)
        bh_control_listen(supervisor);
    write_pid(supervisor);
    return 0;
}

int bh_replace_begin(struct bh_supervisor *supervisor, struct bh_error *error)
{
    int rc = bh_child_start(supervisor, BH_OWN_PROGRAM, &supervisor->daemon, error);
    if (rc < 0)
        return rc;
    bh_link_say(supervisor->daemon.link_fd, BH_LINK_BEGIN, 0, "");
    return await_service(supervisor, error);
}

int bh_replace_retire(struct bh_supervisor *supervisor, struct bh_error *error)
{
    struct bh_peer_daemon *daemon = &supervisor->daemon;
    if (daemon->link_fd < 0)
        return 0;
    struct bh_letter letter;
    /* An answer to an earlier request may have come late. */
    while (daemon->pid && bh_child_hear(supervisor, daemon, 0, false, &letter) == 0)
        bh_letter_close(&letter);
    bh_link_say(daemon->link_fd, BH_LINK_RETIRE, 0, "");
    /* Another supervisor has a limit of its own, and must not let go unheard. */
    uint64_t timeout_ms = daemon->pid ? RETIRE_MS : UINT64_MAX;
    int rc =
        daemon->ending ? -EPIPE : bh_child_hear(supervisor, daemon, timeout_ms, false, &letter);
    if (rc == 0 && letter.kind == BH_LINK_RETIRED) {
        bh_child_bury(daemon);
        bh_sentry_post(supervisor);
        return 0;
    }
    if (rc == 0 && letter.kind == BH_LINK_FAILED)
        return bh_fail(error, -EBUSY, "%s", letter.says.text);
    return bh_fail(error, -EBUSY, "%s",
                   rc == -ETIMEDOUT
                       ? "the running daemon does not answer: if it is stopped, send it SIGCONT"
                       : "the running daemon has ended: see the client's log, then try again");
}

int bh_replace_daemon(struct bh_supervisor *supervisor, const char *program, struct bh_error *error)
{
    struct bh_peer_daemon next;
    int rc = bh_child_start(supervisor, program, &next, error);
    if (rc < 0)
        return rc;
    struct bh_letter letter = {.kind = BH_LINK_INHERIT,
                               .fd_count = 2,
                               .fds = {supervisor->device_fd, supervisor->ledger_fd}};
    bh_link_send(next.link_fd, &letter);
    rc = bh_child_hear(supervisor, &next, BH_LINK_PREPARE_MS, true, &letter);
    if (rc < 0 || letter.kind != BH_LINK_PREPARED)
        return explain(&next, rc, &letter, error);

    if (supervisor->daemon.link_fd >= 0)
        supervisor->quick_crashes = 0;
    rc = bh_replace_retire(supervisor, error);
    if (rc < 0) {
        bh_child_kill(&next);
        return rc;
    }
    supervisor->daemon = next;
    if (supervisor->stopping)
        kill(next.pid, SIGTERM);
    bh_link_say(next.link_fd, BH_LINK_GO, supervisor->quick_crashes >= CRASHES_FOR_DISTRUST, "");
    return await_service(supervisor, error);
}
