/* The way to bulkhead.ko: its device, and its kind of mount. */
#pragma once

#include "common/error.h"
#include "proto/kernel.h"

#include <stdbool.h>
#include <sys/types.h>

/* Loads the module if need be, and greets it. Returns the descriptor of a new session. */
int bh_module_open(struct bh_error *error);

/* An ioctl. Failures are negative errnos. */
int bh_module_ask(int device_fd, unsigned long request, void *argument);

/*
 * Stacks a mount on the FUSE mount at `path`, which another thread must be serving. Returns its
 * descriptor; it is in no tree yet.
 */
int bh_module_stack(int device_fd, const char *source, const char *path, bool read_only,
                    struct bh_error *error);
/* Puts it in the place of the FUSE mount. */
int bh_module_swap(int mount_fd, const char *path, struct bh_error *error);

/* Returns a descriptor, a write to which ends the connection of the FUSE mount with that device. */
int bh_module_open_abort(dev_t fuse_device, struct bh_error *error);
