/* Attributes, extended ones and ACLs too. Only the lower inode caches them. */
#include <linux/namei.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>

#include "stack.h"

int bulkhead_permission(struct mnt_idmap *idmap, struct inode *inode, int mask)
{
	int error;

	/* Nothing keeps the lower inode during an RCU walk. */
	if (mask & MAY_NOT_BLOCK)
		return -ECHILD;
	error = inode_permission(idmap, bulkhead_inode(inode)->lower, mask);
	bulkhead_inode_refresh(inode);
	return error;
}

int bulkhead_getattr(struct mnt_idmap *idmap, const struct path *path, struct kstat *stat, u32 mask,
		     unsigned int flags)
{
	struct inode *inode = d_inode(path->dentry);
	struct path lower = bulkhead_lower_path(inode);
	int error = vfs_getattr_nosec(&lower, stat, mask, flags);

	if (error)
		return error;
	stat->dev = inode->i_sb->s_dev;
	bulkhead_inode_refresh(inode);
	if (S_ISREG(inode->i_mode) && !(flags & AT_STATX_DONT_SYNC))
		bulkhead_inode_grow(inode, stat->size);
	return 0;
}

static int set_lower(struct mnt_idmap *idmap, struct inode *inode, struct iattr wanted)
{
	struct inode *lower = bulkhead_inode(inode)->lower;
	int error;

	/* The VFS derived this mode from ours, and derives it again from the lower one. */
	if (wanted.ia_valid & (ATTR_KILL_SUID | ATTR_KILL_SGID))
		wanted.ia_valid &= ~ATTR_MODE;
	if ((wanted.ia_valid & ATTR_FILE) && S_ISREG(inode->i_mode))
		wanted.ia_file = bulkhead_file(wanted.ia_file)->lower;
	else
		wanted.ia_valid &= ~ATTR_FILE;
	if (down_write_killable(&lower->i_rwsem))
		return -EINTR;
	error = notify_change(idmap, bulkhead_anchor(inode), &wanted, NULL);
	inode_unlock(lower);
	bulkhead_inode_refresh(inode);
	return error;
}

int bulkhead_setattr(struct mnt_idmap *idmap, struct dentry *dentry, struct iattr *wanted)
{
	struct inode *inode = d_inode(dentry);
	int error;

	if (!S_ISREG(inode->i_mode))
		return set_lower(idmap, inode, *wanted);
	if (!(wanted->ia_valid & ATTR_SIZE)) {
		bulkhead_data_write_back(inode);
		return set_lower(idmap, inode, *wanted);
	}
	error = bulkhead_data_begin_change(inode);
	if (error)
		return error;
	error = set_lower(idmap, inode, *wanted);
	bulkhead_data_end_change(inode);
	if (!error)
		bulkhead_inode_grow(inode, wanted->ia_size);
	return error;
}

/* The VFS has made its checks and conversions on our inode, and must not make them twice. */
static int get_xattr(const struct xattr_handler *handler, struct dentry *dentry,
		     struct inode *inode, const char *name, void *value, size_t size)
{
	return __vfs_getxattr(bulkhead_anchor(inode), bulkhead_inode(inode)->lower, name, value,
			      size);
}

static int set_xattr(const struct xattr_handler *handler, struct mnt_idmap *idmap,
		     struct dentry *dentry, struct inode *inode, const char *name,
		     const void *value, size_t size, int flags)
{
	struct inode *lower = bulkhead_inode(inode)->lower;
	int error;

	if (down_write_killable(&lower->i_rwsem))
		return -EINTR;
	if (value)
		error = __vfs_setxattr(idmap, bulkhead_anchor(inode), lower, name, value, size,
				       flags);
	else
		error = __vfs_removexattr(idmap, bulkhead_anchor(inode), name);
	inode_unlock(lower);
	return error;
}

static const struct xattr_handler any_xattr = {
	.prefix = "",
	.get = get_xattr,
	.set = set_xattr,
};

const struct xattr_handler *bulkhead_xattr_handlers[] = { &any_xattr, NULL };

ssize_t bulkhead_listxattr(struct dentry *dentry, char *names, size_t size)
{
	return vfs_listxattr(bulkhead_anchor(d_inode(dentry)), names, size);
}

#if BULKHEAD_ACL_OPERATIONS
struct posix_acl *bulkhead_get_acl(struct mnt_idmap *idmap, struct dentry *dentry, int type)
{
	return vfs_get_acl(idmap, bulkhead_anchor(d_inode(dentry)), posix_acl_xattr_name(type));
}

int bulkhead_set_acl(struct mnt_idmap *idmap, struct dentry *dentry, struct posix_acl *acl,
		     int type)
{
	struct dentry *lower = bulkhead_anchor(d_inode(dentry));

	return acl ? vfs_set_acl(idmap, lower, posix_acl_xattr_name(type), acl) :
		     vfs_remove_acl(idmap, lower, posix_acl_xattr_name(type));
}
#endif

static const char *get_link(struct dentry *dentry, struct inode *inode, struct delayed_call *done)
{
	return dentry ? vfs_get_link(bulkhead_anchor(inode), done) : ERR_PTR(-ECHILD);
}

const struct inode_operations bulkhead_inode_operations = {
	.permission = bulkhead_permission,
	.getattr = bulkhead_getattr,
	.setattr = bulkhead_setattr,
	.listxattr = bulkhead_listxattr,
#if BULKHEAD_ACL_OPERATIONS
	.get_acl = bulkhead_get_acl,
	.set_acl = bulkhead_set_acl,
#endif
};

const struct inode_operations bulkhead_link_inode_operations = {
	.get_link = get_link,
	.getattr = bulkhead_getattr,
	.setattr = bulkhead_setattr,
	.listxattr = bulkhead_listxattr,
};
