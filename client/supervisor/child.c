#include "client/supervisor/child.h"

#include "client/daemon.h"
#include "client/supervisor/passphrase.h"
#include "common/clock.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEATH_MS 1000
#define EXIT_MS 60000

/* `fds` go to BH_DAEMON_LINK_FD and on. Returns an errno, as posix_spawn does. */
static int spawn(const char *program, char **argv, char **environment, const int *fds, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    /* By way of numbers above them all, since one may be in another's place. */
    int spare = MAX(MAX(fds[0], fds[1]), MAX(fds[2], BH_DAEMON_END_FD)) + 1;
    const int count = BH_DAEMON_END_FD - BH_DAEMON_LINK_FD;
    for (int i = 0; i < count; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i] < 0 ? STDERR_FILENO : fds[i], spare + i);
    for (int i = 0; i < count; i++)
        posix_spawn_file_actions_adddup2(&actions, spare + i, BH_DAEMON_LINK_FD + i);
    posix_spawn_file_actions_addclosefrom_np(&actions, BH_DAEMON_END_FD);
    int problem = posix_spawn(pid, program, &actions, NULL, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

int bh_child_start(const struct bh_supervisor *supervisor, const char *program,
                   struct bh_peer_daemon *child, struct bh_error *error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, supervisor->program, "--supervised", NULL);
    g_strv_builder_addv(builder, (const char **)supervisor->arguments->argv + 1);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    g_auto(GStrv) environment = g_get_environ();

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return bh_fail(error, -EIO, "cannot start a daemon: %m; check this user's limits");
    int passphrase_fd = bh_passphrase_copy(supervisor->passphrase_fd, &environment);
    *child = (struct bh_peer_daemon){.link_fd = ends[0]};
    int problem = spawn(program, argv, environment,
                        (int[]){ends[1], passphrase_fd, supervisor->lock_fd}, &child->pid);
    close(ends[1]);
    if (passphrase_fd >= 0)
        close(passphrase_fd);
    if (!problem)
        return 0;
    close(ends[0]);
    *child = BH_NO_DAEMON;
    return bh_fail(error, -EIO, "cannot run %s: %s; check the file and this user's limits",
                   supervisor->program, g_strerror(problem));
}

void bh_child_take_signals(struct bh_supervisor *supervisor)
{
    struct signalfd_siginfo taken;
    while (read(supervisor->signal_fd, &taken, sizeof taken) == sizeof taken) {
        if (taken.ssi_signo == SIGUSR2) {
            supervisor->upgrade_wanted = true;
            continue;
        }
        supervisor->stopping = true;
        if (supervisor->daemon.pid)
            kill(supervisor->daemon.pid, SIGTERM);
    }
}

/* Its descriptors stay open for as long as any thread is left. */
static bool main_thread_is_dead(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid);
    g_autofree char *status = NULL;
    return pid && g_file_get_contents(path, &status, NULL, NULL) && strstr(status, ") Z ");
}

int bh_child_hear(struct bh_supervisor *supervisor, struct bh_peer_daemon *child,
                  uint64_t timeout_ms, bool stoppable, struct bh_letter *letter)
{
    uint64_t began_ms = bh_now_ms();
    for (;;) {
        bool dead = main_thread_is_dead(child->pid);
        struct pollfd watched[] = {{.fd = child->link_fd, .events = POLLIN},
                                   {.fd = supervisor->signal_fd, .events = POLLIN}};
        poll(watched, 2, dead ? 0 : (int)MIN(timeout_ms, BH_CHILD_LOOK_MS));
        bh_child_take_signals(supervisor);
        if (watched[0].revents) {
            int rc = bh_link_receive(child->link_fd, letter);
            child->ending |= rc == 0 && letter->kind == BH_LINK_ENDING;
            if (rc != -EPROTO)
                return rc;
        } else if (dead) {
            return -EPIPE;
        }
        if (stoppable && supervisor->stopping)
            return -EINTR;
        if (bh_now_ms() - began_ms >= timeout_ms)
            return -ETIMEDOUT;
    }
}

int bh_child_bury(struct bh_peer_daemon *child)
{
    int status = BH_CHILD_STUCK;
    uint64_t until_ms = bh_now_ms() + (child->ending ? EXIT_MS : DEATH_MS);
    while (child->pid && waitpid(child->pid, &status, WNOHANG) == 0 && bh_now_ms() < until_ms)
        g_usleep(1000);
    close(child->link_fd);
    *child = BH_NO_DAEMON;
    return status;
}

void bh_child_kill(struct bh_peer_daemon *child)
{
    kill(child->pid, SIGKILL);
    bh_child_bury(child);
}

char *bh_child_describe_end(int status)
{
    if (status == BH_CHILD_STUCK)
        return g_strdup("died");
    return WIFSIGNALED(status) ? g_strdup_printf("ended with signal %d", WTERMSIG(status))
                               : g_strdup_printf("ended with status %d", WEXITSTATUS(status));
}

void bh_child_reap_others(const struct bh_supervisor *supervisor)
{
    siginfo_t ended = {0};
    if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid &&
        ended.si_pid != supervisor->daemon.pid)
        waitpid(ended.si_pid, NULL, 0);
}
