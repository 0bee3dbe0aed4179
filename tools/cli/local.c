#include "tools/cli/local.h"

#include "client/link.h"
#include "common/clock.h"
#include "tools/cli/files.h"
#include "tools/cli/mount.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_TIMEOUT_MS 600000
#define DRAIN_TIMEOUT_MS 300000
#define STOP_TIMEOUT_MS 60000
#define POLL_MS 20

int bh_local_open(struct bh_local *local, const char *directory, struct bh_error *error)
{
    local->directory = realpath(directory, NULL);
    local->lock_fd = local->directory ? open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (local->lock_fd < 0)
        return bh_fail(error, -ENOENT, "cannot use the directory %s: %m; check the path",
                       directory);
    local->config = g_build_filename(local->directory, "config", NULL);
    local->mount_point = g_build_filename(local->directory, "mnt", NULL);

    uint64_t deadline_ms = bh_now_ms() + LOCK_TIMEOUT_MS;
    while (flock(local->lock_fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK || bh_now_ms() >= deadline_ms)
            return bh_fail(error, -EBUSY, "cannot lock %s: %m; end any other 'bulkhead local' run",
                           directory);
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
    return 0;
}

void bh_local_close(struct bh_local *local)
{
    if (local->directory && local->lock_fd >= 0)
        close(local->lock_fd);
    free(local->directory);
    g_free(local->config);
    g_free(local->mount_point);
}

int bh_local_load_plan(struct bh_local *local, struct bh_error *error)
{
    struct stat status;
    if (fstatat(local->lock_fd, BH_LOCAL_PLAN_FILE, &status, 0) < 0)
        return bh_fail(error, -ENOENT,
                       "%s holds no local realm: name the directory given to 'bulkhead local up'",
                       local->directory);
    if (status.st_uid != geteuid())
        return bh_fail(error, -EPERM, "the realm in %s belongs to user %u: run this as that user",
                       local->directory, status.st_uid);
    return bh_local_plan_load(local->directory, &local->plan, error);
}

unsigned bh_local_count(const struct bh_local *local, enum bh_local_kind kind)
{
    const uint64_t counts[] = {local->plan.mds > 1, local->plan.mds, local->plan.servers, 1};
    return (unsigned)counts[kind];
}

struct bh_local_daemon bh_local_daemon(const struct bh_local *local, enum bh_local_kind kind,
                                       unsigned index)
{
    static const char *const programs[] = {"etcd", "bulkhead-mds", "bulkhead-server",
                                           "bulkhead-client"};
    static const char *const names[] = {"etcd", "mds", "server", "client"};
    struct bh_local_daemon daemon = {local, kind, programs[kind], ""};
    if (kind == BH_LOCAL_MDS || kind == BH_LOCAL_SERVER)
        snprintf(daemon.name, sizeof daemon.name, "%s-%u", names[kind], index);
    else
        g_strlcpy(daemon.name, names[kind], sizeof daemon.name);
    return daemon;
}

char *bh_local_path(const struct bh_local_daemon *daemon, const char *file)
{
    return g_build_filename(daemon->local->directory, daemon->name, file, NULL);
}

static bool is_daemon(const struct bh_local_daemon *daemon, const struct bh_process *process)
{
    const char *option = daemon->kind == BH_LOCAL_CLIENT ? "--state-directory"
                         : daemon->kind == BH_LOCAL_ETCD ? "--data-dir"
                                                         : NULL;
    g_autofree char *own = bh_local_path(daemon, option ? "data" : "config");
    return g_strcmp0(bh_process_option(process, option ? option : "--config"), own) == 0;
}

/* It means nothing after a power cut, and a failure does no harm, since /proc is searched. */
static void write_pid(const struct bh_local_daemon *daemon, pid_t pid)
{
    g_autofree char *path = bh_local_path(daemon, "pid");
    g_autofree char *text = g_strdup_printf("%d\n", pid);
    g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0644, NULL);
}

struct bh_process *bh_local_find(const struct bh_local_daemon *daemon)
{
    g_autofree char *path = bh_local_path(daemon, "pid");
    g_autofree char *text = NULL;
    if (g_file_get_contents(path, &text, NULL, NULL)) {
        g_autoptr(bh_process_t) process =
            bh_process_open((pid_t)strtol(text, NULL, 10), daemon->program);
        if (process && is_daemon(daemon, process))
            return g_steal_pointer(&process);
    }
    g_autoptr(GPtrArray) processes = bh_process_list(daemon->program);
    for (unsigned i = 0; i < processes->len; i++) {
        struct bh_process *process = processes->pdata[i];
        if (is_daemon(daemon, process)) {
            write_pid(daemon, process->pid);
            return g_ptr_array_steal_index(processes, i);
        }
    }
    /* A client's supervisor stands for it between two daemons, and until it has followed the last.
     */
    g_autoptr(GPtrArray) supervisors =
        daemon->kind == BH_LOCAL_CLIENT ? bh_process_list(BH_SUPERVISOR_NAME) : g_ptr_array_new();
    for (unsigned i = 0; i < supervisors->len; i++)
        if (is_daemon(daemon, supervisors->pdata[i]))
            return g_ptr_array_steal_index(supervisors, i);
    unlink(path);
    return NULL;
}

static int launch_daemon(const struct bh_local_daemon *daemon, struct bh_launch *launch,
                         struct bh_error *error)
{
    const struct bh_local *local = daemon->local;
    bool client = daemon->kind == BH_LOCAL_CLIENT;
    g_autofree char *program = NULL;
    g_autofree char *config = bh_local_path(daemon, "config");
    g_autofree char *data = bh_local_path(daemon, "data");
    g_autofree char *log = bh_local_path(daemon, "log");
    int rc = bh_launch_find(daemon->program, &program, error);
    if (rc == 0 && !client)
        rc = bh_local_port_check(daemon, error);
    if (rc == 0)
        rc = bh_directory_make(data, 0700, error);
    if (rc < 0)
        return rc;

    g_autofree char *metrics = bh_local_metrics_provide(daemon);
    const char *volume = BH_LOCAL_TENANT "/" BH_LOCAL_VOLUME;
    /* Here data/ is no mount point, so one that is gone was removed on purpose. */
    const char *flag = daemon->kind == BH_LOCAL_SERVER ? "--replace-targets" : NULL;
    const char *plain_argv[] = {program, "--config", config, flag, NULL};
    g_autofree char *pid = bh_local_path(daemon, "pid");
    const char *client_argv[] = {
        program,     "--config",       local->config, "--state-directory", data, "--pid-file", pid,
        "--metrics", metrics ?: "off", volume,        local->mount_point,  NULL};
    rc = bh_launch_start(client ? client_argv : plain_argv, log, launch, error);
    if (rc == 0 && !client)
        write_pid(daemon, launch->pid);
    return rc;
}

static int launch_unless_running(const struct bh_local_daemon *daemon, struct bh_launch *launch,
                                 struct bh_error *error)
{
    g_autoptr(bh_process_t) process = bh_local_find(daemon);
    if (!process && daemon->kind == BH_LOCAL_ETCD) {
        int rc = bh_local_etcd_launch(daemon, &launch->pid, error);
        if (rc == 0)
            write_pid(daemon, launch->pid);
        return rc;
    }
    if (!process)
        return launch_daemon(daemon, launch, error);
    if (process->stopped)
        return bh_fail(error, -EBUSY, "it is stopped by a signal: run 'kill -CONT %d'",
                       process->pid);
    return 0;
}

int bh_local_start(const struct bh_local_daemon *daemons, size_t count, struct bh_error *error)
{
    g_autofree struct bh_launch *launches = g_new0(struct bh_launch, count);
    struct bh_error reason;
    int rc = 0;
    for (size_t i = 0; i < count; i++)
        if (launch_unless_running(&daemons[i], &launches[i], &reason) < 0 && rc == 0)
            rc = bh_fail(error, -EIO, "%s: %s", daemons[i].name, reason.text);
    for (size_t i = 0; i < count; i++)
        if (launches[i].log_path && bh_launch_finish(&launches[i], &reason) < 0 && rc == 0)
            rc = bh_fail(error, -EIO, "%s: %s", daemons[i].name, reason.text);
    return rc;
}

int bh_local_stop(const struct bh_local_daemon *daemons, size_t count, struct bh_error *error)
{
    g_autoptr(GPtrArray) processes =
        g_ptr_array_new_with_free_func((GDestroyNotify)bh_process_free);
    for (size_t i = 0; i < count; i++) {
        struct bh_process *process = bh_local_find(&daemons[i]);
        g_ptr_array_add(processes, process);
        if (process) {
            /* In this order: a late SIGCONT cancels the stop that LeakSanitizer waits for at exit.
             */
            bh_process_signal(process, SIGCONT);
            bh_process_signal(process, SIGTERM);
        }
    }
    for (size_t i = 0; i < count; i++) {
        const struct bh_process *process = processes->pdata[i];
        if (process && !bh_process_await_exit(process, STOP_TIMEOUT_MS))
            return bh_fail(error, -ETIMEDOUT,
                           "%s has not stopped after %d s: see its log, or run 'kill -9 %d'",
                           daemons[i].name, STOP_TIMEOUT_MS / 1000, process->pid);
        g_autofree char *path = bh_local_path(&daemons[i], "pid");
        unlink(path);
    }
    return 0;
}

static GArray *list_all(const struct bh_local *local, enum bh_local_kind kind)
{
    GArray *daemons = g_array_new(false, false, sizeof(struct bh_local_daemon));
    for (unsigned i = 0; i < bh_local_count(local, kind); i++) {
        struct bh_local_daemon daemon = bh_local_daemon(local, kind, i);
        g_array_append_val(daemons, daemon);
    }
    return daemons;
}

int bh_local_start_all(const struct bh_local *local, enum bh_local_kind kind,
                       struct bh_error *error)
{
    g_autoptr(GArray) daemons = list_all(local, kind);
    return bh_local_start((const void *)daemons->data, daemons->len, error);
}

int bh_local_stop_all(const struct bh_local *local, enum bh_local_kind kind, struct bh_error *error)
{
    g_autoptr(GArray) daemons = list_all(local, kind);
    return bh_local_stop((const void *)daemons->data, daemons->len, error);
}

int bh_local_await_drain(const struct bh_process *client, const char *mount_point,
                         struct bh_error *error)
{
    uint64_t deadline_ms = bh_now_ms() + DRAIN_TIMEOUT_MS;
    while (!bh_process_await_exit(client, POLL_MS)) {
        if (bh_mount_is_listed(mount_point))
            return -EAGAIN;
        if (bh_now_ms() >= deadline_ms)
            return bh_fail(error, -ETIMEDOUT,
                           "the client of %s (process %d) is still committing, or its files are "
                           "still open somewhere: see its log, then try again",
                           mount_point, client->pid);
    }
    g_autofree char *reason = bh_process_last_error(client);
    return reason ? bh_fail(error, -ECANCELED, "the client of %s failed: %s", mount_point, reason)
                  : 0;
}
