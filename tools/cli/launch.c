#include "tools/cli/launch.h"

#include "common/clock.h"

#include <fcntl.h>
#include <glib.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define READY_FD 3
#define READY_TIMEOUT_MS 120000

int bh_launch_find(const char *program, char **path, struct bh_error *error)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    if (!self)
        return bh_fail(error, -ENOENT, "cannot read /proc/self/exe: mount /proc");
    g_autofree char *directory = g_path_get_dirname(self);
    g_autofree char *found = g_build_filename(directory, program, NULL);
    if (access(found, X_OK) < 0)
        return bh_fail(
            error, -ENOENT,
            "cannot run %s: %m; install the package %s, or put the program beside bulkhead", found,
            program);
    *path = g_steal_pointer(&found);
    return 0;
}

/* Returns an errno, as posix_spawn does. */
static int spawn_detached(char *const *argv, int log_fd, int ready_fd, pid_t *pid)
{
    /* A client makes its own session, once it has mounted. */
    short session = g_str_has_suffix(argv[0], "/bulkhead-client") ? 0 : POSIX_SPAWN_SETSID;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, log_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log_fd, STDERR_FILENO);
    if (ready_fd >= 0)
        posix_spawn_file_actions_adddup2(&actions, ready_fd, READY_FD);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, READY_FD + (ready_fd >= 0));
    posix_spawn_file_actions_addchdir_np(&actions, "/");

    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             (short)(session | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));

    int problem = posix_spawn(pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

static int spawn_logged(char *const *argv, const char *log_path, int ready_fd, pid_t *pid,
                        struct bh_error *error)
{
    int log_fd = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log_fd < 0)
        return bh_fail(error, -EIO, "cannot write the log %s: %m; check its owner", log_path);
    int problem = spawn_detached(argv, log_fd, ready_fd, pid);
    close(log_fd);
    if (problem)
        return bh_fail(error, -EIO, "cannot start %s: %s; check the file and this user's limits",
                       argv[0], g_strerror(problem));
    return 0;
}

int bh_launch_foreign(char *const *argv, const char *log_path, pid_t *pid, struct bh_error *error)
{
    return spawn_logged(argv, log_path, -1, pid, error);
}

void bh_launch_reap(pid_t pid)
{
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

int bh_launch_start(const char *const *argv, const char *log_path, struct bh_launch *launch,
                    struct bh_error *error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, argv[0], "--ready-fd", G_STRINGIFY(READY_FD), NULL);
    g_strv_builder_addv(builder, (const char **)argv + 1);
    g_auto(GStrv) full = g_strv_builder_end(builder);

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return bh_fail(error, -EIO, "cannot start %s: %m; check this user's limits", argv[0]);
    int rc = spawn_logged(full, log_path, ends[1], &launch->pid, error);
    close(ends[1]);
    if (rc < 0) {
        close(ends[0]);
        return rc;
    }
    launch->ready_fd = ends[0];
    launch->log_path = g_strdup(log_path);
    return 0;
}

/* Leaves out the newline. Returns false on a timeout. */
static bool read_line(int fd, char *line, size_t size)
{
    uint64_t deadline_ms = bh_now_ms() + READY_TIMEOUT_MS;
    size_t length = 0;
    while (length < size - 1 && !memchr(line, '\n', length)) {
        uint64_t now_ms = bh_now_ms();
        struct pollfd readable = {fd, POLLIN, 0};
        if (now_ms >= deadline_ms || poll(&readable, 1, (int)(deadline_ms - now_ms)) == 0)
            return false;
        ssize_t count = read(fd, line + length, size - 1 - length);
        if (count <= 0)
            break;
        length += count;
    }
    line[length] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return true;
}

int bh_launch_finish(struct bh_launch *launch, struct bh_error *error)
{
    g_autofree char *log_path = g_steal_pointer(&launch->log_path);
    char line[sizeof error->text];
    bool answered = read_line(launch->ready_fd, line, sizeof line);
    close(launch->ready_fd);
    if (!answered)
        return bh_fail(error, -ETIMEDOUT, "process %d is not ready after %d s: see why in %s",
                       launch->pid, READY_TIMEOUT_MS / 1000, log_path);
    if (strcmp(line, "ready") == 0)
        return 0;

    int status = 0;
    waitpid(launch->pid, &status, 0);
    if (*line)
        return bh_fail(error, -EIO, "%s", line);
    return bh_fail(error, -EIO, "the daemon ended with %s %d before it was ready: see why in %s",
                   WIFSIGNALED(status) ? "signal" : "status",
                   WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status), log_path);
}
