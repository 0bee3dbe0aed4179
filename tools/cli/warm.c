/* `bulkhead warm`: which files, in what order, and the report. */
#include "tools/cli/warm.h"

#include "common/clock.h"
#include "common/mount_xattrs.h"
#include "common/size.h"
#include "common/text.h"
#include "common/workers.h"
#include "tools/cli/report.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>

#define PIECE_BYTES (256 * BH_MIB)
#define MAX_QUEUED 256
#define MAX_MOUNTS 256
/* The client cannot trim what the kernel was told within the last second. */
#define SETTLE_MS 3000
#define SETTLE_STEP_US 100000

struct run {
    struct bh_warm warm;
    bool metadata_only;
    uint32_t threads;
    struct bh_workers *workers;
    sem_t queue_room;
    /* The rest is the main thread's. */
    GPtrArray *mounts;
    GHashTable *files;
    uint64_t room_bytes;
    uint64_t size_bytes;
    uint64_t unfit_bytes;
    bool stopped_early;
};

struct piece {
    struct bh_warm_file *file;
    uint64_t offset;
    uint64_t length;
};

static guint hash_file(const void *file)
{
    return (guint)((const struct bh_warm_file *)file)->ino;
}

static gboolean same_file(const void *left, const void *right)
{
    const struct bh_warm_file *a = left;
    const struct bh_warm_file *b = right;
    return a->mount == b->mount && a->ino == b->ino;
}

static void free_mount(void *pointer)
{
    struct bh_warm_mount *mount = pointer;
    close(mount->fd);
    g_free(mount);
}

static void fail(struct run *run, const char *path, int code)
{
    g_autofree char *text = code == -EOPNOTSUPP
                                ? g_strdup("it is not on a Bulkhead mount")
                                : g_strdup_printf("cannot read it: %s", g_strerror(-code));
    bh_meter_fail(&run->warm.meter, path, text);
}

/* Of a file or directory. NULL after a failure, which it names. */
static struct bh_warm_mount *mount_of(struct run *run, const char *path, dev_t device)
{
    for (size_t i = 0; i < run->mounts->len; i++)
        if (((struct bh_warm_mount *)run->mounts->pdata[i])->device == device)
            return run->mounts->pdata[i];
    struct bh_warm_mount *mount = g_new0(struct bh_warm_mount, 1);
    mount->device = device;
    mount->fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    int rc = mount->fd < 0 ? -errno : run->mounts->len == MAX_MOUNTS ? -EMFILE : 0;
    rc = rc ?: bh_ask_mount(mount->fd, BH_XATTR_SESSION, mount->session, 2);
    rc = rc ?: bh_ask_mount(mount->fd, BH_XATTR_CACHE, &mount->first_tick, 1);
    if (rc == 0) {
        g_ptr_array_add(run->mounts, mount);
        return mount;
    }
    fail(run, path, rc);
    bh_close_at_exit(&mount->fd);
    g_free(mount);
    return NULL;
}

/* Going on would only push out what came first. */
static bool takes_more(struct run *run, const struct bh_warm_mount *mount)
{
    bool full = mount && mount->full;
    run->stopped_early |= full;
    return mount && !full;
}

static void run_piece(void *job, void *context)
{
    g_autofree struct piece *piece = job;
    struct run *run = context;
    bh_warm_fetch(&run->warm, piece->file, piece->offset, piece->length);
    sem_post(&run->queue_room);
}

static void push_piece(struct run *run, struct piece piece)
{
    while (sem_wait(&run->queue_room) < 0)
        continue;
    bh_workers_push(run->workers, g_memdup2(&piece, sizeof piece));
}

static void add_file(struct run *run, const char *path, const struct stat *status)
{
    struct bh_warm_mount *mount = mount_of(run, path, status->st_dev);
    if (!takes_more(run, mount) ||
        g_hash_table_contains(run->files,
                              &(struct bh_warm_file){.mount = mount, .ino = status->st_ino}))
        return;
    size_t path_bytes = strlen(path) + 1;
    struct bh_warm_file *file = g_malloc0(sizeof *file + path_bytes);
    memcpy(file->path, path, path_bytes);
    file->mount = mount;
    file->ino = status->st_ino;
    file->size = (uint64_t)status->st_size;
    g_hash_table_add(run->files, file);
    run->size_bytes += file->size;
    run->warm.meter.total_files++;

    uint64_t page_bytes = (uint64_t)getpagesize();
    uint64_t cost = (file->size + page_bytes - 1) / page_bytes * page_bytes;
    file->wants_data = !run->metadata_only && cost && cost <= run->room_bytes;
    if (!file->wants_data) {
        run->unfit_bytes += run->metadata_only ? 0 : file->size;
        push_piece(run, (struct piece){.file = file});
        return;
    }
    run->room_bytes -= cost;
    run->warm.meter.total_bytes += file->size;
    for (uint64_t offset = 0; offset < file->size; offset += PIECE_BYTES)
        push_piece(run, (struct piece){.file = file,
                                       .offset = offset,
                                       .length = MIN(file->size - offset, PIECE_BYTES)});
}

/* Caches of models are often made of links to files. One to a directory could lead in a circle. */
static void add_entry(struct run *run, struct bh_tree_entry *entry)
{
    if (S_ISLNK(entry->status.st_mode) && fstatat(entry->fd, entry->name, &entry->status, 0) < 0) {
        if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
            fail(run, entry->path, -errno);
        return;
    }
    if (S_ISREG(entry->status.st_mode))
        add_file(run, entry->path, &entry->status);
}

static void add_tree(struct run *run, struct bh_warm_mount *mount, const char *path)
{
    BH_CLOSED int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        fail(run, path, -errno);
        return;
    }
    struct bh_tree *tree = bh_tree_new(fd, path);
    struct bh_tree_entry entry;
    enum bh_tree_event event;
    while ((event = bh_tree_next(tree, &entry)) != BH_TREE_END && takes_more(run, mount)) {
        if (event == BH_TREE_ERROR)
            fail(run, entry.path, entry.error);
        else if (event == BH_TREE_FILE)
            add_entry(run, &entry);
        else if (event == BH_TREE_ENTER &&
                 !takes_more(run, mount_of(run, entry.path, entry.status.st_dev)))
            bh_tree_skip(tree);
    }
    bh_tree_free(tree);
}

static bool all_are_full(const struct run *run)
{
    bool full = run->mounts->len > 0;
    for (size_t i = 0; i < run->mounts->len; i++)
        full &= ((const struct bh_warm_mount *)run->mounts->pdata[i])->full;
    return full;
}

static void add_path(struct run *run, const char *path)
{
    struct stat status;
    if (all_are_full(run)) { /* even a stat would push something out */
        run->stopped_early = true;
    } else if (stat(path, &status) < 0) {
        fail(run, path, -errno);
    } else if (S_ISREG(status.st_mode)) {
        add_file(run, path, &status);
    } else if (S_ISDIR(status.st_mode)) {
        struct bh_warm_mount *mount = mount_of(run, path, status.st_dev);
        if (takes_more(run, mount))
            add_tree(run, mount, path);
    }
}

static int add_list(struct run *run, FILE *list, int separator, struct bh_error *error)
{
    char path[PATH_MAX] = "";
    size_t length = 0;
    bool first = true;
    for (int byte = 0; byte != EOF && !(run->stopped_early && all_are_full(run));) {
        byte = getc(list);
        if (byte != EOF && byte != separator) {
            if (!byte)
                return bh_fail(error, -EINVAL, "the list of paths has a zero byte: add --null");
            if (length + 1 == sizeof path)
                return bh_fail(error, -EINVAL, "a path in the list is too long: %s",
                               separator ? "write one on each line" : "end each with a zero byte");
            path[length++] = (char)byte;
            continue;
        }
        if (separator && length && path[length - 1] == '\r')
            length--;
        path[length] = '\0';
        const char *start =
            path + (first && g_str_has_prefix(path, BH_UTF8_MARK) ? strlen(BH_UTF8_MARK) : 0);
        if (*start)
            add_path(run, start);
        length = 0;
        first = false;
    }
    return ferror(list) ? bh_fail(error, -EIO, "cannot read the list of paths: %m; name a file")
                        : 0;
}

static void settle(struct bh_warm_mount *mount)
{
    uint64_t cache[BH_WARM_NUMBERS] = {0};
    uint64_t until_ms = bh_now_ms() + SETTLE_MS;
    while (bh_ask_mount(mount->fd, BH_XATTR_CACHE, cache, BH_WARM_NUMBERS) == 0 &&
           cache[BH_WARM_OVER] && bh_now_ms() < until_ms)
        g_usleep(SETTLE_STEP_US);
    mount->trimmed_tick = cache[BH_WARM_TRIMMED];
    mount->full = mount->trimmed_tick > mount->first_tick;
    uint64_t session[2];
    mount->lost = bh_ask_mount(mount->fd, BH_XATTR_SESSION, session, 2) < 0 ||
                  memcmp(session, mount->session, sizeof session) != 0;
}

static void run_check(void *file, void *context)
{
    bh_warm_check(context, file);
}

static int check_all(struct run *run, struct bh_error *error)
{
    int rc = 0;
    for (size_t i = 0; i < run->mounts->len; i++) {
        struct bh_warm_mount *mount = run->mounts->pdata[i];
        settle(mount);
        if (mount->lost)
            rc = bh_fail(error, -EIO,
                         "the mount's client was replaced or evicted, and lost its caches: run "
                         "this again");
    }
    struct bh_workers *workers = bh_workers_new("check", run->threads, run_check, &run->warm);
    GHashTableIter files;
    g_hash_table_iter_init(&files, run->files);
    for (void *file; g_hash_table_iter_next(&files, &file, NULL);)
        bh_workers_push(workers, file);
    bh_workers_free(workers);
    return rc;
}

static void report_text(const struct run *run, uint64_t lost_bytes, bool full, double seconds)
{
    const struct bh_warm_counts *counts = &run->warm.counts;
    g_autofree char *cached = bh_meter_size(counts->cached_bytes + counts->unchecked_bytes);
    g_autofree char *size = bh_meter_size(run->size_bytes);
    g_autofree char *unchecked = bh_meter_size(counts->unchecked_bytes);
    g_autofree char *unfit = bh_meter_size(run->unfit_bytes);
    g_autofree char *lost = bh_meter_size(lost_bytes);
    printf("Cached the metadata of %" PRIu64 " of %u files", counts->files,
           g_hash_table_size(run->files));
    if (!run->metadata_only)
        printf(", and %s of their %s", cached, size);
    printf(", in %.1f s\n", seconds);
    if (counts->unchecked_bytes)
        printf(
            "%s of that was fetched, but only who owns or may write a file can see if it stayed\n",
            unchecked);
    if (run->unfit_bytes)
        printf("%s did not fit in this host's available memory, and was not fetched\n", unfit);
    if (lost_bytes)
        printf("%s is not cached: it failed, was changed, or was pushed out again\n", lost);
    if (full)
        printf("The metadata did not fit in the client's cache%s: raise memory_limit in its "
               "config, or warm fewer files\n",
               run->stopped_early ? ", and further files were not looked at" : "");
}

static void report(const struct bh_call *call, const struct run *run, json_t *failures, bool failed)
{
    const struct bh_warm_counts *counts = &run->warm.counts;
    uint64_t files = g_hash_table_size(run->files);
    uint64_t lost_bytes = run->metadata_only ? 0
                                             : run->size_bytes - run->unfit_bytes -
                                                   counts->cached_bytes - counts->unchecked_bytes;
    bool full = run->stopped_early;
    for (size_t i = 0; i < run->mounts->len; i++)
        full |= ((const struct bh_warm_mount *)run->mounts->pdata[i])->full;
    double seconds = (double)(bh_now_ms() - run->warm.meter.began_ms) / 1000;
    if (!call->option[BH_OPTION_JSON]) {
        report_text(run, lost_bytes, full, seconds);
        return;
    }
    const struct {
        const char *key;
        uint64_t value;
    } numbers[] = {
        {"files", files},
        {"cached_files", counts->files},
        {"failed_files", run->warm.meter.failed},
        {"size_bytes", run->size_bytes},
        {"cached_bytes", counts->cached_bytes},
        {"unchecked_bytes", counts->unchecked_bytes},
        {"unfit_bytes", run->unfit_bytes},
        {"lost_bytes", lost_bytes},
    };
    bool complete = !failed && !full && counts->files == files && !run->unfit_bytes && !lost_bytes;
    json_auto_t *object =
        json_pack("{sbsbsf}", "complete", complete, "metadata_fits", !full, "seconds", seconds);
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        json_object_set_new(object, numbers[i].key, json_integer((json_int_t)numbers[i].value));
    json_object_set(object, "failures", failures);
    bh_report_json(object);
}

static int warm_all(const struct bh_call *call, struct run *run, FILE *list, struct bh_error *error)
{
    bh_meter_start(&run->warm.meter);
    run->workers = bh_workers_new("warm", run->threads, run_piece, run);
    for (unsigned i = 0; i < call->arguments->len; i++)
        add_path(run, bh_call_argument(call, i));
    int rc = list ? add_list(run, list, call->option[BH_OPTION_NULL] ? '\0' : '\n', error) : 0;
    run->warm.meter.has_totals = true;
    bh_workers_free(run->workers);
    rc = rc ?: check_all(run, error);
    json_auto_t *failures = bh_meter_end(&run->warm.meter);
    if (rc < 0)
        return rc;
    if (run->warm.meter.failed)
        rc = bh_fail(error, -EIO, "%" PRIu64 " named above could not be warmed: check those paths",
                     run->warm.meter.failed);
    report(call, run, failures, rc < 0);
    return rc;
}

int bh_run_warm(const struct bh_call *call, struct bh_error *error)
{
    const char *from = call->option[BH_OPTION_FILES_FROM];
    if (!from && !call->arguments->len)
        return bh_fail(error, -EINVAL,
                       "there is nothing to warm: name a path, or add --files-from");
    if (!from && call->option[BH_OPTION_NULL])
        return bh_fail(error, -EINVAL, "--null is about a list: add --files-from");
    struct run run = {.metadata_only = call->option[BH_OPTION_METADATA_ONLY] != NULL,
                      .room_bytes = bh_warm_room_bytes()};
    int rc = bh_threads_option(call, &run.threads, error);
    if (rc < 0)
        return rc;
    FILE *list = !from ? NULL : g_str_equal(from, "-") ? stdin : fopen(from, "re");
    if (from && !list)
        return bh_fail(error, -ENOENT, "cannot read %s: %m; check the path", from);

    sem_init(&run.queue_room, 0, MAX_QUEUED);
    run.mounts = g_ptr_array_new_with_free_func(free_mount);
    run.files = g_hash_table_new_full(hash_file, same_file, g_free, NULL);
    rc = warm_all(call, &run, list, error);
    g_hash_table_unref(run.files);
    g_ptr_array_unref(run.mounts);
    sem_destroy(&run.queue_room);
    if (list && list != stdin)
        fclose(list);
    return rc;
}
