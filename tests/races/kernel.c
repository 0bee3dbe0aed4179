/*
 * The order that the kernel keeps among FUSE requests: none names a handle before its open is
 * answered, and its release comes after all their answers. No other I/O is taken to order threads.
 */
#include "tests/races/wrap.h"

#include <linux/fuse.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#define FUSE_DEVICE makedev(10, 229)

static uint64_t opened;
static uint64_t answered;
static _Thread_local uint32_t last_opcode;

static bool is_fuse(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == FUSE_DEVICE;
}

WRAP(read, ssize_t, int fd, void *buffer, size_t size)
{
    ssize_t length = REAL(read)(fd, buffer, size);
    if (length < (ssize_t)sizeof(struct fuse_in_header) || !is_fuse(fd))
        return length;
    last_opcode = ((const struct fuse_in_header *)buffer)->opcode;
    __tsan_acquire(&opened);
    if (last_opcode == FUSE_RELEASE || last_opcode == FUSE_RELEASEDIR)
        __tsan_acquire(&answered);
    return length;
}

WRAP(writev, ssize_t, int fd, const struct iovec *parts, int count)
{
    if (is_fuse(fd)) {
        __tsan_release(&answered);
        if (last_opcode == FUSE_OPEN || last_opcode == FUSE_CREATE || last_opcode == FUSE_OPENDIR)
            __tsan_release(&opened);
    }
    return REAL(writev)(fd, parts, count);
}
