#include "client/kernel/calls.h"

#include "client/fuse/caller.h"
#include "client/kernel/module.h"
#include "common/clock.h"

static bool gives_up(struct bh_caller *caller)
{
    struct bh_upcall *call = (struct bh_upcall *)caller;
    if (fuse_session_exited(call->kernel->mount->session))
        return true;
    if (!call->waiting_since_ms)
        call->waiting_since_ms = bh_now_ms();
    int patience = bh_module_ask(call->kernel->device_fd, BH_KERNEL_POLL, &call->said.id);
    if (patience != BH_KERNEL_SIGNALLED)
        return patience != BH_KERNEL_WAITING;
    /* Giving up on a write-back would lose pages that need not be the caller's. */
    return !(call->said.flags & BH_KERNEL_WRITE_BACK) &&
           bh_caller_is_told_to_stop((pid_t)call->said.pid, call->waiting_since_ms);
}

static bool in_group(struct bh_caller *caller, uint32_t gid)
{
    const struct bh_upcall *call = (struct bh_upcall *)caller;
    return caller->gid == gid ||
           bh_caller_has_group(call->kernel->mount->client, (pid_t)call->said.pid, gid);
}

/* An answer that the module refuses leaves the call waiting. */
void bh_upcall_answer(const struct bh_upcall *call, int64_t result, const void *data)
{
    int fd = call->kernel->device_fd;
    struct bh_kernel_answer answer = {
        .id = call->said.id,
        .result = result,
        .data = (uintptr_t)data,
        .offset = call->said.op == BH_KERNEL_WRITE ? call->said.offset : 0,
    };
    bh_tally_end(&call->counted, call->said.op == BH_KERNEL_PLAN ? MIN(result, 0) : result);
    int rc = bh_module_ask(fd, BH_KERNEL_ANSWER, &answer);
    if (rc < 0)
        bh_module_ask(
            fd, BH_KERNEL_ANSWER,
            &(struct bh_kernel_answer){.id = answer.id, .result = rc == -ENOMEM ? rc : -EIO});
}

static void deliver(void *call, const void *data, size_t length)
{
    bh_upcall_answer(call, (int64_t)length, data);
}

static int run_read(struct bh_upcall *call)
{
    return bh_client_read(call->kernel->mount->client, &call->caller, call->ticket->handle,
                          call->said.offset, call->said.length, 0, deliver, call);
}

static unsigned io_flags_of(uint32_t flags)
{
    if (flags & BH_KERNEL_WRITE_BACK)
        return BH_IO_PAGED | BH_IO_WRITE_BACK;
    return (flags & BH_KERNEL_APPEND ? BH_IO_APPEND : 0) |
           (flags & BH_KERNEL_SYNC ? BH_IO_SYNC : 0) |
           (flags & BH_KERNEL_UNPRIVILEGED ? BH_IO_UNPRIVILEGED : 0);
}

static int run_write(struct bh_upcall *call)
{
    if (call->said.length > BH_IO_MAX_BYTES)
        return -EINVAL;
    uint64_t offset = call->said.offset;
    ssize_t done = bh_client_write_outer(call->kernel->mount->client, &call->caller,
                                         call->ticket->handle, &offset, call->said.id,
                                         call->said.length, io_flags_of(call->said.flags));
    call->said.offset = offset;
    /* FUSE has not seen the write. One that failed may have changed the file too. */
    struct bh_outer_cache outer = bh_mount_outer_cache(call->kernel->mount);
    outer.drop_attr(outer.context, call->ticket->ino);
    if (done >= 0)
        bh_upcall_answer(call, done, NULL);
    return (int)MIN(done, 0);
}

/* Answers it, unless it fails. */
static int dispatch(struct bh_upcall *call)
{
    switch (call->said.op) {
    case BH_KERNEL_PLAN:
        return bh_upcall_plan(call);
    case BH_KERNEL_READ:
        return run_read(call);
    case BH_KERNEL_WRITE:
        return run_write(call);
    default:
        return -EOPNOTSUPP;
    }
}

void bh_upcall_run(struct bh_upcall *call)
{
    struct bh_kernel *kernel = call->kernel;
    struct bh_client *client = kernel->mount->client;
    call->counted = bh_tally_begin(kernel->mount->tally,
                                   call->said.op == BH_KERNEL_READ    ? BH_TALLY_READ
                                   : call->said.op == BH_KERNEL_WRITE ? BH_TALLY_WRITE
                                                                      : BH_TALLY_METADATA);
    call->caller.gives_up = gives_up;
    call->caller.in_group = in_group;
    bh_caller_identify(&call->caller, client, call->said.uid, call->said.gid);
    call->ticket = bh_tickets_get(&kernel->tickets, call->said.ticket);
    int rc = call->ticket ? dispatch(call) : -EBADF;
    if (rc < 0)
        bh_upcall_answer(call, rc, NULL);
    if (call->ticket)
        bh_tickets_put(&kernel->tickets, client, call->ticket);
}
