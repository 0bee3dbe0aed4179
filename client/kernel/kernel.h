/* The daemon of a `bulkhead` mount, which the module stacks on the FUSE mount. */
#pragma once

#include "client/fuse/mount.h"
#include "client/kernel/tickets.h"

struct bh_kernel {
    struct bh_mount *mount;
    int device_fd;
    struct bh_tickets tickets;
};

/* Before the client starts. Fits `mount` and `options` to the module. */
int bh_kernel_open(struct bh_kernel *kernel, struct bh_mount *mount,
                   struct bh_client_options *options, struct bh_error *error);
/* As bh_mount_serve. Fails only if it never reported ready. */
int bh_kernel_serve(struct bh_kernel *kernel, const char *source, struct bh_error *error);
/* After the client has stopped, which needs the module's buffers until then. */
void bh_kernel_close(struct bh_kernel *kernel);
