#include "mds/store/remains.h"

#include "mds/store/files.h"

#include <dirent.h>
#include <glib.h>
#include <inttypes.h>

/* In each directory, the names that start with this word and the family's id. */
static const struct haunt {
    const char *directory;
    const char *word;
} haunts[] = {
    {"families", "family-"},
    {"outgoing", "family-"},
    {"restoring/families", "family-"},
    {".", "replaced-"},
};

static int find(const char *directory, const char *prefix, GPtrArray *paths)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return errno == ENOENT ? 0 : -errno;
    for (const struct dirent *entry; errno = 0, (entry = readdir(listing));) {
        if (g_str_has_prefix(entry->d_name, prefix))
            g_ptr_array_add(paths, g_build_filename(directory, entry->d_name, NULL));
    }
    int result = -errno;
    closedir(listing);
    return result;
}

static int clear(const char *directory, const char *prefix)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    int result = find(directory, prefix, paths);
    for (guint i = 0; !result && i < paths->len; i++)
        result = bh_files_remove_tree(paths->pdata[i]);
    /* Even with nothing to remove, since whoever removed it may not have synced. */
    if (!result)
        result = bh_files_sync_directory(directory);
    g_ptr_array_set_size(paths, 0);
    if (!result || result == -ENOENT)
        result = find(directory, prefix, paths);
    return !result && paths->len ? -ENOTEMPTY : result;
}

int bh_remains_purge(const char *data_directory, uint64_t family, struct bh_error *error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(haunts); i++) {
        g_autofree char *directory = g_build_filename(data_directory, haunts[i].directory, NULL);
        g_autofree char *prefix = g_strdup_printf("%s%016" PRIx64, haunts[i].word, family);
        int result = clear(directory, prefix);
        if (result)
            return bh_fail(error, result, "cannot remove %s/%s* from its data directory: %s",
                           haunts[i].directory, prefix, g_strerror(-result));
    }
    return 0;
}
