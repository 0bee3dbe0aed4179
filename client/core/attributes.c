#include "client/core/attributes.h"

#include "client/core/acl.h"
#include "client/core/acquire.h"
#include "client/core/extent_limits.h"
#include "client/core/handle.h"
#include "client/core/past.h"
#include "client/core/session.h"
#include "client/core/submit.h"
#include "client/core/write_once.h"
#include "client/core/xattr_set.h"

#define CAPABILITY_XATTR "security.capability"
/* There is no table of inodes to run out of. */
#define FREE_INODES (UINT64_C(1) << 32)

static int refresh_to_describe(struct bh_inode *inode, struct bh_caller *caller)
{
    bh_tally_lookup(inode->client->options.tally, BH_TALLY_ATTRIBUTES,
                    bh_lease_covers(&inode->lease, BH_USE_READ));
    return bh_refresh(inode, caller, BH_USE_READ);
}

int bh_attributes_give(struct bh_inode *inode, struct bh_caller *caller, struct bh_stat *stat)
{
    inode->looked_up_ms = bh_now_ms();
    int rc = refresh_to_describe(inode, caller);
    if (rc < 0)
        return rc;
    bh_inode_describe(inode, stat);
    bh_inode_told(inode, stat);
    inode->outer_references++;
    return 0;
}

int bh_client_getattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                      struct bh_stat *stat)
{
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    int rc = refresh_to_describe(inode, caller);
    if (rc < 0)
        return rc;
    inode->outer_acl_current = true;
    bh_inode_describe(inode, stat);
    bh_inode_told(inode, stat);
    return 0;
}

struct setattr {
    struct bh_inode *inode;
    struct bh_handle *handle;
    uint32_t flags;
    const struct stat *wanted;
};

static void set_time(const Bh__Op *op, struct timespec time, int64_t *sec, uint32_t *nsec)
{
    *sec = time.tv_nsec == UTIME_NOW ? op->time_sec : time.tv_sec;
    *nsec = time.tv_nsec == UTIME_NOW ? op->time_nsec : (uint32_t)time.tv_nsec;
}

int bh_attributes_fit_acl(GArray *set, uint32_t mode)
{
    const struct bh_xattr *acl = bh_xattrs_find(set, BH_ACL_ACCESS);
    if (!acl)
        return 0;
    if (bh_acl_to_mode(acl->value, acl->length, &(uint32_t){0}) < 0)
        return -EIO;
    bh_acl_from_mode(acl->value, acl->length, mode);
    return 1;
}

static int follow_mode_in_acl(const struct bh_inode *inode, struct bh_change *change)
{
    g_autoptr(GArray) set = NULL;
    int rc = bh_xattrs_load(inode, &set) ?: bh_attributes_fit_acl(set, change->attr.mode);
    return rc <= 0 ? rc : bh_xattrs_replace(inode, set, change);
}

/* FUSE leaves setgid on a file that its group cannot run, where other file systems take it. */
static void drop_outsiders_setgid(const Bh__Attr *old, struct bh_caller *caller,
                                  struct bh_change *change)
{
    uint32_t causes = BH__OP__FLAG__SET_SIZE | BH__OP__FLAG__SET_UID | BH__OP__FLAG__SET_GID;
    if (!(change->op.flags & causes) || !S_ISREG(old->mode) || !(old->mode & S_ISGID) ||
        caller->uid == 0 || caller->in_group(caller, old->gid))
        return;
    if (!(change->op.flags & BH__OP__FLAG__SET_MODE))
        change->attr.mode = change->old_mode = old->mode;
    change->attr.mode &= ~(uint32_t)S_ISGID;
    change->op.flags |= BH__OP__FLAG__SET_MODE;
}

static int prepare_setattr(G_GNUC_UNUSED struct bh_client *client, struct bh_caller *caller,
                           struct bh_change *change, void *context)
{
    const struct setattr *setattr = context;
    const struct stat *wanted = setattr->wanted;
    struct bh_inode *inode = setattr->inode;
    int rc = bh_refresh(inode, caller, BH_USE_ANY);
    if (rc == 0 && setattr->handle)
        rc = bh_handle_check(setattr->handle);
    if (rc < 0)
        return rc;
    if ((setattr->flags & BH__OP__FLAG__SET_SIZE) &&
        (!S_ISREG(inode->attr.mode) || wanted->st_size < 0))
        return S_ISDIR(inode->attr.mode) ? -EISDIR : -EINVAL;

    Bh__Attr *attr = &change->attr;
    change->op.ino = inode->ino;
    change->op.type = inode->attr.mode & S_IFMT;
    change->op.flags = setattr->flags;
    attr->mode = wanted->st_mode;
    attr->uid = wanted->st_uid;
    attr->gid = wanted->st_gid;
    attr->size = (uint64_t)wanted->st_size;
    set_time(&change->op, wanted->st_atim, &attr->atime_sec, &attr->atime_nsec);
    set_time(&change->op, wanted->st_mtim, &attr->mtime_sec, &attr->mtime_nsec);
    rc = bh_write_once_check_setattr(inode, caller, setattr->handle, &change->op);
    if (rc != 0)
        return rc;
    drop_outsiders_setgid(&inode->attr, caller, change);
    return setattr->flags & BH__OP__FLAG__SET_MODE ? follow_mode_in_acl(inode, change) : 0;
}

struct truncation {
    struct setattr setattr;
    struct bh_caller *caller;
};

static int truncate_to(void *context, uint64_t size, G_GNUC_UNUSED uint64_t end)
{
    const struct truncation *truncation = context;
    struct setattr step = truncation->setattr;
    struct stat wanted = *step.wanted;
    wanted.st_size = (off_t)size;
    step.wanted = &wanted;
    return bh_submit(step.inode->client, truncation->caller, BH__OP__KIND__SETATTR, prepare_setattr,
                     &step);
}

static int submit_setattr(struct bh_caller *caller, struct setattr setattr)
{
    if (!(setattr.flags & BH__OP__FLAG__SET_SIZE) || setattr.wanted->st_size < 0)
        return bh_submit(setattr.inode->client, caller, BH__OP__KIND__SETATTR, prepare_setattr,
                         &setattr);
    return bh_extent_limits_cut(setattr.inode, caller, (uint64_t)setattr.wanted->st_size,
                                BH_FILE_MAX_BYTES, truncate_to,
                                &(struct truncation){setattr, caller});
}

int bh_client_setattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                      struct bh_handle *handle, uint32_t flags, const struct stat *wanted,
                      struct bh_stat *stat)
{
    if (bh_is_alias(ino))
        return -EROFS;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    int rc =
        flags == BH__OP__FLAG__SET_MODE ? bh_write_once_chmod(inode, caller, wanted->st_mode) : 0;
    if (rc == 0)
        rc = submit_setattr(caller, (struct setattr){inode, handle, flags, wanted});
    if (rc < 0)
        return rc;
    /*
     * The attributes are as the change left them, with a lease or without. The kernel takes this
     * reply even if an invalidation overtook it, so it may not keep it.
     */
    bh_inode_describe(inode, stat);
    stat->attr_ms = 0;
    return 0;
}

struct privileges {
    struct bh_inode *inode;
    bool unprivileged;
    bool dropped;
};

static uint32_t bits_to_drop(const struct privileges *privileges, struct bh_caller *caller)
{
    const Bh__Attr *attr = &privileges->inode->attr;
    if (!privileges->unprivileged)
        return 0;
    bool setgid =
        (attr->mode & S_ISGID) && ((attr->mode & S_IXGRP) || !caller->in_group(caller, attr->gid));
    return (attr->mode & S_ISUID) | (setgid ? S_ISGID : 0);
}

static int prepare_drop(G_GNUC_UNUSED struct bh_client *client, struct bh_caller *caller,
                        struct bh_change *change, void *context)
{
    struct privileges *privileges = context;
    struct bh_inode *inode = privileges->inode;
    g_autoptr(GArray) set = NULL;
    int rc = bh_refresh(inode, caller, BH_USE_ANY);
    if (rc == 0)
        rc = bh_xattrs_load(inode, &set);
    if (rc < 0)
        return rc;

    change->op.ino = inode->ino;
    change->op.type = S_IFREG;
    change->old_mode = inode->attr.mode;
    change->attr.mode = inode->attr.mode & ~bits_to_drop(privileges, caller);
    if (change->attr.mode != inode->attr.mode)
        change->op.flags = BH__OP__FLAG__SET_MODE;
    if (bh_xattrs_find(set, CAPABILITY_XATTR)) {
        bh_xattrs_put(set, CAPABILITY_XATTR, NULL, 0);
        rc = bh_xattrs_replace(inode, set, change);
    } else {
        inode->plain_xattr_version = inode->attr.xattr_version + 1;
    }
    privileges->dropped = change->op.flags != 0;
    return rc < 0 ? rc : !privileges->dropped;
}

int bh_attributes_drop_privileges(struct bh_inode *inode, struct bh_caller *caller,
                                  bool unprivileged)
{
    struct bh_client *client = inode->client;
    struct privileges privileges = {inode, unprivileged, false};
    if (bh_is_alias(inode->ino))
        return -EROFS;
    int rc = 0;
    /* Asking for READ would recall the other writers. */
    if (!bh_inode_covers(inode, BH_USE_ANY) &&
        (rc = bh_pin(inode, caller, BH_USE_WRITE, NULL)) == 0)
        bh_unpin(inode);
    if (rc < 0 || (!bits_to_drop(&privileges, caller) &&
                   (!inode->xattrs.len || inode->plain_xattr_version > inode->attr.xattr_version)))
        return rc;

    rc = bh_submit(client, caller, BH__OP__KIND__SETATTR, prepare_drop, &privileges);
    if (rc == 0 && privileges.dropped) {
        bh_unlock(client);
        client->options.outer.drop_attr(client->options.outer.context, inode->ino);
        bh_lock(client);
    }
    return rc;
}

int bh_client_statfs(struct bh_client *client, struct bh_caller *caller, struct statvfs *status)
{
    BH_LOCKED(client);
    /* `df` should not hang on an MDS that is known to be away. */
    int rc =
        client->session.channel || client->volume_gone ? bh_session_refresh(client, caller) : 0;
    if (rc < 0)
        return rc;
    const Bh__Usage *usage = &client->usage;
    uint64_t total_bytes = usage->capacity_bytes;
    uint64_t free_bytes = usage->free_bytes;
    uint64_t available_bytes = free_bytes;
    if (usage->quota_bytes) {
        total_bytes = usage->quota_bytes;
        free_bytes = total_bytes - MIN(usage->quota_used_bytes, total_bytes);
        available_bytes = MIN(available_bytes, free_bytes);
    }
    uint64_t total_inodes = usage->inodes + FREE_INODES;
    uint64_t free_inodes = FREE_INODES;
    if (usage->quota_inodes) {
        total_inodes = usage->quota_inodes;
        free_inodes = total_inodes - MIN(usage->quota_used_inodes, total_inodes);
    }
    *status = (struct statvfs){
        .f_bsize = BH_UNIT_BYTES,
        .f_frsize = BH_UNIT_BYTES,
        .f_blocks = total_bytes / BH_UNIT_BYTES,
        .f_bfree = free_bytes / BH_UNIT_BYTES,
        .f_bavail = available_bytes / BH_UNIT_BYTES,
        .f_files = total_inodes,
        .f_ffree = free_inodes,
        .f_favail = free_inodes,
        .f_namemax = BH_NAME_MAX_BYTES,
    };
    return 0;
}
