#include "client/fuse/device.h"

#include "client/fuse/loop.h"

#include <linux/fuse.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* FUSE_DIRECT_IO_ALLOW_MMAP of Linux 6.6, as a bit of flags2. */
#define ALLOW_MMAP_FLAG2 (1U << 4)

static _Thread_local uint64_t request_unique;
static _Thread_local bool write_is_unprivileged;
static _Thread_local bool io_is_paged;
static _Thread_local uint32_t request_opcode;
static _Thread_local struct bh_tally_call counted_call;

bool bh_device_write_is_unprivileged(void)
{
    return write_is_unprivileged;
}

bool bh_device_io_is_paged(void)
{
    return io_is_paged;
}

/*
 * In a write-once volume a store to a mapping would never be written back, but this host's other
 * readers would see it. The kernel does not tell us of mappings, and has one switch for all
 * handles.
 */
static bool may_map_writers(const struct bh_mount *mount)
{
    return !bh_client_is_write_once(mount->client) || bh_client_is_read_only(mount->client);
}

/* BH_TALLY_KINDS if no program waits for it, or if it waits for another program's lock. */
static enum bh_tally_kind kind_of(const struct bh_mount *mount, uint32_t opcode)
{
    switch (opcode) {
    case FUSE_READ: /* the module reads only its tickets this way */
        return mount->kernel ? BH_TALLY_METADATA : BH_TALLY_READ;
    case FUSE_WRITE:
    case FUSE_COPY_FILE_RANGE:
        return BH_TALLY_WRITE;
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
        return BH_TALLY_FSYNC;
    case FUSE_INIT:
    case FUSE_DESTROY:
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
    case FUSE_NOTIFY_REPLY:
    case FUSE_RELEASE:
    case FUSE_RELEASEDIR:
    case FUSE_SETLKW:
        return BH_TALLY_KINDS;
    default:
        return BH_TALLY_METADATA;
    }
}

/* The thread that takes a request also answers it. */
static void count_request(const struct bh_mount *mount, uint32_t opcode)
{
    enum bh_tally_kind kind = kind_of(mount, opcode);
    request_opcode = opcode;
    if (kind != BH_TALLY_KINDS)
        counted_call = bh_tally_begin(mount->tally, kind);
}

static void count_reply(const struct bh_mount *mount, const struct iovec *parts, int count)
{
    const struct fuse_out_header *header = parts[0].iov_base;
    enum bh_tally_kind kind = kind_of(mount, request_opcode);
    int64_t result = header->error;
    if (result == 0 && kind == BH_TALLY_READ)
        result = (int64_t)(header->len - sizeof *header);
    else if (result == 0 && kind == BH_TALLY_WRITE && count == 2)
        result = ((const struct fuse_write_out *)parts[1].iov_base)->size;
    bh_tally_end(&counted_call, result);
    counted_call = (struct bh_tally_call){0};
}

static void take_init(struct bh_mount *mount, const void *request, size_t length)
{
    const struct fuse_in_header *header = request;
    const struct fuse_init_in *init = (const void *)(header + 1);
    struct bh_ledger_mount *kept = &mount->ledger->file->header.mount;
    mount->init_unique = header->unique;
    if (!mount->inherited) {
        kept->init_bytes = (uint32_t)MIN(length, sizeof kept->init);
        memcpy(kept->init, request, kept->init_bytes);
        kept->maps_direct_files = length >= sizeof *header + sizeof *init &&
                                  (init->flags & FUSE_INIT_EXT) &&
                                  (init->flags2 & ALLOW_MMAP_FLAG2) && may_map_writers(mount);
    }
    mount->maps_direct_files = kept->maps_direct_files;
}

/* Only direct I/O carries a lock owner. */
void bh_device_take(struct bh_mount *mount, const void *request, size_t length)
{
    const struct fuse_in_header *header = request;
    const void *body = header + 1;
    size_t body_bytes = length - sizeof *header;
    request_unique = header->unique;
    if (mount->tally)
        count_request(mount, header->opcode);

    if (header->opcode == FUSE_READ && body_bytes >= sizeof(struct fuse_read_in)) {
        io_is_paged = !(((const struct fuse_read_in *)body)->read_flags & FUSE_READ_LOCKOWNER);
    } else if (header->opcode == FUSE_WRITE && body_bytes >= sizeof(struct fuse_write_in)) {
        uint32_t flags = ((const struct fuse_write_in *)body)->write_flags;
        io_is_paged = !(flags & FUSE_WRITE_LOCKOWNER);
        write_is_unprivileged = flags & FUSE_WRITE_KILL_SUIDGID;
    } else if (header->opcode == FUSE_INIT) {
        take_init(mount, request, length);
    }
}

static ssize_t read_request(int fd, void *buffer, size_t size, void *mount)
{
    ssize_t length = read(fd, buffer, size);
    if (length >= (ssize_t)sizeof(struct fuse_in_header))
        bh_device_take(mount, buffer, (size_t)length);
    return length;
}

static void finish_init(const struct bh_mount *mount, struct fuse_init_out *answer)
{
    struct bh_ledger_mount *kept = &mount->ledger->file->header.mount;
    _Static_assert(sizeof *answer <= sizeof kept->agreed, "it is kept whole");
    if (mount->maps_direct_files)
        answer->flags2 |= ALLOW_MMAP_FLAG2;
    memcpy(kept->agreed, answer, sizeof *answer);
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *context)
{
    const struct bh_mount *mount = context;
    const struct fuse_out_header *header = parts[0].iov_base;
    if (mount->inherited && header->unique && header->unique == mount->init_unique)
        return header->len; /* the kernel has had the first daemon's answer */
    if (count == 2 && parts[1].iov_len == sizeof(struct fuse_init_out) && header->unique &&
        header->unique == mount->init_unique)
        finish_init(mount, parts[1].iov_base);
    /* Before it starts on a request, libfuse may answer an interrupt that came too late. */
    if (header->unique && header->unique == request_unique) {
        if (mount->tally)
            count_reply(mount, parts, count);
        bh_loop_replying(header->len);
    }
    return writev(fd, parts, count);
}

const struct fuse_custom_io bh_device_io = {.read = read_request, .writev = write_reply};
