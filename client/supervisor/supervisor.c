#include "client/supervisor/supervisor.h"

#include "client/mount_point.h"
#include "client/supervisor/child.h"
#include "client/supervisor/control.h"
#include "client/supervisor/passphrase.h"
#include "client/supervisor/rebirth.h"
#include "client/supervisor/replace.h"
#include "client/supervisor/sentry.h"
#include "common/clock.h"
#include "common/daemon.h"
#include "common/log.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define QUICK_CRASH_MS 10000
#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS 2000
#define GOES_ON (-1) /* in place of an exit status */

struct healing {
    uint64_t due_ms;
    uint64_t pause_ms;
    struct bh_error last;
};

static int give_up(const char *why, const char *cure)
{
    bh_log_error("%s; changes that were not synced may be lost%s", why, cure);
    return EXIT_FAILURE;
}

static int bury_daemon(struct bh_supervisor *supervisor)
{
    pid_t pid = supervisor->daemon.pid;
    bool ending = supervisor->daemon.ending;
    /* At once, since a thread of it may wait for a request that nobody will answer. */
    if (supervisor->abort_fd >= 0 && write(supervisor->abort_fd, "1", 1) < 0 && !ending)
        bh_log_warning("cannot end the FUSE connection: %m");
    int status = bh_child_bury(&supervisor->daemon);
    if (ending && status != BH_CHILD_STUCK && WIFEXITED(status))
        return WEXITSTATUS(status);
    g_autofree char *end = bh_child_describe_end(status);
    g_autofree char *news = g_strdup_printf("the daemon, process %d, %s", pid, end);
    if (ending || supervisor->device_fd < 0)
        return give_up(news, ending ? "" : ": unmount, and mount again");

    bool killed = status == BH_CHILD_STUCK || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    bool quick = !killed && bh_now_ms() < supervisor->serving_since_ms + QUICK_CRASH_MS;
    supervisor->quick_crashes = quick ? supervisor->quick_crashes + 1 : 0;
    bh_log_warning("%s; starting another", news);
    bh_sentry_post(supervisor);
    return GOES_ON;
}

/* Programs wait meanwhile, so that an admin can mend whatever keeps a daemon from starting. */
static int heal(struct bh_supervisor *supervisor, struct healing *healing)
{
    if (poll(&(struct pollfd){.fd = supervisor->device_fd}, 1, 0) > 0)
        return give_up("the mount has ended while it had no daemon", "");
    if (supervisor->stopping) {
        if (bh_mount_device_at(supervisor->mount_point) == supervisor->device)
            bh_mount_remove_lazily(supervisor->mount_point);
        return give_up("the client was stopped while it had no daemon", "");
    }
    if (bh_now_ms() < healing->due_ms)
        return GOES_ON;
    struct bh_error error;
    int rc = bh_replace_daemon(supervisor, BH_OWN_PROGRAM, &error);
    if (rc == -EIDRM)
        return give_up(error.text, "");
    if (rc == 0 || supervisor->daemon.ending) {
        *healing = (struct healing){0};
        return GOES_ON;
    }
    if (strcmp(error.text, healing->last.text) != 0)
        bh_log_warning("calls wait until a daemon can start: %s", error.text);
    healing->last = error;
    healing->pause_ms = CLAMP(2 * healing->pause_ms, FIRST_RETRY_MS, LONGEST_RETRY_MS);
    healing->due_ms = bh_now_ms() + healing->pause_ms;
    return GOES_ON;
}

/* One that exited would be started again, and would take the mount back. */
static int rest(struct bh_supervisor *supervisor)
{
    close(supervisor->device_fd);
    close(supervisor->ledger_fd);
    const struct bh_arguments *arguments = supervisor->arguments;
    while (arguments->take_over && arguments->ready_fd < 0 && !supervisor->stopping) {
        poll(&(struct pollfd){.fd = supervisor->signal_fd, .events = POLLIN}, 1, -1);
        bh_child_take_signals(supervisor);
    }
    return EXIT_SUCCESS;
}

static int watch(struct bh_supervisor *supervisor)
{
    struct healing healing = {0};
    int status = GOES_ON;
    while (status == GOES_ON) {
        struct pollfd watched[] = {{.fd = supervisor->listen_fd, .events = POLLIN},
                                   {.fd = supervisor->signal_fd, .events = POLLIN},
                                   {.fd = supervisor->daemon.link_fd, .events = POLLIN}};
        int wait_ms = supervisor->daemon.pid ? BH_CHILD_LOOK_MS
                      : healing.due_ms       ? FIRST_RETRY_MS
                                             : 0;
        poll(watched, G_N_ELEMENTS(watched), wait_ms);
        bh_child_take_signals(supervisor);
        bh_child_reap_others(supervisor);

        struct bh_letter letter = {0};
        if (!supervisor->daemon.pid)
            status = heal(supervisor, &healing);
        else if (bh_child_hear(supervisor, &supervisor->daemon, 0, false, &letter) == -EPIPE)
            status = bury_daemon(supervisor);
        bh_letter_close(&letter);
        if (status == GOES_ON && watched[0].revents && bh_control_serve(supervisor))
            return rest(supervisor);
        if (status == GOES_ON && supervisor->upgrade_wanted) {
            supervisor->upgrade_wanted = false;
            bh_control_upgrade(supervisor, -1);
        }
    }
    return status;
}

static int start(struct bh_supervisor *supervisor, struct bh_error *error)
{
    const struct bh_arguments *arguments = supervisor->arguments;
    if (arguments->state_directory &&
        (supervisor->lock_fd = bh_daemon_lock(arguments->state_directory, error)) < 0)
        return supervisor->lock_fd;
    supervisor->passphrase_fd = bh_passphrase_keep();
    int rc = arguments->take_over ? bh_control_take_over(supervisor, error) : 1;
    if (rc == 1)
        rc = bh_replace_begin(supervisor, error);
    if (rc < 0)
        return rc;
    /* Not before, since an automount lets only its own process group near the path. */
    if (arguments->ready_fd >= 0)
        setsid();
    bh_daemon_ready(arguments->ready_fd);
    return 0;
}

static int catch_signals(void)
{
    sigset_t caught;
    sigemptyset(&caught);
    sigaddset(&caught, SIGTERM);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGHUP);
    sigaddset(&caught, SIGUSR2);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    signal(SIGCHLD, SIG_DFL);
    return signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

int bh_supervisor_run(const struct bh_arguments *arguments)
{
    prctl(PR_SET_NAME, BH_SUPERVISOR_NAME);
    g_autofree char *program = g_file_read_link(BH_OWN_PROGRAM, NULL);
    g_autofree char *mount_point = bh_mount_resolve(arguments->words[1]);
    struct bh_supervisor supervisor = {
        .arguments = arguments,
        .program = program,
        .mount_point = mount_point,
        .signal_fd = catch_signals(),
        .daemon = BH_NO_DAEMON,
        .device_fd = -1,
        .ledger_fd = -1,
        .abort_fd = -1,
        .lock_fd = -1,
        .passphrase_fd = -1,
        .listen_fd = -1,
    };
    struct bh_error error;
    int rc = program ? 0 : bh_fail(&error, -ENOENT, "cannot read " BH_OWN_PROGRAM ": mount /proc");
    if (rc == 0 && !bh_rebirth_arrive(&supervisor))
        rc = start(&supervisor, &error);
    if (rc < 0)
        return bh_daemon_failed(arguments->ready_fd, &error);
    int status = watch(&supervisor);
    bh_control_close(&supervisor);
    return status;
}
