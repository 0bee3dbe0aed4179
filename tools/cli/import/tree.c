#include "tools/cli/import/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <unistd.h>

struct level {
    DIR *listing;
    size_t path_bytes;
    enum {
        LISTING,
        BROKEN,
        LEFT
    } state;
};

struct bh_tree {
    int top_fd; /* -1 once it has been entered */
    GString *path;
    size_t depth;
    struct level levels[BH_TREE_MAX_DEPTH];
};

struct bh_tree *bh_tree_new(int fd, const char *path)
{
    struct bh_tree *tree = g_new0(struct bh_tree, 1);
    tree->top_fd = fd;
    tree->path = g_string_new(path);
    return tree;
}

void bh_tree_skip(struct bh_tree *tree)
{
    closedir(tree->levels[--tree->depth].listing);
}

void bh_tree_free(struct bh_tree *tree)
{
    while (tree->depth)
        bh_tree_skip(tree);
    g_string_free(tree->path, true);
    g_free(tree);
}

static enum bh_tree_event fail(struct bh_tree_entry *entry, int error)
{
    entry->error = -error;
    return BH_TREE_ERROR;
}

static enum bh_tree_event enter(struct bh_tree *tree, const char *name, struct bh_tree_entry *entry)
{
    if (tree->depth == BH_TREE_MAX_DEPTH)
        return fail(entry, ENAMETOOLONG);
    int fd = openat(entry->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return fail(entry, errno);
    DIR *listing = fstat(fd, &entry->status) == 0 ? fdopendir(fd) : NULL;
    if (!listing) {
        int error = errno;
        close(fd);
        return fail(entry, error);
    }
    tree->levels[tree->depth++] = (struct level){.listing = listing, .path_bytes = tree->path->len};
    entry->fd = fd;
    return BH_TREE_ENTER;
}

static const char *next_name(DIR *listing)
{
    for (;;) {
        errno = 0;
        const struct dirent *found = readdir(listing);
        if (!found)
            return NULL;
        if (!g_str_equal(found->d_name, ".") && !g_str_equal(found->d_name, ".."))
            return found->d_name;
    }
}

enum bh_tree_event bh_tree_next(struct bh_tree *tree, struct bh_tree_entry *entry)
{
    if (tree->top_fd >= 0) {
        *entry = (struct bh_tree_entry){.fd = tree->top_fd, .path = tree->path->str};
        tree->top_fd = -1;
        return enter(tree, ".", entry);
    }
    if (tree->depth && tree->levels[tree->depth - 1].state == LEFT)
        bh_tree_skip(tree);
    if (!tree->depth)
        return BH_TREE_END;

    struct level *level = &tree->levels[tree->depth - 1];
    g_string_truncate(tree->path, level->path_bytes);
    *entry = (struct bh_tree_entry){.fd = dirfd(level->listing), .path = tree->path->str};
    entry->name = level->state == LISTING ? next_name(level->listing) : NULL;
    if (!entry->name && level->state == LISTING && errno) {
        level->state = BROKEN;
        return fail(entry, errno);
    }
    if (!entry->name) {
        level->state = LEFT;
        entry->error = fstat(entry->fd, &entry->status) < 0 ? -errno : 0;
        return BH_TREE_LEAVE;
    }
    if (!g_str_has_suffix(tree->path->str, "/"))
        g_string_append_c(tree->path, '/');
    entry->path = g_string_append(tree->path, entry->name)->str;
    if (fstatat(entry->fd, entry->name, &entry->status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(entry, errno);
    return S_ISDIR(entry->status.st_mode) ? enter(tree, entry->name, entry) : BH_TREE_FILE;
}
