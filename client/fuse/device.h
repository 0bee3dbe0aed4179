/*
 * What libfuse 3.14 does not pass on, read from and written to the device's own messages. Every
 * call passes here, so here they are counted too.
 */
#pragma once

#include "client/fuse/mount.h"

/* Its user data is the bh_mount. */
extern const struct fuse_custom_io bh_device_io;

/* Before libfuse gets a request that was not read from the device just now. */
void bh_device_take(struct bh_mount *mount, const void *request, size_t length);

/* Of the WRITE that this thread is handling: whether the writer lacks CAP_FSETID. */
bool bh_device_write_is_unprivileged(void);
/* Of that READ or WRITE: whether it fills or comes from the page cache. */
bool bh_device_io_is_paged(void);
