/*
 * Changing directories. Each change goes by name, whatever inode that has come to mean, as it does
 * with FUSE. The lower VFS call checks it again, and revalidation corrects our dentries.
 */
#include <linux/namei.h>

#include "stack.h"

/* Under the lower parent's lock. The VFS has just had it revalidated, so a cached one will do. */
static struct dentry *lower_of(struct inode *dir, const struct dentry *dentry)
{
	struct qstr name = QSTR_INIT(dentry->d_name.name, dentry->d_name.len);

	return d_hash_and_lookup(bulkhead_anchor(dir), &name) ?:
		       lookup_one_len(name.name, bulkhead_anchor(dir), name.len);
}

static struct inode *lower_inode(struct inode *inode)
{
	return bulkhead_inode(inode)->lower;
}

/* Locks the lower directory, unless it fails. */
static struct dentry *begin(struct inode *dir, const struct dentry *dentry)
{
	struct dentry *lower;

	if (down_write_killable_nested(&lower_inode(dir)->i_rwsem, I_MUTEX_PARENT))
		return ERR_PTR(-EINTR);
	lower = lower_of(dir, dentry);
	if (IS_ERR(lower))
		inode_unlock(lower_inode(dir));
	return lower;
}

static int end_making(struct inode *dir, struct dentry *dentry, struct dentry *lower, int error)
{
	inode_unlock(lower_inode(dir));
	if (!error)
		error = bulkhead_instantiate(dentry, lower);
	dput(lower);
	return error;
}

static int end_removing(struct inode *dir, struct dentry *dentry, struct dentry *lower, int error)
{
	inode_unlock(lower_inode(dir));
	dput(lower);
	bulkhead_inode_refresh(d_inode(dentry));
	return error;
}

/* Only for mknod(2): open(2) has bulkhead_atomic_open. */
static int make_file(struct mnt_idmap *idmap, struct inode *dir, struct dentry *dentry,
		     umode_t mode, bool exclusive)
{
	struct dentry *lower = begin(dir, dentry);

	if (IS_ERR(lower))
		return PTR_ERR(lower);
	return end_making(dir, dentry, lower,
			  vfs_create(idmap, lower_inode(dir), lower, mode, exclusive));
}

static int make_node(struct mnt_idmap *idmap, struct inode *dir, struct dentry *dentry,
		     umode_t mode, dev_t device)
{
	struct dentry *lower = begin(dir, dentry);

	if (IS_ERR(lower))
		return PTR_ERR(lower);
	return end_making(dir, dentry, lower,
			  vfs_mknod(idmap, lower_inode(dir), lower, mode, device));
}

static int make_directory(struct mnt_idmap *idmap, struct inode *dir, struct dentry *dentry,
			  umode_t mode)
{
	struct dentry *lower = begin(dir, dentry);

	if (IS_ERR(lower))
		return PTR_ERR(lower);
	return end_making(dir, dentry, lower, vfs_mkdir(idmap, lower_inode(dir), lower, mode));
}

static int make_symlink(struct mnt_idmap *idmap, struct inode *dir, struct dentry *dentry,
			const char *target)
{
	struct dentry *lower = begin(dir, dentry);

	if (IS_ERR(lower))
		return PTR_ERR(lower);
	return end_making(dir, dentry, lower, vfs_symlink(idmap, lower_inode(dir), lower, target));
}

static int make_link(struct dentry *old, struct inode *dir, struct dentry *dentry)
{
	struct dentry *lower = begin(dir, dentry);

	if (IS_ERR(lower))
		return PTR_ERR(lower);
	return end_making(dir, dentry, lower,
			  vfs_link(bulkhead_anchor(d_inode(old)), &nop_mnt_idmap, lower_inode(dir),
				   lower, NULL));
}

static int remove_file(struct inode *dir, struct dentry *dentry)
{
	struct dentry *lower = begin(dir, dentry);

	if (IS_ERR(lower))
		return PTR_ERR(lower);
	return end_removing(dir, dentry, lower,
			    vfs_unlink(&nop_mnt_idmap, lower_inode(dir), lower, NULL));
}

static int remove_directory(struct inode *dir, struct dentry *dentry)
{
	struct dentry *lower = begin(dir, dentry);

	if (IS_ERR(lower))
		return PTR_ERR(lower);
	return end_removing(dir, dentry, lower, vfs_rmdir(&nop_mnt_idmap, lower_inode(dir), lower));
}

/* What vfs_rename leaves to its caller. The lower tree need not have the shape of ours. */
static int check_rename(const struct renamedata *lower, const struct dentry *trap)
{
	if (IS_ERR(lower->new_dentry))
		return PTR_ERR(lower->new_dentry);
	/* Looking one up has moved the other. */
	if (lower->old_dentry == lower->new_dentry)
		return -ESTALE;
	if (d_is_negative(lower->old_dentry))
		return -ENOENT;
	if ((lower->flags & RENAME_NOREPLACE) && d_is_positive(lower->new_dentry))
		return -EEXIST;
	if ((lower->flags & RENAME_EXCHANGE) && d_is_negative(lower->new_dentry))
		return -ENOENT;
	if (lower->old_dentry == trap)
		return -EINVAL;
	if (lower->new_dentry == trap)
		return lower->flags & RENAME_EXCHANGE ? -EINVAL : -ENOTEMPTY;
	return 0;
}

static int rename(struct mnt_idmap *idmap, struct inode *old_dir, struct dentry *old,
		  struct inode *new_dir, struct dentry *new, unsigned int flags)
{
	struct renamedata lower = {
		.old_mnt_idmap = idmap,
		.old_dir = lower_inode(old_dir),
		.new_mnt_idmap = idmap,
		.new_dir = lower_inode(new_dir),
		.flags = flags,
	};
	struct dentry *trap = lock_rename(bulkhead_anchor(new_dir), bulkhead_anchor(old_dir));
	int error;

	if (IS_ERR(trap))
		return PTR_ERR(trap);
	lower.old_dentry = lower_of(old_dir, old);
	error = PTR_ERR_OR_ZERO(lower.old_dentry);
	if (error)
		goto unlock;
	lower.new_dentry = lower_of(new_dir, new);
	error = check_rename(&lower, trap) ?: vfs_rename(&lower);
	if (!error) {
		bulkhead_dentry_will_move(old);
		if (flags & RENAME_EXCHANGE)
			bulkhead_dentry_will_move(new);
	}
	if (!IS_ERR(lower.new_dentry))
		dput(lower.new_dentry);
	dput(lower.old_dentry);
unlock:
	unlock_rename(bulkhead_anchor(new_dir), bulkhead_anchor(old_dir));
	if (d_really_is_positive(new))
		bulkhead_inode_refresh(d_inode(new));
	return error;
}

const struct inode_operations bulkhead_directory_inode_operations = {
	.lookup = bulkhead_lookup,
	.atomic_open = bulkhead_atomic_open,
	.create = make_file,
	.mknod = make_node,
	.mkdir = make_directory,
	.symlink = make_symlink,
	.link = make_link,
	.unlink = remove_file,
	.rmdir = remove_directory,
	.rename = rename,
	.permission = bulkhead_permission,
	.getattr = bulkhead_getattr,
	.setattr = bulkhead_setattr,
	.listxattr = bulkhead_listxattr,
#if BULKHEAD_ACL_OPERATIONS
	.get_acl = bulkhead_get_acl,
	.set_acl = bulkhead_set_acl,
#endif
};
