/* A store on any mounted file system. */
#include "tools/cli/bench/mapping.h"
#include "tools/cli/bench/store.h"

#include <fcntl.h>
#include <glib.h>
#include <liburing.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

struct path_store {
    struct bh_bench_store base;
    int fd;
    bool only_page_cache; /* the file system is known to keep data nowhere else */
};

static int fd_of(const struct bh_bench_store *store)
{
    return ((const struct path_store *)store)->fd;
}

static int64_t or_errno(int64_t result)
{
    return result < 0 ? -errno : result;
}

static int open_file(struct bh_bench_store *store, const char *name,
                     struct bh_bench_store_file *file)
{
    int flags = O_CLOEXEC | O_NOFOLLOW |
                (file->access == BH_ACCESS_CREATE ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY);
    if (file->access == BH_ACCESS_DIRECT) {
        file->fd = openat(fd_of(store), name, flags | O_DIRECT);
        if (file->fd < 0 && errno == EINVAL)
            file->access = BH_ACCESS_READ;
    }
    if (file->access != BH_ACCESS_DIRECT)
        file->fd = openat(fd_of(store), name, flags, 0600);
    if (file->fd < 0)
        return -errno;
    if (file->access != BH_ACCESS_MAP)
        return 0;
    int rc = bh_mapping_open(file->fd, file->size_bytes, &file->handle);
    if (rc < 0)
        close(file->fd);
    return rc;
}

static int close_file(struct bh_bench_store_file *file)
{
    if (file->access == BH_ACCESS_MAP)
        munmap(file->handle, file->size_bytes);
    return or_errno(close(file->fd));
}

static int64_t transfer_now(const struct bh_bench_transfer *transfer)
{
    const struct bh_bench_store_file *file = transfer->file;
    if (file->access == BH_ACCESS_CREATE)
        return or_errno(pwrite(file->fd, transfer->buffer, transfer->length, transfer->offset));
    if (file->access != BH_ACCESS_MAP)
        return or_errno(pread(file->fd, transfer->buffer, transfer->length, transfer->offset));
    int rc = bh_mapping_copy(transfer->buffer, (char *)file->handle + transfer->offset,
                             transfer->length);
    return rc < 0 ? rc : (int64_t)transfer->length;
}

static int sync_file(struct bh_bench_store_file *file)
{
    return or_errno(fsync(file->fd));
}

static int sync_names(struct bh_bench_store *store)
{
    /* EINVAL: this file system has no such thing as syncing a directory. */
    return fsync(fd_of(store)) < 0 && errno != EINVAL ? -errno : 0;
}

static int unlink_file(struct bh_bench_store *store, const char *name)
{
    return or_errno(unlinkat(fd_of(store), name, 0));
}

static int chill(struct bh_bench_store *store, G_GNUC_UNUSED struct bh_error *error)
{
    /* This only makes each file's own sync quick, and that one reports what went wrong. */
    syncfs(fd_of(store));
    return 0;
}

static int chill_file(struct bh_bench_store *store, const char *name, uint64_t size_bytes)
{
    struct bh_bench_store_file file = {.access = BH_ACCESS_READ};
    int rc = open_file(store, name, &file);
    if (rc < 0)
        return rc;
    rc = sync_file(&file); /* dirty pages would stay */
    posix_fadvise(file.fd, 0, 0, POSIX_FADV_DONTNEED);
    int cached = bh_mapping_is_cached(file.fd, size_bytes);
    close_file(&file);
    if (rc < 0)
        return rc;
    if (cached > 0)
        return BH_WARMTH_WARM;
    return cached == 0 && ((struct path_store *)store)->only_page_cache ? BH_WARMTH_COLD
                                                                        : BH_WARMTH_UNKNOWN;
}

static int queue_open(G_GNUC_UNUSED struct bh_bench_store *store, unsigned depth, void **queue,
                      struct bh_error *error)
{
    g_autofree struct io_uring *ring = g_new(struct io_uring, 1);
    int rc = io_uring_queue_init(depth, ring, 0);
    if (rc < 0)
        return bh_fail(error, rc,
                       "--depth on a path needs io_uring, which fails here: %s; use --threads "
                       "or --library instead",
                       g_strerror(-rc));
    *queue = g_steal_pointer(&ring);
    return 0;
}

static int queue_turn(void *ring, struct bh_bench_transfer **batch, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct bh_bench_transfer *transfer = batch[i];
        struct io_uring_sqe *entry = io_uring_get_sqe(ring);
        bh_assert(entry);
        int op = transfer->file->access == BH_ACCESS_CREATE ? IORING_OP_WRITE : IORING_OP_READ;
        io_uring_prep_rw(op, entry, transfer->file->fd, transfer->buffer, transfer->length,
                         transfer->offset);
        io_uring_sqe_set_data(entry, transfer);
    }
    do {
        int rc = io_uring_submit_and_wait(ring, 1);
        if (rc < 0 && rc != -EINTR)
            return rc;
    } while (!io_uring_cq_ready(ring));

    int ended = 0;
    for (struct io_uring_cqe *entry; io_uring_peek_cqe(ring, &entry) == 0; ended++) {
        batch[ended] = io_uring_cqe_get_data(entry);
        batch[ended]->result = entry->res;
        io_uring_cqe_seen(ring, entry);
    }
    return ended;
}

static void queue_close(void *ring)
{
    io_uring_queue_exit(ring);
    g_free(ring);
}

static int destroy(struct bh_bench_store *store)
{
    close(fd_of(store));
    int rc = or_errno(rmdir(store->directory));
    g_free(store->directory);
    g_free(store);
    return rc;
}

static const struct bh_bench_store_ops path_ops = {
    .open = open_file,
    .close = close_file,
    .transfer = transfer_now,
    .sync_file = sync_file,
    .sync_names = sync_names,
    .unlink = unlink_file,
    .chill = chill,
    .chill_file = chill_file,
    .queue_open = queue_open,
    .queue_turn = queue_turn,
    .queue_close = queue_close,
    .destroy = destroy,
};

int bh_bench_store_on_path(const char *parent, const char *name, struct bh_bench_store **store,
                           struct bh_error *error)
{
    g_autofree char *directory = g_build_filename(parent, name, NULL);
    if (mkdir(directory, 0700) < 0)
        return bh_bench_store_fail(error, -errno, "make a directory in", parent, NULL);
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) {
        int rc = bh_bench_store_fail(error, -errno, "open", directory, NULL);
        rmdir(directory);
        return rc;
    }
    struct path_store *made = g_new(struct path_store, 1);
    *made =
        (struct path_store){.base = {&path_ops, g_steal_pointer(&directory), UINT64_MAX}, .fd = fd};
    struct statfs status;
    if (fstatfs(fd, &status) == 0 && status.f_blocks > 0) {
        made->base.free_bytes = status.f_bavail * status.f_frsize;
        made->only_page_cache = status.f_type == EXT4_SUPER_MAGIC ||
                                status.f_type == XFS_SUPER_MAGIC ||
                                status.f_type == BTRFS_SUPER_MAGIC;
    }
    *store = &made->base;
    return 0;
}
