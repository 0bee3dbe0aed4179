#include "client/fuse/request.h"

#include "common/clock.h"
#include "common/tenancy.h"

#include <glib.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define GROUPS_MAX 65536
#define STUCK_MS 5000
#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))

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
static bool is_told_to_stop(pid_t thread, bool stuck)
{
    const uint64_t stopping = SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) |
                              SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGALRM) | SIGNAL_BIT(SIGTERM);
    g_autofree char *path = g_strdup_printf("/proc/%d/status", thread);
    g_autofree char *status = NULL;
    if (!g_file_get_contents(path, &status, NULL, NULL))
        return stuck;
    uint64_t pending = signal_set(status, "\nSigPnd:") | signal_set(status, "\nShdPnd:");
    pending &= stopping & ~signal_set(status, "\nSigBlk:");
    return stuck ? pending : pending & ~signal_set(status, "\nSigCgt:");
}

static bool gives_up(struct bh_caller *caller)
{
    struct bh_request *request = (struct bh_request *)caller;
    if (fuse_session_exited(request->mount->session))
        return true;
    if (!request->waiting_since_ms)
        request->waiting_since_ms = bh_now_ms();
    return fuse_req_interrupted(request->fuse) &&
           (request->any_signal ||
            is_told_to_stop(fuse_req_ctx(request->fuse)->pid,
                            bh_now_ms() > request->waiting_since_ms + STUCK_MS));
}

static bool in_group(struct bh_caller *caller, uint32_t gid)
{
    if (caller->gid == gid)
        return true;
    bool squashes = bh_client_squashes_root(((struct bh_request *)caller)->client);
    g_autofree gid_t *groups = g_new(gid_t, GROUPS_MAX);
    int count = fuse_req_getgroups(((struct bh_request *)caller)->fuse, GROUPS_MAX, groups);
    for (int i = 0; i < MIN(count, GROUPS_MAX); i++)
        if ((squashes ? bh_squash_id(groups[i]) : groups[i]) == gid)
            return true;
    return false;
}

struct bh_request bh_request_of(fuse_req_t fuse, fuse_ino_t node)
{
    const struct fuse_ctx *context = fuse_req_ctx(fuse);
    struct bh_mount *mount = fuse_req_userdata(fuse);
    struct bh_request request = {
        .caller = {context->uid, context->gid, context->umask, .gives_up = gives_up,
                   .in_group = in_group},
        .fuse = fuse,
        .mount = mount,
        .client = mount->client,
        .ino = bh_mount_ino(mount, node),
    };
    if (bh_client_squashes_root(mount->client)) {
        request.caller.squashed = context->uid == 0;
        request.caller.uid = bh_squash_id(context->uid);
        request.caller.gid = bh_squash_id(context->gid);
    }
    return request;
}

struct fuse_entry_param bh_entry_of(const struct bh_mount *mount, const struct bh_stat *stat)
{
    return (struct fuse_entry_param){
        .ino = bh_mount_node(mount, stat->attr.st_ino),
        .attr = stat->attr,
        .attr_timeout = stat->attr_ms / 1000.0,
        .entry_timeout = stat->name_ms / 1000.0,
    };
}
