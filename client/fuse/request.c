#include "client/fuse/request.h"

#include "client/fuse/caller.h"
#include "common/clock.h"

static bool gives_up(struct bh_caller *caller)
{
    struct bh_request *request = (struct bh_request *)caller;
    if (fuse_session_exited(request->mount->session))
        return true;
    if (!request->waiting_since_ms)
        request->waiting_since_ms = bh_now_ms();
    return fuse_req_interrupted(request->fuse) &&
           (request->any_signal ||
            bh_caller_is_told_to_stop(fuse_req_ctx(request->fuse)->pid, request->waiting_since_ms));
}

static bool in_group(struct bh_caller *caller, uint32_t gid)
{
    const struct bh_request *request = (struct bh_request *)caller;
    return caller->gid == gid ||
           bh_caller_has_group(request->client, fuse_req_ctx(request->fuse)->pid, gid);
}

struct bh_request bh_request_of(fuse_req_t fuse, fuse_ino_t node)
{
    const struct fuse_ctx *context = fuse_req_ctx(fuse);
    struct bh_mount *mount = fuse_req_userdata(fuse);
    struct bh_request request = {
        .caller = {.umask = context->umask, .gives_up = gives_up, .in_group = in_group},
        .fuse = fuse,
        .mount = mount,
        .client = mount->client,
        .ino = bh_mount_ino(mount, node),
    };
    bh_caller_identify(&request.caller, mount->client, context->uid, context->gid);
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
