/* A store in a volume, through libbulkhead's public calls alone. */
#include "client/lib/bulkhead.h"
#include "tools/cli/bench/store.h"

#include <fcntl.h>
#include <glib.h>
#include <stdio.h>

struct library_store {
    struct bh_bench_store base;
    struct bh_bench_store_volume wanted;
    struct bulkhead_volume *volume; /* NULL if connecting again has failed */
};

struct library_queue {
    struct bulkhead_queue *queue;
    unsigned depth;
    struct bulkhead_request *requests;
    struct bulkhead_completion *completions;
};

static struct bulkhead_volume *volume_of(const struct bh_bench_store *store)
{
    return ((const struct library_store *)store)->volume;
}

static void print_trouble(G_GNUC_UNUSED void *context, const char *level, const char *line)
{
    if (!g_str_equal(level, "info"))
        fprintf(stderr, "%s: %s\n", level, line);
}

static int connect_to(const struct bh_bench_store_volume *wanted, struct bulkhead_volume **volume,
                      struct bh_error *error)
{
    struct bulkhead_options options = {
        .size = sizeof options, .config = wanted->config, .key_file = wanted->key_file};
    int rc = bulkhead_connect(wanted->name, &options, volume);
    bulkhead_set_log(print_trouble, NULL);
    if (rc == 0)
        return 0;
    *volume = NULL;
    return bh_fail(error, rc, "%s", bulkhead_last_error());
}

static int open_file(struct bh_bench_store *store, const char *name,
                     struct bh_bench_store_file *file)
{
    bh_assert(file->access != BH_ACCESS_MAP);
    if (file->access == BH_ACCESS_DIRECT)
        file->access = BH_ACCESS_READ;
    g_autofree char *path = g_strconcat(store->directory, "/", name, NULL);
    int flags = file->access == BH_ACCESS_CREATE ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY;
    struct bulkhead_file *handle = NULL;
    int rc = bulkhead_open(volume_of(store), path, flags | O_NOFOLLOW, 0600, &handle);
    file->handle = handle;
    return rc;
}

static int close_file(struct bh_bench_store_file *file)
{
    return bulkhead_close(file->handle);
}

static int64_t transfer_now(const struct bh_bench_transfer *transfer)
{
    struct bulkhead_file *file = transfer->file->handle;
    if (transfer->file->access == BH_ACCESS_CREATE)
        return bulkhead_pwrite(file, transfer->buffer, transfer->length, transfer->offset);
    return bulkhead_pread(file, transfer->buffer, transfer->length, transfer->offset);
}

static int sync_file(struct bh_bench_store_file *file)
{
    return bulkhead_fsync(file->handle);
}

static int sync_names(struct bh_bench_store *store)
{
    return bulkhead_sync(volume_of(store));
}

static int unlink_file(struct bh_bench_store *store, const char *name)
{
    g_autofree char *path = g_strconcat(store->directory, "/", name, NULL);
    return volume_of(store) ? bulkhead_unlink(volume_of(store), path) : -ENOTCONN;
}

/* A new client has nothing cached, and storage servers cache no data. */
static int chill(struct bh_bench_store *base, struct bh_error *error)
{
    struct library_store *store = (struct library_store *)base;
    int lost = bulkhead_disconnect(store->volume);
    if (lost < 0)
        bh_error_set(error, "%s", bulkhead_last_error());
    int rc = connect_to(&store->wanted, &store->volume, error);
    return rc < 0 ? rc : lost;
}

static int chill_file(G_GNUC_UNUSED struct bh_bench_store *store, G_GNUC_UNUSED const char *name,
                      G_GNUC_UNUSED uint64_t size_bytes)
{
    return BH_WARMTH_COLD;
}

static int queue_open(struct bh_bench_store *store, unsigned depth, void **queue,
                      struct bh_error *error)
{
    struct bulkhead_queue *opened;
    int rc = bulkhead_queue_open(volume_of(store), depth, &opened);
    if (rc < 0)
        return bh_fail(error, rc, "%s", bulkhead_last_error());
    struct library_queue made = {opened, depth, g_new(struct bulkhead_request, depth),
                                 g_new(struct bulkhead_completion, depth)};
    *queue = g_memdup2(&made, sizeof made);
    return 0;
}

static int queue_turn(void *opaque, struct bh_bench_transfer **batch, unsigned count)
{
    struct library_queue *queue = opaque;
    for (unsigned i = 0; i < count; i++) {
        const struct bh_bench_transfer *transfer = batch[i];
        queue->requests[i] = (struct bulkhead_request){
            .op = transfer->file->access == BH_ACCESS_CREATE ? BULKHEAD_OP_WRITE : BULKHEAD_OP_READ,
            .file = transfer->file->handle,
            .buffer = transfer->buffer,
            .length = transfer->length,
            .offset = transfer->offset,
            .tag = (uintptr_t)transfer,
        };
    }
    int taken = count ? bulkhead_submit(queue->queue, queue->requests, count) : 0;
    if (taken < 0)
        return taken;
    bh_assert((unsigned)taken == count);
    int ended = bulkhead_wait(queue->queue, queue->completions, 1, queue->depth, -1);
    for (int i = 0; i < ended; i++) {
        batch[i] = (struct bh_bench_transfer *)(uintptr_t)queue->completions[i].tag;
        batch[i]->result = queue->completions[i].result;
    }
    return ended;
}

static void queue_close(void *opaque)
{
    struct library_queue *queue = opaque;
    bulkhead_queue_close(queue->queue);
    g_free(queue->requests);
    g_free(queue->completions);
    g_free(queue);
}

static int destroy(struct bh_bench_store *store)
{
    int rc = -ENOTCONN;
    if (volume_of(store)) {
        rc = bulkhead_rmdir(volume_of(store), store->directory);
        int lost = bulkhead_disconnect(volume_of(store));
        rc = rc < 0 ? rc : lost;
    }
    g_free(store->directory);
    g_free(store);
    return rc;
}

static const struct bh_bench_store_ops library_ops = {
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

int bh_bench_store_on_library(const struct bh_bench_store_volume *volume, const char *parent,
                              const char *name, struct bh_bench_store **store,
                              struct bh_error *error)
{
    struct bulkhead_volume *connected;
    int rc = connect_to(volume, &connected, error);
    if (rc < 0)
        return rc;
    g_autofree char *directory = g_build_filename(parent, name, NULL);
    rc = bulkhead_mkdir(connected, directory, 0700);
    if (rc < 0) {
        bulkhead_disconnect(connected);
        return bh_bench_store_fail(error, rc, "make a directory in the volume's", parent, NULL);
    }
    struct library_store *made = g_new(struct library_store, 1);
    *made = (struct library_store){
        {&library_ops, g_steal_pointer(&directory), UINT64_MAX}, *volume, connected};
    *store = &made->base;
    return 0;
}
