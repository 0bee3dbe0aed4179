/* One walk through the source, which hands its files to the workers. */
#include "common/workers.h"
#include "tools/cli/import/import.h"

#include <fcntl.h>
#include <sys/resource.h>

/* A job stays in one directory. Threads then seldom want the same directory's lock. */
#define JOB_FILES 64
#define JOBS_PER_THREAD 4
#define MAX_OPEN_DIRECTORIES 1024
#define MAX_FOLLOWERS 16384
#define WAIT_US 20000

struct walker {
    struct bh_import_pass *pass;
    struct bh_workers *workers;
    GPtrArray *directories; /* from the top to where the walk is */
    uint32_t spare_directories;
    GPtrArray *job; /* of items; being filled, or NULL */
    uint64_t job_bytes;

    GMutex lock;
    GCond job_ended;
    uint32_t jobs; /* queued or running */
};

static void run_job(void *pointer, void *context)
{
    g_autoptr(GPtrArray) job = pointer;
    struct walker *walker = context;
    for (size_t i = 0; i < job->len; i++)
        bh_import_item_copy(job->pdata[i]);
    g_mutex_lock(&walker->lock);
    walker->jobs--;
    g_cond_signal(&walker->job_ended);
    g_mutex_unlock(&walker->lock);
}

/* Returns at once if no more than `most` are under way; else after a moment at the latest. */
static bool wait_for_jobs(struct walker *walker, uint32_t most)
{
    g_mutex_lock(&walker->lock);
    if (walker->jobs > most)
        g_cond_wait_until(&walker->job_ended, &walker->lock, g_get_monotonic_time() + WAIT_US);
    bool reached = walker->jobs <= most;
    g_mutex_unlock(&walker->lock);
    if (!reached)
        bh_import_publish(walker->pass, false);
    return reached;
}

static void push_job(struct walker *walker)
{
    if (!walker->job)
        return;
    while (!wait_for_jobs(walker, JOBS_PER_THREAD * walker->pass->import->threads))
        continue;
    g_mutex_lock(&walker->lock);
    walker->jobs++;
    g_mutex_unlock(&walker->lock);
    bh_workers_push(walker->workers, g_steal_pointer(&walker->job));
    walker->job_bytes = 0;
}

/* Whatever waits for a commit or for its leader keeps its directory open. */
static void wait_for_room(struct walker *walker)
{
    struct bh_import_pass *pass = walker->pass;
    while (pass->open_directories > walker->directories->len + walker->spare_directories ||
           pass->followers > MAX_FOLLOWERS) {
        push_job(walker);
        wait_for_jobs(walker, 0);
        bh_import_publish(pass, true);
    }
}

static void add_file(struct walker *walker, struct bh_import_directory *directory, const char *name,
                     const struct stat *status)
{
    struct bh_import_item *item = bh_import_item_new(directory, name, status);
    if (bh_import_links_take(item))
        return;
    if (!walker->job)
        walker->job = g_ptr_array_new();
    g_ptr_array_add(walker->job, item);
    walker->job_bytes += (uint64_t)status->st_size;
    if (walker->job->len == JOB_FILES || walker->job_bytes >= BH_IMPORT_BLOCK_BYTES)
        push_job(walker);
}

/* Returns whether to walk through it. */
static bool enter(struct walker *walker, struct bh_import_directory *parent,
                  const struct bh_tree_entry *entry)
{
    if (bh_import_is_top(walker->pass, entry)) {
        bh_import_abort(walker->pass, -EINVAL,
                        "the destination is inside the source, through another mount: choose a "
                        "place outside it");
        return false;
    }
    if (!entry->name)
        return true;
    push_job(walker);
    struct bh_import_directory *directory = bh_import_directory_enter(parent, entry);
    if (directory)
        g_ptr_array_add(walker->directories, directory);
    return directory != NULL;
}

static void leave(struct walker *walker, struct bh_import_directory *directory,
                  const struct bh_tree_entry *entry)
{
    push_job(walker);
    if (entry->error || !bh_same_time(entry->status.st_mtim, directory->source.st_mtim))
        bh_import_fail(directory, NULL, -ECANCELED, "it changed while it was read: run this again");
    if (walker->directories->len > 1)
        g_ptr_array_remove_index(walker->directories, walker->directories->len - 1);
}

static void walk(struct walker *walker)
{
    struct bh_import_pass *pass = walker->pass;
    struct bh_tree *tree = bh_tree_new(pass->source_fd, pass->import->source);
    struct bh_tree_entry entry;
    enum bh_tree_event event;
    while (!bh_import_stopping(pass) && (event = bh_tree_next(tree, &entry)) != BH_TREE_END) {
        struct bh_import_directory *directory =
            walker->directories->pdata[walker->directories->len - 1];
        if (entry.name && bh_import_name_kind(entry.name) != BH_IMPORT_NAME_USERS) {
            bh_meter_note(&pass->import->meter, entry.path, "left out: another import made it");
            if (event == BH_TREE_ENTER)
                bh_tree_skip(tree);
        } else if (event == BH_TREE_ERROR) {
            bh_import_fail(directory, entry.name, entry.error, "cannot read it");
        } else if (event == BH_TREE_FILE) {
            add_file(walker, directory, entry.name, &entry.status);
        } else if (event == BH_TREE_LEAVE) {
            leave(walker, directory, &entry);
        } else if (!enter(walker, directory, &entry)) {
            bh_tree_skip(tree);
        }
        wait_for_room(walker);
    }
    bh_tree_free(tree);
}

static void add_single_file(struct walker *walker, struct bh_import_directory *top)
{
    const char *name = walker->pass->source_name;
    struct stat status;
    if (fstatat(top->source_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        bh_import_fail(top, name, -errno, "cannot read it");
    else
        add_file(walker, top, name, &status);
}

static void put_directory(void *directory)
{
    bh_import_directory_put(directory);
}

/* Each takes two descriptors. The other half is for files and for the walk's own depth. */
static uint32_t spare_directories(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    return (uint32_t)MIN(files.rlim_cur / 4, MAX_OPEN_DIRECTORIES);
}

static void copy_all(struct bh_import_pass *pass, struct bh_import_directory *top)
{
    struct walker walker = {.pass = pass,
                            .directories = g_ptr_array_new_with_free_func(put_directory),
                            .spare_directories = spare_directories()};
    g_mutex_init(&walker.lock);
    g_cond_init(&walker.job_ended);
    g_ptr_array_add(walker.directories, top);
    walker.workers = bh_workers_new("import", pass->import->threads, run_job, &walker);
    if (bh_workers_start(walker.workers) < 0)
        bh_import_abort(pass, -EAGAIN, "cannot start a thread: raise 'ulimit -u' or pids.max");
    else if (pass->source_name)
        add_single_file(&walker, top);
    else
        walk(&walker);
    push_job(&walker);
    while (!wait_for_jobs(&walker, 0))
        continue;
    bh_workers_free(walker.workers);
    bh_import_publish(pass, true);
    g_ptr_array_unref(walker.directories);
    g_cond_clear(&walker.job_ended);
    g_mutex_clear(&walker.lock);
}

int bh_import_pass_run(struct bh_import_pass *pass)
{
    int rc = bh_import_top_open(pass);
    if (rc < 0 && pass->session[0] && rc != -EINTR)
        bh_import_session_holds(pass);
    if (rc == 0) {
        pass->began = true;
        g_mutex_init(&pass->lock_of_pending);
        bh_import_links_init(pass);
        struct bh_import_directory *top = bh_import_directory_top(pass);
        if (top)
            copy_all(pass, top);
        bh_import_commit(pass);
        bh_import_links_clear(pass);
        g_mutex_clear(&pass->lock_of_pending);
    }
    bh_import_top_close(pass);
    return rc ?: pass->fatal ?: pass->void_session ? -ERESTART : 0;
}
