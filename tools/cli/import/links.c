/* Hard links. The first name of a file leads: it is copied, and the others are linked to it. */
#include "tools/cli/import/import.h"
#include "tools/cli/import/link_table.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static guint hash_item(const void *item)
{
    return (guint)((const struct bh_import_item *)item)->source.st_ino;
}

static gboolean same_source(const void *a, const void *b)
{
    return bh_same_inode(&((const struct bh_import_item *)a)->source,
                         &((const struct bh_import_item *)b)->source);
}

void bh_import_links_init(struct bh_import_pass *pass)
{
    g_mutex_init(&pass->lock_of_links);
    pass->leaders = g_hash_table_new(hash_item, same_source);
    pass->links = bh_link_table_new();
}

void bh_import_links_clear(struct bh_import_pass *pass)
{
    bh_link_table_free(pass->links);
    g_hash_table_unref(pass->leaders);
    g_mutex_clear(&pass->lock_of_links);
}

static void abort_for_table(struct bh_import_pass *pass, int code)
{
    g_autofree char *text =
        g_strdup_printf("cannot keep a list of hard links in %s: %s; set TMPDIR to a directory "
                        "with room, then run this again to go on",
                        g_get_tmp_dir(), g_strerror(-code));
    bh_import_abort(pass, code, text);
}

static int link_over(const struct bh_import_item *item, int at, const char *name)
{
    int to = item->directory->fd;
    char staged[BH_IMPORT_NAME_BYTES];
    bh_import_name_temporary(staged);
    /* A write-once volume could neither rename nor remove the staged name. */
    if (item->directory->pass->parts_fd >= 0)
        return unlinkat(to, item->name, 0) < 0 || linkat(at, name, to, item->name, 0) < 0 ? -errno
                                                                                          : 0;
    if (linkat(at, name, to, staged, 0) < 0)
        return -errno;
    int rc = renameat(to, staged, to, item->name) < 0 ? -errno : 0;
    if (rc < 0)
        unlinkat(to, staged, 0);
    return rc;
}

/* To `name` in the directory `at`. */
static enum bh_import_outcome follow(struct bh_import_item *item, int at, const char *name)
{
    struct bh_import_directory *directory = item->directory;
    int rc = linkat(at, name, directory->fd, item->name, 0) < 0 ? -errno : 0;
    struct stat first;
    struct stat there;
    if (rc == -EEXIST && fstatat(at, name, &first, AT_SYMLINK_NOFOLLOW) == 0 &&
        fstatat(directory->fd, item->name, &there, AT_SYMLINK_NOFOLLOW) == 0) {
        if (bh_same_inode(&first, &there))
            return BH_IMPORT_UNCHANGED;
        if (bh_import_item_displace(item, &there) < 0)
            return BH_IMPORT_FAILED;
        rc = link_over(item, at, name);
    }
    if (rc < 0)
        bh_import_fail_writing(directory, item->name, rc, "cannot link its copy");
    return rc < 0 ? BH_IMPORT_FAILED : BH_IMPORT_LINKED;
}

/* For a name whose leader has failed. */
static enum bh_import_outcome orphan(const struct bh_import_item *item)
{
    if (!bh_import_stopping(item->directory->pass))
        bh_import_fail(item->directory, item->name, -ECANCELED,
                       "it is a hard link to a file that was not imported");
    return BH_IMPORT_FAILED;
}

/* Step by step, so that no symbolic link is followed and no path is too long. */
static enum bh_import_outcome follow_path(struct bh_import_item *item, char *path)
{
    int at = item->directory->pass->top_fd;
    BH_CLOSED int opened = -1;
    for (char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        at = openat(at, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (at < 0) {
            bh_import_fail(item->directory, item->name, -errno, "cannot link its copy");
            return BH_IMPORT_FAILED;
        }
        bh_close_at_exit(&opened);
        opened = at;
    }
    return follow(item, at, path);
}

bool bh_import_links_take(struct bh_import_item *item)
{
    struct bh_import_pass *pass = item->directory->pass;
    if (item->source.st_nlink < 2 || pass->source_name)
        return false;
    g_autofree char *path = NULL;
    g_mutex_lock(&pass->lock_of_links);
    struct bh_import_item *leader = g_hash_table_lookup(pass->leaders, item);
    int rc = leader ? 0 : bh_link_table_find(pass->links, &item->source, &path);
    bool leads = !leader && rc == 0 && !path;
    if (leader) {
        leader->followers = g_slist_prepend(leader->followers, item);
        pass->followers++;
    } else if (leads) {
        item->leads = g_hash_table_add(pass->leaders, item);
    }
    g_mutex_unlock(&pass->lock_of_links);

    if (rc < 0)
        abort_for_table(pass, rc);
    if (!leader && !leads)
        bh_import_item_free(item, path && *path ? follow_path(item, path) : orphan(item));
    return !leads;
}

void bh_import_item_end(struct bh_import_item *item, enum bh_import_outcome outcome)
{
    struct bh_import_pass *pass = item->directory->pass;
    bool failed = outcome == BH_IMPORT_FAILED;
    if (item->leads) {
        g_autofree char *path =
            failed ? g_strdup("") : g_strconcat(item->directory->relative, item->name, NULL);
        g_mutex_lock(&pass->lock_of_links);
        g_hash_table_remove(pass->leaders, item);
        int rc = bh_link_table_add(pass->links, &item->source, path);
        g_mutex_unlock(&pass->lock_of_links);
        if (rc < 0)
            abort_for_table(pass, rc);
    }
    for (GSList *link = item->followers; link; link = link->next) {
        bh_import_item_free(link->data, failed
                                            ? orphan(link->data)
                                            : follow(link->data, item->directory->fd, item->name));
        pass->followers--;
    }
    g_slist_free(item->followers);
    bh_import_item_free(item, outcome);
}
