/*
 * A file's bytes. Several lanes read blocks of a large file at once, but write them in order. The
 * kernel lets one write into a file at a time anyway, and this way the copy gets whole chunks of
 * its own, is a true start of its source at any moment, and suits a write-once volume.
 */
#include "common/workers.h"
#include "tools/cli/import/import.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>

#define MAX_LANES 16
#define ALIGNMENT_BYTES 4096 /* for O_DIRECT */

struct transfer {
    struct bh_import_item *item;
    int source_fd;
    int fd;
    uint64_t size;
    bool compares;
    bool fills_holes;

    GMutex lock; /* of the rest */
    GCond turn;
    uint64_t offset;   /* of the next block to hand out */
    uint64_t data_end; /* there is no hole before it */
    uint64_t next_number;
    uint64_t writing_number;
    uint64_t written_end;
    int result; /* the first that is not 0 */
};

struct block {
    uint64_t number;
    uint64_t offset;
    size_t length;
    uint64_t covered_bytes; /* with the hole before it */
};

static uint8_t *take_buffer(struct bh_import *import)
{
    return g_async_queue_try_pop(import->buffers)
               ?: g_aligned_alloc(1, BH_IMPORT_BLOCK_BYTES, ALIGNMENT_BYTES);
}

/* A file system that cannot tell has no holes. */
static uint64_t next_data(int fd, uint64_t offset, uint64_t size)
{
    off_t found = lseek(fd, (off_t)offset, SEEK_DATA);
    return found >= 0 ? CLAMP((uint64_t)found, offset, size) : errno == ENXIO ? size : offset;
}

static void skip_hole(struct transfer *transfer)
{
    uint64_t data = next_data(transfer->source_fd, transfer->offset, transfer->size);
    if (transfer->compares) {
        uint64_t other = next_data(transfer->fd, transfer->offset, transfer->size);
        data = MIN(data, other);
        transfer->offset = data == transfer->size ? data : data - data % ALIGNMENT_BYTES;
        transfer->data_end = MIN(transfer->offset + BH_IMPORT_BLOCK_BYTES, transfer->size);
        return;
    }
    off_t hole = lseek(transfer->source_fd, (off_t)data, SEEK_HOLE);
    transfer->offset = data;
    transfer->data_end = hole > (off_t)data ? MIN((uint64_t)hole, transfer->size) : transfer->size;
}

static bool claim(struct transfer *transfer, struct block *block)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&transfer->lock);
    uint64_t start = transfer->offset;
    if (transfer->result || start == transfer->size)
        return false;
    if (bh_import_stopping(transfer->item->directory->pass)) {
        transfer->result = -EINTR;
        return false;
    }
    if (start >= transfer->data_end)
        skip_hole(transfer);
    *block = (struct block){
        .number = transfer->next_number++,
        .offset = transfer->offset,
        .length = MIN(transfer->data_end - transfer->offset, BH_IMPORT_BLOCK_BYTES),
    };
    transfer->offset += block->length;
    block->covered_bytes = transfer->offset - start;
    return true;
}

/* -ENODATA if the file ends too soon. */
static int read_block(int fd, uint8_t *buffer, const struct block *block)
{
    size_t wanted = (block->length + ALIGNMENT_BYTES - 1) / ALIGNMENT_BYTES * ALIGNMENT_BYTES;
    for (size_t done = 0; done < block->length;) {
        ssize_t step = pread(fd, buffer + done, wanted - done, (off_t)(block->offset + done));
        if (step <= 0)
            return step < 0 ? -errno : -ENODATA;
        done += (size_t)step;
    }
    return 0;
}

static int write_block(int fd, const uint8_t *buffer, const struct block *block)
{
    for (size_t done = 0; done < block->length;) {
        ssize_t step =
            pwrite(fd, buffer + done, block->length - done, (off_t)(block->offset + done));
        if (step <= 0)
            return step < 0 ? -errno : -EIO;
        done += (size_t)step;
    }
    return 0;
}

static int fail_reading(const struct bh_import_item *item, int code)
{
    return code == -ENODATA ? bh_import_fail(item->directory, item->name, -ECANCELED,
                                             "it shrank while it was read: run this again")
                            : bh_import_fail(item->directory, item->name, code, "cannot read it");
}

static void show(struct transfer *transfer, const struct block *block)
{
    struct bh_import_item *item = transfer->item;
    struct bh_meter *meter = &item->directory->pass->import->meter;
    meter->moved_bytes += block->length;
    item->directory->pass->import->written_bytes += transfer->compares ? 0 : block->length;
    if (item->shown_bytes + block->covered_bytes > transfer->size)
        return; /* it has been through once */
    item->shown_bytes += block->covered_bytes;
    meter->bytes += block->covered_bytes;
}

static void copy_block(struct transfer *transfer, const struct block *block, uint8_t *buffer)
{
    const struct bh_import_item *item = transfer->item;
    int rc = read_block(transfer->source_fd, buffer, block);
    g_mutex_lock(&transfer->lock);
    while (transfer->writing_number != block->number)
        g_cond_wait(&transfer->turn, &transfer->lock);
    int earlier = transfer->result;
    g_mutex_unlock(&transfer->lock);

    if (!earlier && rc < 0)
        rc = fail_reading(item, rc);
    else if (!earlier && (rc = write_block(transfer->fd, buffer, block)) < 0)
        bh_import_fail_writing(item->directory, item->name, rc, "cannot write its copy");

    g_mutex_lock(&transfer->lock);
    transfer->result = transfer->result ?: rc;
    if (!transfer->result)
        show(transfer, block);
    if (block->length)
        transfer->written_end = block->offset + block->length;
    transfer->writing_number++;
    g_cond_broadcast(&transfer->turn);
    g_mutex_unlock(&transfer->lock);
}

static void compare_block(struct transfer *transfer, const struct block *block, uint8_t *buffer)
{
    const struct bh_import_item *item = transfer->item;
    struct bh_import *import = item->directory->pass->import;
    uint8_t *other = take_buffer(import);
    int source_rc = read_block(transfer->source_fd, buffer, block);
    int rc = source_rc ?: read_block(transfer->fd, other, block);
    bool differs = rc == 0 && memcmp(buffer, other, block->length) != 0;
    g_async_queue_push_front(import->buffers, other);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&transfer->lock);
    if (transfer->result)
        return;
    if (source_rc < 0)
        transfer->result = fail_reading(item, rc);
    else if (differs || rc == -ENODATA)
        transfer->result = 1;
    else if (rc < 0)
        transfer->result = bh_import_fail(item->directory, item->name, rc, "cannot read its copy");
    else
        show(transfer, block);
}

static void run_block(struct transfer *transfer, const struct block *block)
{
    struct bh_import *import = transfer->item->directory->pass->import;
    uint8_t *buffer = take_buffer(import);
    (transfer->compares ? compare_block : copy_block)(transfer, block, buffer);
    g_async_queue_push_front(import->buffers, buffer);
}

static void *run_lane(void *context)
{
    for (struct block block; claim(context, &block);)
        run_block(context, &block);
    return NULL;
}

static bool add_lane(struct transfer *transfer, pthread_t *thread)
{
    struct bh_import *import = transfer->item->directory->pass->import;
    if (atomic_fetch_sub(&import->spare_lanes, 1) > 0 &&
        bh_thread_start(thread, "lane", run_lane, transfer) == 0)
        return true;
    import->spare_lanes++;
    return false;
}

static int run(struct transfer *transfer)
{
    const struct stat *source = &transfer->item->source;
    struct bh_import *import = transfer->item->directory->pass->import;
    transfer->size = (uint64_t)source->st_size;
    /* The count of blocks may include an index, which could hide a small hole. */
    bool dense = transfer->size <= 64 * BH_KIB && source->st_blocks * 512 >= source->st_size;
    transfer->data_end = dense || transfer->fills_holes ? transfer->size : 0;
    g_mutex_init(&transfer->lock);
    g_cond_init(&transfer->turn);

    pthread_t lanes[MAX_LANES];
    size_t count = 0;
    /* Lanes become spare as other files end. */
    for (struct block block; claim(transfer, &block);) {
        while (transfer->size >= BH_IMPORT_LARGE_BYTES && count < MAX_LANES &&
               (count + 1) * BH_IMPORT_BLOCK_BYTES < transfer->size - block.offset &&
               add_lane(transfer, &lanes[count]))
            count++;
        run_block(transfer, &block);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(lanes[i], NULL);
    import->spare_lanes += (int32_t)count;
    g_cond_clear(&transfer->turn);
    g_mutex_clear(&transfer->lock);
    return transfer->result;
}

int bh_import_transfer(struct bh_import_item *item, int source_fd, int fd, uint64_t offset)
{
    struct transfer transfer = {
        .item = item,
        .source_fd = source_fd,
        .fd = fd,
        /* In a write-once volume, only who began a file may leave a hole in it. */
        .fills_holes = item->in_parts && offset,
        .offset = offset,
        .written_end = offset,
    };
    int rc = run(&transfer);
    if (rc == 0 && transfer.written_end < transfer.size && ftruncate(fd, (off_t)transfer.size) < 0)
        return bh_import_fail_writing(item->directory, item->name, -errno, "cannot write its copy");
    return rc;
}

int bh_import_compare(struct bh_import_item *item, int source_fd, int fd)
{
    struct transfer transfer = {.item = item, .source_fd = source_fd, .fd = fd, .compares = true};
    return run(&transfer);
}
