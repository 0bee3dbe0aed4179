#include "client/fuse/caller.h"

#include "common/clock.h"
#include "common/tenancy.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define STUCK_MS 5000
#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))

/* For g_free. NULL if the thread is gone, or out of sight. */
static char *status_of(pid_t thread)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/task/%d/status", thread, thread);
    char *status = NULL;
    return g_file_get_contents(path, &status, NULL, NULL) ? status : NULL;
}

static uint64_t signal_set(const char *status, const char *field)
{
    const char *line = strstr(status, field);
    return line ? strtoull(line + strlen(field), NULL, 16) : 0;
}

/*
 * The kernel interrupts a request for any signal, a child's exit or a profiler's tick too, and does
 * not say which. Programs expect no EINTR from files, least of all while they save a checkpoint on
 * SIGTERM. So only a fatal signal ends a wait at once, and a request to stop ends one that is
 * stuck.
 */
bool bh_caller_is_told_to_stop(pid_t thread, uint64_t since_ms)
{
    bool stuck = bh_now_ms() > since_ms + STUCK_MS;
    const uint64_t stopping = SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) |
                              SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGALRM) | SIGNAL_BIT(SIGTERM);
    g_autofree char *status = status_of(thread);
    if (!status)
        return stuck;
    uint64_t pending = signal_set(status, "\nSigPnd:") | signal_set(status, "\nShdPnd:");
    pending &= stopping & ~signal_set(status, "\nSigBlk:");
    return stuck ? pending : pending & ~signal_set(status, "\nSigCgt:");
}

bool bh_caller_has_group(const struct bh_client *client, pid_t thread, uint32_t gid)
{
    g_autofree char *status = status_of(thread);
    char *next = status ? strstr(status, "\nGroups:") : NULL;
    if (!next)
        return false;
    next += strlen("\nGroups:");
    while (g_ascii_isdigit(next[strspn(next, " \t")])) {
        uint32_t group = (uint32_t)strtoul(next, &next, 10);
        if ((bh_client_squashes_root(client) ? bh_squash_id(group) : group) == gid)
            return true;
    }
    return false;
}

void bh_caller_identify(struct bh_caller *caller, const struct bh_client *client, uint32_t uid,
                        uint32_t gid)
{
    bool squashes = bh_client_squashes_root(client);
    caller->squashed = squashes && uid == 0;
    caller->uid = squashes ? bh_squash_id(uid) : uid;
    caller->gid = squashes ? bh_squash_id(gid) : gid;
}
