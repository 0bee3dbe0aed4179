#include "client/lib/path.h"

#include "common/op.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINKS 40

void bh_path_clear(struct bh_path *path)
{
    if (path->above)
        g_array_unref(path->above);
}

const struct stat *bh_path_parent(const struct bh_path *path)
{
    return &g_array_index(path->above, struct stat, path->above->len - 1);
}

bool bh_path_is_under(const struct bh_path *path, uint64_t ino)
{
    for (size_t i = 0; i < path->above->len; i++)
        if (g_array_index(path->above, struct stat, i).st_ino == ino)
            return true;
    return false;
}

static void go_up(struct bh_path *path)
{
    path->attr = *bh_path_parent(path);
    g_array_set_size(path->above, path->above->len - 1);
    path->name[0] = '\0';
}

static int take_step(struct bh_actor *actor, struct bh_path *path, const char *name, size_t length)
{
    if (!path->exists || !S_ISDIR(path->attr.st_mode))
        return path->exists ? -ENOTDIR : -ENOENT;
    int rc = bh_actor_may(actor, &path->attr, X_OK);
    if (rc < 0)
        return rc;
    if (length > BH_NAME_MAX_BYTES)
        return -ENAMETOOLONG;
    memcpy(path->name, name, length);
    path->name[length] = '\0';
    if (strcmp(path->name, ".") == 0) {
        path->name[0] = '\0';
        return 0;
    }
    if (strcmp(path->name, "..") == 0) {
        if (!path->above->len)
            return -EXDEV;
        go_up(path);
        return 0;
    }

    struct bh_stat found;
    g_array_append_val(path->above, path->attr);
    rc = bh_client_lookup(actor->client, &actor->caller, path->attr.st_ino, path->name, &found);
    path->exists = rc == 0;
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    bh_client_forget(actor->client, found.attr.st_ino, 1);
    path->attr = found.attr;
    return 0;
}

/* Puts the target of the link that the path has reached before `rest`, in a new string. */
static int expand_link(struct bh_actor *actor, struct bh_path *path, const char *rest, char **text)
{
    g_autofree char *target = NULL;
    int rc = bh_client_readlink(actor->client, &actor->caller, path->attr.st_ino, &target);
    if (rc < 0)
        return rc;
    /* On a mount it would start at the host's root, and so name something else. */
    if (target[0] == '/' || !target[0])
        return target[0] ? -EXDEV : -ENOENT;
    go_up(path);
    char *expanded = g_strconcat(target, rest, NULL);
    g_free(*text);
    *text = expanded;
    return 0;
}

int bh_path_walk(struct bh_actor *actor, const char *text, bool follow, struct bh_path *path)
{
    if (!text)
        return -EINVAL;
    if (!*text || strnlen(text, PATH_MAX) == PATH_MAX)
        return *text ? -ENAMETOOLONG : -ENOENT;
    struct bh_stat root;
    int rc = bh_client_getattr(actor->client, &actor->caller, BH_ROOT_INO, &root);
    if (rc < 0)
        return rc;
    path->above = g_array_sized_new(false, false, sizeof(struct stat), 8);
    path->attr = root.attr;
    path->exists = true;

    g_autofree char *expanded = NULL;
    for (int links = 0; *(text += strspn(text, "/"));) {
        size_t length = strcspn(text, "/");
        rc = take_step(actor, path, text, length);
        if (rc < 0)
            return rc;
        text += length;
        path->wants_directory = *text == '/';
        bool last = !text[strspn(text, "/")];
        if (!path->exists || !S_ISLNK(path->attr.st_mode) || (last && !follow))
            continue;
        rc = ++links > MAX_LINKS ? -ELOOP : expand_link(actor, path, text, &expanded);
        if (rc < 0)
            return rc;
        text = expanded;
    }
    return 0;
}

int bh_path_find(struct bh_actor *actor, const char *text, bool follow, struct bh_path *path)
{
    int rc = bh_path_walk(actor, text, follow || (text && g_str_has_suffix(text, "/")), path);
    if (rc < 0 || !path->exists)
        return rc < 0 ? rc : -ENOENT;
    return path->wants_directory && !S_ISDIR(path->attr.st_mode) ? -ENOTDIR : 0;
}

int bh_path_may_change(struct bh_actor *actor, const struct bh_path *path)
{
    if (actor->volume->options.read_only)
        return -EROFS;
    const struct stat *parent = bh_path_parent(path);
    int rc = bh_actor_may(actor, parent, W_OK | X_OK);
    if (rc == 0 && path->exists && !bh_user_may_remove(&actor->volume->user, parent, &path->attr))
        return -EPERM;
    return rc;
}

int bh_path_create(struct bh_actor *actor, const struct bh_path *path, struct bh_new_inode wanted,
                   uint64_t *ino)
{
    int rc = path->exists ? -EEXIST : bh_path_may_change(actor, path);
    if (rc < 0)
        return rc;
    const struct bh_user *user = &actor->volume->user;
    const struct stat *parent = bh_path_parent(path);
    /* Nobody gets a program that runs as a group that they are not in. */
    if ((parent->st_mode & S_ISGID) && (wanted.mode & S_IXGRP) && user->uid != 0 &&
        !bh_user_in_group(user, parent->st_gid))
        wanted.mode &= ~(uint32_t)S_ISGID;

    struct bh_stat made;
    rc =
        bh_client_create(actor->client, &actor->caller, parent->st_ino, path->name, &wanted, &made);
    if (rc < 0)
        return rc;
    *ino = made.attr.st_ino;
    bh_client_forget(actor->client, *ino, 1);
    return 0;
}
