/* What `bulkhead import` and `bulkhead warm` share. */
#pragma once

#include "tools/cli/command.h"

#include <unistd.h>

bh_command_function bh_run_import, bh_run_warm;

int bh_threads_option(const struct bh_call *call, uint32_t *threads, struct bh_error *error);

/* Reads the first numbers of one of common/mount_xattrs.h. -EOPNOTSUPP on other file systems. */
int bh_ask_mount(int fd, const char *name, uint64_t *numbers, size_t count);

static inline void bh_close_at_exit(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

/* Marks a descriptor that is closed at the end of the block, unless it is negative. */
#define BH_CLOSED __attribute__((cleanup(bh_close_at_exit)))
