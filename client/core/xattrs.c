/* The calls on extended attributes. */
#include "client/core/acl.h"
#include "client/core/acquire.h"
#include "client/core/mount_xattrs.h"
#include "client/core/past.h"
#include "client/core/submit.h"
#include "client/core/write_once.h"
#include "client/core/xattr_set.h"
#include "common/write_once.h"

#include <string.h>
#include <sys/xattr.h>

static bool is_supported(const char *name)
{
    return g_str_has_prefix(name, "user.") || g_str_has_prefix(name, "security.") ||
           g_str_has_prefix(name, "trusted.") || strcmp(name, BH_ACL_ACCESS) == 0 ||
           strcmp(name, BH_ACL_DEFAULT) == 0;
}

static int load(struct bh_inode *inode, struct bh_caller *caller, GArray **set)
{
    int rc = bh_refresh(inode, caller, BH_USE_ANY);
    return rc < 0 ? rc : bh_xattrs_load(inode, set);
}

/* "SNAPSHOT INODE" as the MDS numbers them, for `bulkhead du`. It is never listed. */
static ssize_t describe_place(struct bh_client *client, uint64_t ino, char **value)
{
    BH_LOCKED(client);
    /* The MDS has no inode for .snapshots itself. */
    struct bh_original original =
        ino == BH_SNAPSHOTS_INO ? (struct bh_original){0} : bh_past_original(client, ino);
    *value = g_strdup_printf("%" PRIu64 " %" PRIu64, original.snapshot, original.ino);
    return (ssize_t)strlen(*value);
}

ssize_t bh_client_getxattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                           const char *name, char **value)
{
    if (g_str_equal(name, "system.bulkhead.place"))
        return describe_place(client, ino, value);
    if (bh_mount_xattrs_has(name))
        return bh_mount_xattrs_get(client, ino, name, value);
    if (!is_supported(name))
        return -EOPNOTSUPP;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    if (bh_write_once_shows(name))
        return bh_write_once_show(inode, caller, name, value);
    g_autoptr(GArray) set = NULL;
    int rc = load(inode, caller, &set);
    if (rc < 0)
        return rc;
    struct bh_xattr *xattr = bh_xattrs_find(set, name);
    if (!xattr)
        return -ENODATA;
    *value = (char *)g_steal_pointer(&xattr->value);
    return (ssize_t)xattr->length;
}

ssize_t bh_client_listxattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                            char **names)
{
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    g_autoptr(GArray) set = NULL;
    int rc = load(inode, caller, &set);
    if (rc < 0)
        return rc;
    GString *list = g_string_new(NULL);
    for (size_t i = 0; i < set->len; i++) {
        const char *name = g_array_index(set, struct bh_xattr, i).name;
        if (is_supported(name) && (caller->uid == 0 || !g_str_has_prefix(name, "trusted.")))
            g_string_append_len(list, name, (gssize)strlen(name) + 1);
    }
    ssize_t length = (ssize_t)list->len;
    *names = g_string_free(list, false);
    return length;
}

struct setxattr {
    struct bh_inode *inode;
    const char *name;
    const void *value;
    size_t length;
    int flags;
};

/* An access ACL sets the mode, and is not kept if it says no more. Returns whether to keep it. */
static int take_acl(const struct setxattr *wanted, struct bh_caller *caller,
                    struct bh_change *change)
{
    const Bh__Attr *attr = &wanted->inode->attr;
    uint32_t mode = attr->mode;
    int rc = bh_acl_to_mode(wanted->value, wanted->length, &mode);
    if (rc < 0 || strcmp(wanted->name, BH_ACL_DEFAULT) == 0)
        return rc < 0 ? rc : 1;
    if ((mode & S_ISGID) && caller->uid != 0 && !caller->in_group(caller, attr->gid))
        mode &= ~(uint32_t)S_ISGID;
    change->op.flags |= BH__OP__FLAG__SET_MODE;
    change->attr.mode = mode;
    return rc;
}

static int prepare_setxattr(G_GNUC_UNUSED struct bh_client *client, struct bh_caller *caller,
                            struct bh_change *change, void *context)
{
    const struct setxattr *wanted = context;
    g_autoptr(GArray) set = NULL;
    int rc = load(wanted->inode, caller, &set);
    if (rc < 0)
        return rc;
    bool is_acl = g_str_has_prefix(wanted->name, "system.");
    const struct bh_xattr *old = bh_xattrs_find(set, wanted->name);
    if (old && (wanted->flags & XATTR_CREATE))
        return -EEXIST;
    if (!old && !wanted->value)
        return is_acl ? 1 : -ENODATA;
    if (!old && (wanted->flags & XATTR_REPLACE))
        return -ENODATA;
    if (bh_write_once_is_sealed(wanted->inode))
        return old && wanted->value && old->length == wanted->length &&
                       memcmp(old->value, wanted->value, wanted->length) == 0
                   ? 1
                   : -EPERM;

    int keep = is_acl && wanted->value ? take_acl(wanted, caller, change) : 1;
    if (keep < 0)
        return keep;
    bh_xattrs_put(set, wanted->name, keep ? wanted->value : NULL, wanted->length);
    change->op.ino = wanted->inode->ino;
    change->op.type = wanted->inode->attr.mode & S_IFMT;
    return bh_xattrs_replace(wanted->inode, set, change);
}

int bh_client_setxattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                       const char *name, const void *value, size_t length, int flags)
{
    if (bh_is_alias(ino))
        return -EROFS;
    if (value && g_str_equal(name, BH_XATTR_SEAL))
        return bh_client_seal(client, caller, ino);
    if (!is_supported(name))
        return -EOPNOTSUPP;
    if (bh_write_once_shows(name))
        return -EPERM;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    return bh_submit(client, caller, BH__OP__KIND__SETATTR, prepare_setxattr,
                     &(struct setxattr){inode, name, value, length, flags});
}
