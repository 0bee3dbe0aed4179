/* Owners, times, xattrs and modes. */
#include "tools/cli/import/import.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/xattr.h>
#include <string.h>
#include <sys/xattr.h>

/* The calls on xattrs take no directory, but this path leads through one. NULL if it is open. */
static char *path_of(struct bh_import_node node)
{
    return node.name ? g_strdup_printf("/proc/self/fd/%d/%s", node.fd, node.name) : NULL;
}

static int change_owner(struct bh_import_node node, uid_t uid, gid_t gid)
{
    int rc = node.name ? fchownat(node.fd, node.name, uid, gid, AT_SYMLINK_NOFOLLOW)
                       : fchown(node.fd, uid, gid);
    return rc < 0 ? -errno : 0;
}

/* Takes from `mode` the bits that would give away the rights of whoever imports. */
static int copy_owner(struct bh_import_pass *pass, const struct bh_import_attributes *attributes,
                      mode_t *mode)
{
    const struct stat *source = attributes->source;
    int rc = attributes->owned ? 0 : change_owner(attributes->to, source->st_uid, source->st_gid);
    if (rc != -EPERM && rc != -EINVAL) /* the latter for an id that a container lacks */
        return rc;
    pass->counts.owners_not_kept++;
    change_owner(attributes->to, (uid_t)-1, source->st_gid);
    if (!S_ISDIR(source->st_mode))
        *mode &= ~(mode_t)(S_ISUID | S_ISGID);
    return 0;
}

static int excuse(struct bh_import_pass *pass, int result)
{
    if (result >= 0)
        return 0;
    if (errno != EPERM && errno != EACCES && errno != EOPNOTSUPP)
        return -errno;
    pass->counts.attributes_not_kept++;
    return 0;
}

static int copy_xattr(struct bh_import_pass *pass, const struct bh_import_attributes *attributes,
                      const char *name)
{
    g_autofree char *from = path_of(attributes->from);
    g_autofree char *to = path_of(attributes->to);
    g_autofree char *value = g_malloc(XATTR_SIZE_MAX);
    ssize_t length = from ? lgetxattr(from, name, value, XATTR_SIZE_MAX)
                          : fgetxattr(attributes->from.fd, name, value, XATTR_SIZE_MAX);
    if (length < 0)
        return -errno;
    int rc = excuse(pass, to ? lsetxattr(to, name, value, (size_t)length, 0)
                             : fsetxattr(attributes->to.fd, name, value, (size_t)length, 0));
    return rc == -ENOSPC ? -E2BIG : rc; /* it is the inode that has no room */
}

static void remove_xattr(struct bh_import_node node, const char *name)
{
    g_autofree char *path = path_of(node);
    if (path)
        lremovexattr(path, name);
    else
        fremovexattr(node.fd, name);
}

static ssize_t list_xattrs(struct bh_import_node node, char *names, size_t room)
{
    g_autofree char *path = path_of(node);
    ssize_t length = path ? llistxattr(path, names, room) : flistxattr(node.fd, names, room);
    return length >= 0 ? length : errno == EOPNOTSUPP ? 0 : -errno;
}

static int copy_xattrs(struct bh_import_pass *pass, const struct bh_import_attributes *attributes)
{
    if (attributes->got_acls)
        remove_xattr(attributes->to, XATTR_NAME_POSIX_ACL_ACCESS);
    if (attributes->got_acls && S_ISDIR(attributes->source->st_mode))
        remove_xattr(attributes->to, XATTR_NAME_POSIX_ACL_DEFAULT);
    ssize_t length = list_xattrs(attributes->from, NULL, 0);
    if (length <= 0)
        return (int)length;
    g_autofree char *names = g_malloc(XATTR_LIST_MAX + 1);
    length = list_xattrs(attributes->from, names, XATTR_LIST_MAX);
    int rc = (int)MIN(length, 0);
    names[MAX(length, 0)] = '\0';
    bool has_acl = false;
    for (const char *name = names; rc == 0 && name < names + length; name += strlen(name) + 1) {
        if (g_str_equal(name, XATTR_NAME_POSIX_ACL_ACCESS))
            has_acl = true;
        else
            rc = copy_xattr(pass, attributes, name);
    }
    /* It sets the mode, which may forbid the others. */
    return rc == 0 && has_acl ? copy_xattr(pass, attributes, XATTR_NAME_POSIX_ACL_ACCESS) : rc;
}

/* A new owner clears capabilities and setuid, and in a write-once volume a mode can seal. */
int bh_import_attributes_copy(struct bh_import_directory *directory, const char *name,
                              const struct bh_import_attributes *attributes)
{
    struct bh_import_pass *pass = directory->pass;
    struct bh_import_node to = attributes->to;
    const struct stat *source = attributes->source;
    mode_t mode = source->st_mode & ALLPERMS;
    int rc = copy_owner(pass, attributes, &mode);
    if (rc < 0)
        return bh_import_fail_writing(directory, name, rc, "cannot set its copy's owner");

    const struct timespec times[] = {source->st_atim, source->st_mtim};
    rc = excuse(pass, to.name ? utimensat(to.fd, to.name, times, AT_SYMLINK_NOFOLLOW)
                              : futimens(to.fd, times));
    if (rc < 0)
        return bh_import_fail_writing(directory, name, rc, "cannot set its copy's times");
    if (attributes->has_mode)
        return 0;

    rc = copy_xattrs(pass, attributes);
    if (rc < 0)
        return bh_import_fail_writing(directory, name, rc, "cannot copy its xattrs");
    if (!S_ISLNK(source->st_mode))
        rc = excuse(pass, to.name ? fchmodat(to.fd, to.name, mode, AT_SYMLINK_NOFOLLOW)
                                  : fchmod(to.fd, mode));
    return rc < 0 ? bh_import_fail_writing(directory, name, rc, "cannot set its copy's mode") : 0;
}
