/* The kernel's requests about names. */
#include "client/fuse/places.h"
#include "client/fuse/request.h"

#include <glib.h>
#include <stdio.h>
#include <unistd.h>

static void forget(const struct bh_request *request, uint64_t ino, uint64_t count)
{
    bh_places_forget(request->mount->places, ino, count);
    bh_client_forget(request->client, ino, count);
}

/* The kernel finds a name that it has kept with no request, so root would pass unchecked. */
static struct fuse_entry_param entry_in(const struct bh_request *request, uint64_t parent,
                                        const struct bh_stat *stat)
{
    struct fuse_entry_param entry = bh_entry_of(request->mount, stat);
    if (!bh_squash_anyone_may_search(request->client, parent))
        entry.entry_timeout = 0;
    return entry;
}

/* A directory is one of the request's own inode. */
static void reply_entry(const struct bh_request *request, int rc, uint64_t parent, const char *name,
                        const struct bh_stat *stat)
{
    if (rc < 0) {
        fuse_reply_err(request->fuse, -rc);
        return;
    }
    struct fuse_entry_param entry = entry_in(request, parent, stat);
    if (S_ISDIR(stat->attr.st_mode) &&
        bh_places_tell(request->mount->places, stat->attr.st_ino, request->ino, name,
                       fuse_req_ctx(request->fuse)->pid))
        entry.attr_timeout = entry.entry_timeout = 0; /* a recall may have passed meanwhile */
    if (fuse_reply_entry(request->fuse, &entry) < 0)
        forget(request, stat->attr.st_ino, 1);
}

static void on_lookup(fuse_req_t fuse, fuse_ino_t parent, const char *name)
{
    struct bh_request request = bh_request_of(fuse, parent);
    bh_places_await(request.mount->places, fuse_req_ctx(fuse)->pid);
    struct bh_stat stat = {0};
    int rc = bh_squash_check(request.client, &request.caller, request.ino, X_OK);
    if (rc == 0)
        rc = bh_client_lookup(request.client, &request.caller, request.ino, name, &stat);
    /* An entry with no inode lets the kernel remember that the name is absent. */
    reply_entry(&request, rc == -ENOENT && stat.name_ms ? 0 : rc, request.ino, name, &stat);
}

static void on_forget(fuse_req_t fuse, fuse_ino_t node, uint64_t count)
{
    struct bh_request request = bh_request_of(fuse, node);
    forget(&request, request.ino, count);
    fuse_reply_none(fuse);
}

static void make(fuse_req_t fuse, fuse_ino_t parent, const char *name, struct bh_new_inode wanted)
{
    struct bh_request request = bh_request_of(fuse, parent);
    struct bh_stat stat = {0};
    int rc = bh_squash_check_create(request.client, &request.caller, request.ino, &wanted.mode);
    if (rc == 0)
        rc = bh_client_create(request.client, &request.caller, request.ino, name, &wanted, &stat);
    reply_entry(&request, rc, request.ino, name, &stat);
}

static void on_mknod(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode, dev_t rdev)
{
    make(fuse, parent, name, (struct bh_new_inode){.mode = mode, .rdev = rdev});
}

static void on_mkdir(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode)
{
    make(fuse, parent, name, (struct bh_new_inode){.mode = S_IFDIR | mode});
}

static void on_symlink(fuse_req_t fuse, const char *target, fuse_ino_t parent, const char *name)
{
    make(fuse, parent, name, (struct bh_new_inode){.mode = S_IFLNK | 0777, .link_target = target});
}

static bool owner_may_open(const struct bh_caller *caller, const struct stat *attr, int flags)
{
    mode_t needed = ((flags & O_ACCMODE) != O_WRONLY ? S_IRUSR : 0) |
                    ((flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) ? S_IWUSR : 0);
    return S_ISREG(attr->st_mode) && attr->st_uid == caller->uid &&
           (attr->st_mode & (needed | S_ISUID | S_ISGID)) == needed;
}

/*
 * Another host made the file first. The kernel checks nothing on what it takes to be a new file, so
 * only the plain case is opened here. ESTALE has it look again, though only once. -EAGAIN if the
 * file is gone again.
 */
static int open_existing(struct bh_request *request, const char *name, int flags,
                         struct bh_handle **handle, struct bh_stat *stat)
{
    struct bh_client *client = request->client;
    int rc = bh_client_lookup(client, &request->caller, request->ino, name, stat);
    if (rc < 0)
        return rc == -ENOENT ? -EAGAIN : rc;
    uint64_t ino = stat->attr.st_ino;
    if (!owner_may_open(&request->caller, &stat->attr, flags)) {
        bh_client_forget(client, ino, 1);
        return -ESTALE;
    }
    if (flags & O_TRUNC)
        rc = bh_client_setattr(client, &request->caller, ino, NULL, BH__OP__FLAG__SET_SIZE,
                               &(struct stat){0}, stat);
    if (rc == 0)
        rc = bh_client_open(client, &request->caller, ino, flags, handle, &(bool){false});
    if (rc < 0)
        bh_client_forget(client, ino, 1);
    stat->attr_ms = stat->name_ms = 0; /* a recall may have passed meanwhile */
    return rc == -ESTALE ? -EAGAIN : rc;
}

static void on_create(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, parent);
    struct bh_handle *handle = NULL;
    struct bh_new_inode wanted = {.mode = mode, .open_flags = file->flags, .handle = &handle};
    struct bh_stat stat = {0};
    int rc;
    do {
        rc = bh_squash_check_create(request.client, &request.caller, request.ino, &wanted.mode);
        if (rc == 0)
            rc = bh_client_create(request.client, &request.caller, request.ino, name, &wanted,
                                  &stat);
        if (rc == -EEXIST && !(file->flags & O_EXCL))
            rc = open_existing(&request, name, file->flags, &handle, &stat);
    } while (rc == -EAGAIN);
    if (rc < 0) {
        fuse_reply_err(fuse, -rc);
        return;
    }
    struct fuse_entry_param entry = entry_in(&request, request.ino, &stat);
    bh_file_set_up(request.mount, file, handle);
    if (fuse_reply_create(fuse, &entry, file) < 0) {
        bh_client_close(request.client, handle);
        bh_client_forget(request.client, stat.attr.st_ino, 1);
    }
}

static void on_link(fuse_req_t fuse, fuse_ino_t node, fuse_ino_t parent, const char *name)
{
    struct bh_request request = bh_request_of(fuse, node);
    struct bh_stat stat = {0};
    uint64_t to = bh_mount_ino(request.mount, parent);
    int rc = bh_squash_check_link(request.client, &request.caller, request.ino, to);
    if (rc == 0)
        rc = bh_client_link(request.client, &request.caller, request.ino, to, name, &stat);
    reply_entry(&request, rc, to, name, &stat);
}

static void remove_name(fuse_req_t fuse, fuse_ino_t parent, const char *name, bool directory)
{
    struct bh_request request = bh_request_of(fuse, parent);
    int rc = bh_squash_check_name(request.client, &request.caller, request.ino, name, false);
    if (rc == 0)
        rc = bh_client_remove(request.client, &request.caller, request.ino, name, directory);
    fuse_reply_err(fuse, -rc);
}

static void on_unlink(fuse_req_t fuse, fuse_ino_t parent, const char *name)
{
    remove_name(fuse, parent, name, false);
}

static void on_rmdir(fuse_req_t fuse, fuse_ino_t parent, const char *name)
{
    remove_name(fuse, parent, name, true);
}

static void on_rename(fuse_req_t fuse, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
    struct bh_request request = bh_request_of(fuse, parent);
    uint64_t to = bh_mount_ino(request.mount, new_parent);
    struct bh_renamed renamed = {0};
    bool moves = to != request.ino;
    int rc = bh_squash_check_name(request.client, &request.caller, request.ino, name, moves);
    if (rc == 0)
        rc = bh_squash_check_name(request.client, &request.caller, to, new_name,
                                  moves && (flags & RENAME_EXCHANGE));
    if (rc == 0)
        rc = bh_client_rename(request.client, &request.caller, request.ino, name, to, new_name,
                              flags, &renamed);
    if (rc == 0) {
        bh_places_move(request.mount->places, renamed.ino, to, new_name);
        bh_places_move(request.mount->places, renamed.exchanged, request.ino, name);
    }
    fuse_reply_err(fuse, -rc);
}

static void on_readlink(fuse_req_t fuse, fuse_ino_t node)
{
    struct bh_request request = bh_request_of(fuse, node);
    g_autofree char *target = NULL;
    int rc = bh_client_readlink(request.client, &request.caller, request.ino, &target);
    if (rc < 0)
        fuse_reply_err(fuse, -rc);
    else
        fuse_reply_readlink(fuse, target);
}

void bh_add_name_operations(struct fuse_lowlevel_ops *operations)
{
    operations->lookup = on_lookup;
    operations->forget = on_forget;
    operations->mknod = on_mknod;
    operations->mkdir = on_mkdir;
    operations->symlink = on_symlink;
    operations->create = on_create;
    operations->link = on_link;
    operations->unlink = on_unlink;
    operations->rmdir = on_rmdir;
    operations->rename = on_rename;
    operations->readlink = on_readlink;
}
