/* The kernel's requests on open files. */
#include "client/core/mount_xattrs.h"
#include "client/fuse/device.h"
#include "client/fuse/loop.h"
#include "client/fuse/request.h"

#include <glib.h>
#include <unistd.h>

/* The kernel's mark on the open of a program that it is about to run. */
#define OPEN_FOR_EXEC 040
/* A reply counts its bytes in 32 bits. */
#define COPY_MAX_BYTES (UINT32_MAX / BH_IO_MAX_BYTES * BH_IO_MAX_BYTES)

/*
 * Data bypasses the page cache where the kernel can still map the file. Elsewhere only handles that
 * cannot be mapped for writing do, and appends, which the cache would tear at page edges. In a
 * write-once volume all that can write do, so that the kernel refuses to map them shared. Under
 * bulkhead.ko all do: the pages are the module's.
 */
void bh_file_set_up(const struct bh_mount *mount, struct fuse_file_info *file,
                    struct bh_handle *handle)
{
    file->fh = bh_handle_id(handle);
    bool writes_once =
        (file->flags & O_ACCMODE) == O_RDWR && bh_client_is_write_once(mount->client);
    /* Mapping a direct handle would empty the cache that `bulkhead warm` has filled. */
    bool wants_pages = (file->flags & OPEN_FOR_EXEC) || bh_handle_is_warm(handle);
    file->direct_io = mount->kernel || writes_once || (mount->maps_direct_files && !wants_pages) ||
                      (file->flags & O_ACCMODE) == O_WRONLY ||
                      (file->flags & (O_DIRECT | O_APPEND));
}

static int check_open(struct bh_request *request, int flags)
{
    unsigned reads = flags & OPEN_FOR_EXEC ? X_OK : (flags & O_ACCMODE) != O_WRONLY ? R_OK : 0;
    return (flags & O_ACCMODE) == O_RDONLY
               ? bh_squash_check(request->client, &request->caller, request->ino, reads)
               : bh_squash_check_write(request->client, &request->caller, request->ino,
                                       reads | W_OK);
}

static void on_open(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    struct bh_handle *handle = NULL;
    bool keep_pages = false;
    int rc = check_open(&request, file->flags);
    if (rc == 0)
        rc = bh_client_open(request.client, &request.caller, request.ino, file->flags, &handle,
                            &keep_pages);
    if (rc < 0) {
        fuse_reply_err(fuse, -rc);
        return;
    }
    bh_file_set_up(request.mount, file, handle);
    file->keep_cache = keep_pages;
    if (fuse_reply_open(fuse, file) < 0)
        bh_client_close(request.client, handle);
}

static void on_flush(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    fuse_reply_err(fuse, -bh_client_flush(request.client, &request.caller, bh_opened(fuse, file),
                                          file->lock_owner));
}

static void on_release(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    if (!bh_loop_is_repeating() || bh_client_is_open(request.client, file->fh))
        bh_client_close(request.client, bh_opened(fuse, file));
    fuse_reply_err(fuse, 0);
}

static void deliver(void *fuse, const void *data, size_t length)
{
    fuse_reply_buf(fuse, data, length);
}

static void on_read(fuse_req_t fuse, fuse_ino_t node, size_t length, off_t offset,
                    struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    int rc =
        bh_client_read(request.client, &request.caller, bh_opened(fuse, file), (uint64_t)offset,
                       length, bh_device_io_is_paged() ? BH_IO_PAGED : 0, deliver, fuse);
    if (rc < 0)
        fuse_reply_err(fuse, -rc);
}

static void on_write(fuse_req_t fuse, fuse_ino_t node, const char *data, size_t length,
                     off_t offset, struct fuse_file_info *file)
{
    /* After a write through its cache, the kernel syncs by itself, and has chosen the offset. */
    unsigned flags = BH_IO_PAGED | (file->writepage ? BH_IO_WRITE_BACK : 0);
    if (!bh_device_io_is_paged())
        flags = (file->flags & O_APPEND ? BH_IO_APPEND : 0) |
                (file->flags & O_DSYNC ? BH_IO_SYNC : 0) |
                (bh_device_write_is_unprivileged() ? BH_IO_UNPRIVILEGED : 0);
    struct bh_request request = bh_request_of(fuse, node);
    ssize_t done = bh_client_write(request.client, &request.caller, bh_opened(fuse, file),
                                   (uint64_t)offset, data, length, flags);
    if (done < 0)
        fuse_reply_err(fuse, (int)-done);
    else
        fuse_reply_write(fuse, (size_t)done);
}

static void on_copy_file_range(fuse_req_t fuse, G_GNUC_UNUSED fuse_ino_t source_node,
                               off_t source_offset, struct fuse_file_info *source, fuse_ino_t node,
                               off_t offset, struct fuse_file_info *file, size_t length,
                               G_GNUC_UNUSED int flags)
{
    struct bh_request request = bh_request_of(fuse, node);
    struct bh_place from = {.handle = bh_opened(fuse, source), .offset = (uint64_t)source_offset};
    struct bh_place to = {.handle = bh_opened(fuse, file), .offset = (uint64_t)offset};
    int64_t done =
        bh_client_copy(request.client, &request.caller, from, to, MIN(length, COPY_MAX_BYTES),
                       request.caller.uid ? BH_IO_UNPRIVILEGED : 0);
    if (done < 0)
        fuse_reply_err(fuse, (int)-done);
    else
        fuse_reply_write(fuse, (size_t)done);
}

static void on_fsync(fuse_req_t fuse, fuse_ino_t node, G_GNUC_UNUSED int data_only,
                     struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    fuse_reply_err(fuse,
                   -bh_client_sync_file(request.client, &request.caller, bh_opened(fuse, file)));
}

static void on_fallocate(fuse_req_t fuse, fuse_ino_t node, int mode, off_t offset, off_t length,
                         struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    fuse_reply_err(fuse, -bh_client_allocate(request.client, &request.caller, bh_opened(fuse, file),
                                             mode, (uint64_t)offset, (uint64_t)length));
}

static void on_lseek(fuse_req_t fuse, fuse_ino_t node, off_t offset, int whence,
                     struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    int64_t found = bh_client_seek(request.client, &request.caller, bh_opened(fuse, file),
                                   (uint64_t)offset, whence == SEEK_DATA);
    if (found < 0)
        fuse_reply_err(fuse, (int)-found);
    else
        fuse_reply_lseek(fuse, found);
}

void bh_add_file_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = on_open;
    operations->flush = on_flush;
    operations->release = on_release;
    operations->read = on_read;
    operations->write = on_write;
    operations->copy_file_range = on_copy_file_range;
    operations->fsync = on_fsync;
    operations->fallocate = on_fallocate;
    operations->lseek = on_lseek;
}
