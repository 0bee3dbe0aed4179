#include "client/core/squash.h"

#include "client/core/access.h"
#include "client/core/acl.h"
#include "client/core/acquire.h"
#include "client/core/attributes.h"
#include "client/core/xattr_set.h"

#include <unistd.h>

#define FLAG(name) BH__OP__FLAG__SET_##name

static bool in_group(void *caller, uint32_t gid)
{
    return ((struct bh_caller *)caller)->in_group(caller, gid);
}

static struct bh_user user_of(struct bh_caller *caller)
{
    return (struct bh_user){caller->uid, caller->gid, .in_group = in_group, .context = caller};
}

static struct stat stat_of(const struct bh_inode *inode)
{
    return (struct stat){
        .st_mode = inode->attr.mode, .st_uid = inode->attr.uid, .st_gid = inode->attr.gid};
}

static int may(struct bh_inode *inode, struct bh_caller *caller, unsigned wanted)
{
    int rc = bh_refresh(inode, caller, BH_USE_ANY);
    if (rc < 0)
        return rc;
    struct stat attr = stat_of(inode);
    /* Finding a caller's groups is slow. They matter to others only through group 0, or an ACL. */
    bool squashing_matters = caller->squashed || attr.st_gid == 0;
    bool all_may = !(wanted & ~(attr.st_mode & attr.st_mode >> 3 & attr.st_mode >> 6));
    if (!inode->xattrs.len && (all_may || !squashing_matters))
        return 0;
    g_autoptr(GArray) set = NULL;
    rc = bh_xattrs_load(inode, &set);
    if (rc < 0)
        return rc;
    const struct bh_xattr *acl = bh_xattrs_find(set, BH_ACL_ACCESS);
    struct bh_user user = user_of(caller);
    if (!acl && (all_may || !squashing_matters))
        return 0;
    return bh_user_may(&user, &attr, acl ? acl->value : NULL, acl ? acl->length : 0, wanted)
               ? 0
               : -EACCES;
}

int bh_squash_check(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                    unsigned wanted)
{
    if (!client->root_squash)
        return 0;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    return may(inode, caller, wanted);
}

bool bh_squash_anyone_may_search(struct bh_client *client, uint64_t directory)
{
    if (!client->root_squash)
        return true;
    BH_LOCKED(client);
    const struct bh_inode *inode = bh_inode_find(client, directory);
    g_autoptr(GArray) set = NULL;
    return inode && bh_inode_covers(inode, BH_USE_ANY) && (inode->attr.mode & 0111) == 0111 &&
           bh_xattrs_load(inode, &set) == 0 && !bh_xattrs_find(set, BH_ACL_ACCESS);
}

static int may_write(struct bh_inode *inode, struct bh_caller *caller, unsigned wanted)
{
    int rc = may(inode, caller, wanted);
    bool privileged = S_ISREG(inode->attr.mode) && (inode->attr.mode & (S_ISUID | S_ISGID));
    return rc == 0 && caller->squashed && privileged
               ? bh_attributes_drop_privileges(inode, caller, true)
               : rc;
}

int bh_squash_check_write(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                          unsigned wanted)
{
    if (!client->root_squash)
        return 0;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    return may_write(inode, caller, wanted);
}

int bh_squash_check_create(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                           uint32_t *mode)
{
    if (!client->root_squash)
        return 0;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *directory = bh_inode_get(client, parent);
    int rc = may(directory, caller, W_OK | X_OK);
    if (rc == 0 && caller->squashed && (S_ISCHR(*mode) || S_ISBLK(*mode)))
        return -EPERM;
    if (rc == 0 && (*mode & S_ISGID) && !S_ISDIR(*mode) && (directory->attr.mode & S_ISGID) &&
        !caller->in_group(caller, directory->attr.gid))
        *mode &= ~(uint32_t)S_ISGID;
    return rc;
}

/* As Linux does with fs.protected_hardlinks. */
int bh_squash_check_link(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                         uint64_t parent)
{
    int rc = bh_squash_check(client, caller, parent, W_OK | X_OK);
    if (rc < 0 || !caller->squashed)
        return rc;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    rc = may(inode, caller, R_OK | W_OK);
    if (rc < 0 && rc != -EACCES)
        return rc;
    bool plain = S_ISREG(inode->attr.mode) && !(inode->attr.mode & (S_ISUID | S_ISGID));
    return inode->attr.uid == caller->uid || (rc == 0 && plain) ? 0 : -EPERM;
}

int bh_squash_check_name(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                         const char *name, bool moves)
{
    if (!client->root_squash)
        return 0;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *directory = bh_inode_get(client, parent);
    int rc = may(directory, caller, W_OK | X_OK);
    struct stat above = stat_of(directory);
    struct bh_target target = {0};
    if (rc == 0 && (moves || (above.st_mode & S_ISVTX)))
        rc = bh_resolve(directory, caller, name, &target);
    if (rc < 0 || !target.ino)
        return rc;
    BH_HELD struct bh_inode *inode = bh_inode_get(client, target.ino);
    /* Moving a directory changes its "..". */
    rc = may(inode, caller, moves && S_ISDIR(target.type) ? W_OK : 0);
    struct stat attr = stat_of(inode);
    struct bh_user user = user_of(caller);
    return rc == 0 && !bh_user_may_remove(&user, &above, &attr) ? -EPERM : rc;
}

static int may_set_as_nobody(struct bh_inode *inode, struct bh_caller *caller, uint32_t flags,
                             const struct stat *wanted)
{
    if ((flags & FLAG(UID)) && wanted->st_uid != inode->attr.uid)
        return -EPERM;
    if (inode->attr.uid == caller->uid)
        return 0;
    /* The kernel adds times of its own to a truncation. */
    bool times = (flags & (FLAG(ATIME) | FLAG(MTIME))) && !(flags & FLAG(SIZE));
    bool chosen = ((flags & FLAG(ATIME)) && wanted->st_atim.tv_nsec != UTIME_NOW) ||
                  ((flags & FLAG(MTIME)) && wanted->st_mtim.tv_nsec != UTIME_NOW);
    if ((flags & (FLAG(MODE) | FLAG(UID) | FLAG(GID))) || (times && chosen))
        return -EPERM;
    return times ? may(inode, caller, W_OK) : 0;
}

int bh_squash_check_setattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                            bool opened, uint32_t flags, struct stat *wanted)
{
    if (!client->root_squash)
        return 0;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    int rc = flags & FLAG(SIZE) ? may_write(inode, caller, opened ? 0 : W_OK) : 0;
    if (rc == 0)
        rc = bh_refresh(inode, caller, BH_USE_ANY);
    if (rc < 0)
        return rc;
    uint32_t gid = flags & FLAG(GID) ? wanted->st_gid : inode->attr.gid;
    /* The MDS evicts a client that names root as an owner, even of what is root's already. */
    if (((flags & FLAG(UID)) && wanted->st_uid == 0) ||
        (gid != inode->attr.gid && !caller->in_group(caller, gid)))
        return -EPERM;
    if ((flags & FLAG(MODE)) && (wanted->st_mode & S_ISGID) && !caller->in_group(caller, gid))
        wanted->st_mode &= ~(mode_t)S_ISGID;
    return caller->squashed ? may_set_as_nobody(inode, caller, flags, wanted) : 0;
}

int bh_squash_check_xattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                          const char *name, unsigned wanted)
{
    if (!client->root_squash)
        return 0;
    if (g_str_has_prefix(name, "trusted."))
        return wanted == R_OK ? -ENODATA : -EPERM;
    bool users = g_str_has_prefix(name, "user.");
    if (!users && (wanted == R_OK || !caller->squashed))
        return 0;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    int rc = may(inode, caller, users ? wanted : 0);
    bool sticky = S_ISDIR(inode->attr.mode) && (inode->attr.mode & S_ISVTX);
    bool for_owner = wanted == W_OK && (!users || sticky);
    return rc == 0 && (g_str_has_prefix(name, "security.") ||
                       (for_owner && inode->attr.uid != caller->uid))
               ? -EPERM
               : rc;
}
