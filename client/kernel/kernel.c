/* How the FUSE mount differs under the module. */
#include "client/kernel/kernel.h"

#include "client/fuse/request.h"
#include "client/kernel/module.h"
#include "client/kernel/store.h"

#include <unistd.h>

/* A file's st_ino is the core's number, also for the mount's root and under .snapshots. */
static void drop_pages(void *context, uint64_t ino, uint64_t offset, uint64_t length)
{
    const struct bh_mount *mount = context;
    struct bh_kernel_invalidate range = {.ino = ino, .offset = offset, .length = length};
    while (bh_module_ask(mount->kernel->device_fd, BH_KERNEL_INVALIDATE, &range) == -EINTR)
        continue;
}

static void on_read(fuse_req_t fuse, fuse_ino_t node, size_t length, off_t offset,
                    struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    /* Whoever opened the FUSE mount in the moment before it was covered expects file data. */
    if (offset != BH_KERNEL_TICKET_OFFSET || length != sizeof(struct bh_kernel_ticket)) {
        fuse_reply_err(fuse, EIO);
        return;
    }
    struct bh_kernel_ticket ticket = {
        .ticket =
            bh_tickets_issue(&request.mount->kernel->tickets, bh_opened(fuse, file), request.ino),
        .no_stores = bh_client_is_write_once(request.client),
    };
    fuse_reply_buf(fuse, (const char *)&ticket, sizeof ticket);
}

static void on_release(fuse_req_t fuse, G_GNUC_UNUSED fuse_ino_t node, struct fuse_file_info *file)
{
    const struct bh_mount *mount = fuse_req_userdata(fuse);
    bh_tickets_close(&mount->kernel->tickets, mount->client, bh_opened(fuse, file));
    fuse_reply_err(fuse, 0);
}

static void amend_operations(struct fuse_lowlevel_ops *operations)
{
    operations->read = on_read;
    operations->release = on_release;
}

int bh_kernel_open(struct bh_kernel *kernel, struct bh_mount *mount,
                   struct bh_client_options *options, struct bh_error *error)
{
    int fd = bh_module_open(error);
    if (fd < 0)
        return fd;
    *kernel = (struct bh_kernel){.mount = mount, .device_fd = fd};
    bh_tickets_init(&kernel->tickets);
    mount->kernel = kernel;
    mount->amend_operations = amend_operations;
    options->outer.drop_pages = drop_pages;
    options->outer.asks_to_store = true;
    options->outer_store = bh_kernel_outer_store(fd);
    return 0;
}

void bh_kernel_close(struct bh_kernel *kernel)
{
    bh_tickets_clear(&kernel->tickets);
    close(kernel->device_fd);
}
