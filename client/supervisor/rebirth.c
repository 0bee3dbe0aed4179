#include "client/supervisor/rebirth.h"

#include "common/log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define VARIABLE "BULKHEAD_SUPERVISOR"

/* The variable has these numbers, with a space after each. Later releases may add more. */
enum {
    OWN_PID,
    DAEMON_PID,
    DEVICE,
    SOCKET_INO,
    LINK_FD,
    DEVICE_FD,
    LEDGER_FD,
    LOCK_FD,
    PASSPHRASE_FD,
    LISTEN_FD,
    COUNT
};

static void set_fd_flags(const int64_t *numbers, int flags)
{
    for (int i = LINK_FD; i < COUNT; i++)
        fcntl((int)numbers[i], F_SETFD, flags);
}

void bh_rebirth_leave(const struct bh_supervisor *supervisor)
{
    const int64_t numbers[COUNT] = {
        [OWN_PID] = getpid(),
        [DAEMON_PID] = supervisor->daemon.pid,
        [DEVICE] = (int64_t)supervisor->device,
        [SOCKET_INO] = (int64_t)supervisor->socket_ino,
        [LINK_FD] = supervisor->daemon.link_fd,
        [DEVICE_FD] = supervisor->device_fd,
        [LEDGER_FD] = supervisor->ledger_fd,
        [LOCK_FD] = supervisor->lock_fd,
        [PASSPHRASE_FD] = supervisor->passphrase_fd,
        [LISTEN_FD] = supervisor->listen_fd,
    };
    if (supervisor->stopping)
        return;
    g_autoptr(GString) text = g_string_new(NULL);
    for (int i = 0; i < COUNT; i++)
        g_string_append_printf(text, "%" PRId64 " ", numbers[i]);
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), VARIABLE, text->str, true);
    set_fd_flags(numbers, 0);
    execve(supervisor->program, supervisor->arguments->argv, environment);
    bh_log_warning("the supervisor stays as it is, since it cannot run %s: %m",
                   supervisor->program);
    set_fd_flags(numbers, FD_CLOEXEC);
}

bool bh_rebirth_arrive(struct bh_supervisor *supervisor)
{
    g_auto(GStrv) words = g_strsplit(g_getenv(VARIABLE) ?: "", " ", -1);
    g_unsetenv(VARIABLE);
    if (g_strv_length(words) <= COUNT)
        return false;
    int64_t numbers[COUNT];
    for (int i = 0; i < COUNT; i++)
        numbers[i] = g_ascii_strtoll(words[i], NULL, 10);
    if (numbers[OWN_PID] != getpid())
        return false;
    set_fd_flags(numbers, FD_CLOEXEC);
    supervisor->daemon = (struct bh_peer_daemon){.link_fd = (int)numbers[LINK_FD],
                                                 .pid = (pid_t)numbers[DAEMON_PID]};
    supervisor->device = (dev_t)numbers[DEVICE];
    supervisor->socket_ino = (ino_t)numbers[SOCKET_INO];
    supervisor->device_fd = (int)numbers[DEVICE_FD];
    supervisor->ledger_fd = (int)numbers[LEDGER_FD];
    supervisor->lock_fd = (int)numbers[LOCK_FD];
    supervisor->passphrase_fd = (int)numbers[PASSPHRASE_FD];
    supervisor->listen_fd = (int)numbers[LISTEN_FD];
    return true;
}
