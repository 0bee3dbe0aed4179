/* Removing the directories of dropped databases, a few files at a time. */
#include "mds/store/state.h"

#include "common/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define STEP_FILES 128
#define STEP_BYTES                                                                                 \
    (32U << 20) /* freeing a file's blocks takes time, and losing a link does not                  \
                 */

char *bh_trash_new_path(struct bh_store *store)
{
    for (;;) {
        char *path = g_strdup_printf("%s/" BH_TRASH_PREFIX "%" PRIu64, store->directory,
                                     store->trash_count++);
        if (access(path, F_OK))
            return path;
        g_free(path);
    }
}

int bh_trash_add(struct bh_store *store, const char *path)
{
    g_autofree char *name = bh_trash_new_path(store);
    if (rename(path, name))
        return errno == ENOENT ? 0 : -errno;
    g_queue_push_tail(&store->trash, g_steal_pointer(&name));
    return 0;
}

static bool is_leftover(const struct bh_store *store, const char *name)
{
    if (!g_str_has_prefix(name, BH_DATABASE_PREFIX))
        return g_str_has_prefix(name, BH_TRASH_PREFIX);
    guint64 id;
    return !g_ascii_string_to_unsigned(name + strlen(BH_DATABASE_PREFIX), 16, 1, UINT64_MAX, &id,
                                       NULL) ||
           !bh_store_find(store, id);
}

void bh_trash_find_leftovers(struct bh_store *store)
{
    g_queue_clear_full(&store->trash, g_free);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) listing = g_dir_open(store->directory, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if (is_leftover(store, name))
            g_ptr_array_add(paths, g_build_filename(store->directory, name, NULL));
    }
    for (guint i = 0; i < paths->len; i++)
        bh_trash_add(store, paths->pdata[i]);
}

bool bh_store_sweep(struct bh_store *store)
{
    uint32_t files = 0;
    uint64_t bytes = 0;
    for (const char *directory; (directory = g_queue_peek_head(&store->trash));) {
        g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
        for (const char *name; listing && (name = g_dir_read_name(listing));) {
            if (files >= STEP_FILES || bytes >= STEP_BYTES)
                return true;
            g_autofree char *path = g_build_filename(directory, name, NULL);
            struct stat status;
            if (lstat(path, &status) || unlink(path))
                continue;
            files++;
            bytes += status.st_nlink == 1 ? (uint64_t)status.st_size : 0;
        }
        if (remove(directory) && errno != ENOENT)
            bh_log_warning("cannot remove %s: %m; nothing needs it, so remove it by hand",
                           directory);
        g_free(g_queue_pop_head(&store->trash));
    }
    return false;
}
