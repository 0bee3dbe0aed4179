/* The calls that take only paths. They make the checks that the kernel makes for a mount. */
#include "client/lib/path.h"

#include <stdio.h>
#include <unistd.h>

struct arguments {
    const char *path;
    const char *new_path;
    uint32_t flags;
    uint32_t mode;
    struct bulkhead_attr *attr;
};

typedef int attempt_fn(struct bh_actor *actor, const struct arguments *arguments);

static int run(struct bulkhead_volume *volume, attempt_fn *attempt, const char *action,
               struct arguments arguments)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, volume, BH_ENTRY_VOLUME);
    if (rc < 0)
        return rc;
    struct bh_actor actor = bh_actor_of(volume);
    rc = -ESTALE;
    for (int i = 0; rc == -ESTALE && i < BH_PATH_ATTEMPTS; i++)
        rc = attempt(&actor, &arguments);
    return (int)bh_entry_result(rc, action, arguments.path ?: "(NULL)");
}

static int try_stat(struct bh_actor *actor, const struct arguments *arguments)
{
    if (!arguments->attr || (arguments->flags & ~BULKHEAD_NOFOLLOW))
        return -EINVAL;
    BH_PATH(path);
    int rc = bh_path_find(actor, arguments->path, !(arguments->flags & BULKHEAD_NOFOLLOW), &path);
    if (rc == 0)
        bh_attr_export(&path.attr, arguments->attr);
    return rc;
}

int bulkhead_stat(struct bulkhead_volume *volume, const char *path, uint32_t flags,
                  struct bulkhead_attr *attr)
{
    return run(volume, try_stat, "stat", (struct arguments){path, .flags = flags, .attr = attr});
}

static int try_mkdir(struct bh_actor *actor, const struct arguments *arguments)
{
    BH_PATH(path);
    struct bh_new_inode wanted = {.mode = S_IFDIR | (arguments->mode & (S_ISVTX | 0777))};
    int rc = bh_path_walk(actor, arguments->path, false, &path);
    return rc < 0 ? rc : bh_path_create(actor, &path, wanted, &(uint64_t){0});
}

int bulkhead_mkdir(struct bulkhead_volume *volume, const char *path, uint32_t mode)
{
    return run(volume, try_mkdir, "make the directory", (struct arguments){path, .mode = mode});
}

static int remove_name(struct bh_actor *actor, const char *text, bool directory)
{
    BH_PATH(path);
    int rc = bh_path_walk(actor, text, false, &path);
    if (rc < 0 || !path.exists)
        return rc < 0 ? rc : -ENOENT;
    if (!path.name[0])
        return directory ? -EBUSY : -EISDIR;
    if (!directory && path.wants_directory)
        return S_ISDIR(path.attr.st_mode) ? -EISDIR : -ENOTDIR;
    rc = bh_path_may_change(actor, &path);
    return rc < 0 ? rc
                  : bh_client_remove(actor->client, &actor->caller, bh_path_parent(&path)->st_ino,
                                     path.name, directory);
}

static int try_rmdir(struct bh_actor *actor, const struct arguments *arguments)
{
    return remove_name(actor, arguments->path, true);
}

int bulkhead_rmdir(struct bulkhead_volume *volume, const char *path)
{
    return run(volume, try_rmdir, "remove the directory", (struct arguments){.path = path});
}

static int try_unlink(struct bh_actor *actor, const struct arguments *arguments)
{
    return remove_name(actor, arguments->path, false);
}

int bulkhead_unlink(struct bulkhead_volume *volume, const char *path)
{
    return run(volume, try_unlink, "remove", (struct arguments){.path = path});
}

static int check_move(const struct bh_path *from, const struct bh_path *to, bool replace)
{
    if (!from->name[0] || !to->name[0])
        return -EBUSY;
    if (!from->exists)
        return -ENOENT;
    if (to->exists && !replace)
        return -EEXIST;
    if (!S_ISDIR(from->attr.st_mode) && (from->wants_directory || to->wants_directory))
        return -ENOTDIR;
    if (bh_path_is_under(to, from->attr.st_ino))
        return -EINVAL;
    return to->exists && bh_path_is_under(from, to->attr.st_ino) ? -ENOTEMPTY : 0;
}

static int try_rename(struct bh_actor *actor, const struct arguments *arguments)
{
    if (arguments->flags & ~BULKHEAD_NOREPLACE)
        return -EINVAL;
    BH_PATH(from);
    BH_PATH(to);
    bool replace = !(arguments->flags & BULKHEAD_NOREPLACE);
    int rc = bh_path_walk(actor, arguments->path, false, &from);
    if (rc == 0)
        rc = bh_path_walk(actor, arguments->new_path, false, &to);
    if (rc == 0)
        rc = check_move(&from, &to, replace);
    if (rc == 0 && to.exists && to.attr.st_ino == from.attr.st_ino)
        return 0;
    if (rc == 0)
        rc = bh_path_may_change(actor, &from);
    if (rc == 0)
        rc = bh_path_may_change(actor, &to);
    if (rc < 0)
        return rc;
    if (to.exists && S_ISDIR(from.attr.st_mode) != S_ISDIR(to.attr.st_mode))
        return S_ISDIR(to.attr.st_mode) ? -EISDIR : -ENOTDIR;

    uint64_t parent = bh_path_parent(&from)->st_ino;
    uint64_t new_parent = bh_path_parent(&to)->st_ino;
    if (S_ISDIR(from.attr.st_mode) && parent != new_parent)
        rc = bh_actor_may(actor, &from.attr, W_OK); /* its ".." changes */
    return rc < 0
               ? rc
               : bh_client_rename(actor->client, &actor->caller, parent, from.name, new_parent,
                                  to.name, replace ? 0 : RENAME_NOREPLACE, &(struct bh_renamed){0});
}

int bulkhead_rename(struct bulkhead_volume *volume, const char *from, const char *to,
                    uint32_t flags)
{
    return run(volume, try_rename, "rename", (struct arguments){from, to, .flags = flags});
}
