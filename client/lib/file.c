/* Opening and closing files, and the calls on one that move no data. */
#include "client/lib/file.h"

#include "client/lib/path.h"
#include "common/op.h"
#include "common/write_once.h"

#include <fcntl.h>
#include <unistd.h>

#define HASH_TEXT_BYTES 65
#define KNOWN_FLAGS                                                                                \
    (O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_NOFOLLOW | O_SYNC | O_DSYNC |           \
     O_CLOEXEC | O_DIRECT | O_LARGEFILE | O_NOATIME | O_NOCTTY | O_NONBLOCK)

_Static_assert(!(KNOWN_FLAGS & (BULKHEAD_READ_ONLY | BULKHEAD_COMMIT_ON_CLOSE | BULKHEAD_NOFOLLOW |
                                BULKHEAD_NOREPLACE)),
               "a flag of another call is refused");

/* Clears setuid and setgid bits as a write would. */
static int resize(struct bh_actor *actor, struct bulkhead_file *file, uint64_t size)
{
    const struct bh_user *user = &actor->volume->user;
    uint32_t flags = BH__OP__FLAG__SET_SIZE;
    struct stat wanted = {.st_size = (off_t)size};
    struct bh_stat stat;
    if (user->uid != 0) {
        int rc = bh_client_getattr(actor->client, &actor->caller, file->ino, &stat);
        if (rc < 0)
            return rc;
        bool setgid = (stat.attr.st_mode & S_IXGRP) || !bh_user_in_group(user, stat.attr.st_gid);
        wanted.st_mode = stat.attr.st_mode & ~(mode_t)(S_ISUID | (setgid ? S_ISGID : 0));
        flags |= wanted.st_mode != stat.attr.st_mode ? BH__OP__FLAG__SET_MODE : 0;
    }
    return bh_client_setattr(actor->client, &actor->caller, file->ino, file->handle, flags, &wanted,
                             &stat);
}

static int open_existing(struct bh_actor *actor, const struct bh_path *path, int flags,
                         struct bulkhead_file *file)
{
    mode_t mode = path->attr.st_mode;
    if (S_ISDIR(mode))
        return -EISDIR;
    if (!S_ISREG(mode))
        return S_ISLNK(mode) ? -ELOOP : -ENODEV;
    unsigned wanted = (file->access != O_WRONLY ? R_OK : 0) | (file->access != O_RDONLY ? W_OK : 0);
    file->ino = path->attr.st_ino;
    int rc = bh_actor_may(actor, &path->attr, wanted);
    if (rc == 0)
        rc = bh_client_open(actor->client, &actor->caller, file->ino, flags, &file->handle,
                            &(bool){false});
    if (rc == 0 && (flags & O_TRUNC) && (rc = resize(actor, file, 0)) < 0)
        bh_client_close(actor->client, file->handle);
    return rc;
}

static int try_open(struct bh_actor *actor, const char *text, int flags, uint32_t mode,
                    struct bulkhead_file *file)
{
    BH_PATH(path);
    bool exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    bool follow = !exclusive && !(flags & O_NOFOLLOW);
    int rc = flags & O_CREAT
                 ? bh_path_walk(actor, text, follow && !g_str_has_suffix(text, "/"), &path)
                 : bh_path_find(actor, text, follow, &path);
    if (rc < 0)
        return rc;
    if ((flags & O_CREAT) && path.wants_directory)
        return -EISDIR;
    if (path.exists)
        return exclusive ? -EEXIST : open_existing(actor, &path, flags, file);
    struct bh_new_inode wanted = {
        .mode = S_IFREG | (mode & ALLPERMS), .open_flags = flags, .handle = &file->handle};
    rc = bh_path_create(actor, &path, wanted, &file->ino);
    return rc == -EEXIST && !exclusive ? -ESTALE : rc; /* somebody else was first */
}

int bulkhead_open(struct bulkhead_volume *volume, const char *path, int flags, uint32_t mode,
                  struct bulkhead_file **file)
{
    BH_ENTRY;
    if (file)
        *file = NULL;
    int rc = bh_entry_check(&call, volume, BH_ENTRY_VOLUME);
    if (rc < 0)
        return rc;
    int access = flags & O_ACCMODE;
    if (!path || !file)
        return bh_entry_refuse("give a path, and a place for the handle");
    if ((flags & ~KNOWN_FLAGS) || access == O_ACCMODE || (access == O_RDONLY && (flags & O_TRUNC)))
        return bh_entry_refuse(
            "use only the flags that bulkhead.h lists, and O_TRUNC only to write");

    g_autofree struct bulkhead_file *made = g_new0(struct bulkhead_file, 1);
    made->volume = volume;
    made->access = access;
    made->write_flags = (flags & O_APPEND ? BH_IO_APPEND : 0) | (flags & O_SYNC ? BH_IO_SYNC : 0) |
                        (volume->user.uid != 0 ? BH_IO_UNPRIVILEGED : 0);
    made->references = 1;
    struct bh_actor actor = bh_actor_of(volume);
    rc = -ESTALE;
    for (int i = 0; rc == -ESTALE && i < BH_PATH_ATTEMPTS; i++)
        rc = try_open(&actor, path, flags, mode, made);
    if (rc < 0)
        return (int)bh_entry_result(rc, "open", path);
    bh_volume_add(volume, &volume->files, &made->head, BH_ENTRY_FILE);
    *file = g_steal_pointer(&made);
    return 0;
}

void bh_file_unref(struct bulkhead_file *file)
{
    if (--file->references)
        return;
    bh_volume_remove(file->volume, &file->volume->files, &file->head);
    bh_client_close(file->volume->client, file->handle);
    g_free(file);
}

int bulkhead_close(struct bulkhead_file *file)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, file, BH_ENTRY_FILE);
    if (rc < 0)
        return rc;
    struct bh_actor actor = bh_actor_of(file->volume);
    rc = bh_client_flush(actor.client, &actor.caller, file->handle, 0);
    bh_file_unref(file);
    return (int)bh_entry_result(rc, "keep the file's writes", NULL);
}

int bulkhead_fstat(struct bulkhead_file *file, struct bulkhead_attr *attr)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, file, BH_ENTRY_FILE);
    if (rc < 0)
        return rc;
    if (!attr)
        return bh_entry_refuse("give a place for the attributes");
    struct bh_actor actor = bh_actor_of(file->volume);
    struct bh_stat stat;
    rc = bh_client_getattr(actor.client, &actor.caller, file->ino, &stat);
    if (rc == 0)
        bh_attr_export(&stat.attr, attr);
    return (int)bh_entry_result(rc, "stat the file", NULL);
}

int bulkhead_ftruncate(struct bulkhead_file *file, uint64_t size)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, file, BH_ENTRY_FILE);
    if (rc < 0)
        return rc;
    struct bh_actor actor = bh_actor_of(file->volume);
    rc = bh_file_check_io(file, true, NULL, 0, size);
    return (int)bh_entry_result(rc < 0 ? rc : resize(&actor, file, size), "resize the file", NULL);
}

int bulkhead_fsync(struct bulkhead_file *file)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, file, BH_ENTRY_FILE);
    if (rc < 0)
        return rc;
    struct bh_actor actor = bh_actor_of(file->volume);
    rc = bh_client_sync_file(actor.client, &actor.caller, file->handle);
    return (int)bh_entry_result(rc, "sync the file", NULL);
}

int bulkhead_seal(struct bulkhead_file *file, char sha256[HASH_TEXT_BYTES])
{
    BH_ENTRY;
    int64_t result = bh_entry_check(&call, file, BH_ENTRY_FILE);
    if (result < 0)
        return (int)result;
    struct bh_actor actor = bh_actor_of(file->volume);
    g_autofree char *hash = NULL;
    result = bh_client_check(actor.client, file->handle)
                 ?: bh_client_seal(actor.client, &actor.caller, file->ino);
    if (result == 0 && sha256)
        result = bh_client_getxattr(actor.client, &actor.caller, file->ino, BH_XATTR_SHA256, &hash);
    if (hash)
        g_strlcpy(sha256, hash, HASH_TEXT_BYTES);
    return (int)bh_entry_result(MIN(result, 0), "seal the file", NULL);
}
