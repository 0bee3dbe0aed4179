/*
 * Looking names up. A dentry keeps no lower one: it is valid while its name, in the lower parent,
 * leads to its lower inode. So it does not matter what FUSE has dropped, expired or moved.
 */
#include <linux/delay.h>
#include <linux/namei.h>

#include "stack.h"

#define MOVE_ATTEMPTS 200
#define MOVE_PAUSE_MS 10
#define REVALIDATE_ATTEMPTS 4

/* lookup_one_len_unlocked, but FUSE hears when the VFS does not want a cached answer. */
static struct dentry *look_up_once(struct dentry *parent, const struct qstr *name,
				   unsigned int flags)
{
	struct qstr key = QSTR_INIT(name->name, name->len);
	struct dentry *lower = d_hash_and_lookup(parent, &key);
	int valid = 1;

	if (IS_ERR(lower))
		return lower;
	if (lower) {
		flags &= LOOKUP_EXCL | LOOKUP_REVAL | LOOKUP_RENAME_TARGET;
		if (lower->d_flags & DCACHE_OP_REVALIDATE)
			valid = lower->d_op->d_revalidate(lower, flags);
		if (valid > 0)
			return lower;
		if (!valid)
			d_invalidate(lower);
		dput(lower);
		if (valid < 0)
			return ERR_PTR(valid);
	}
	return lookup_one_len_unlocked(name->name, parent, name->len);
}

static bool is_alive(struct inode *dir)
{
	struct path lower = bulkhead_lower_path(dir);
	struct kstat stat;

	return !vfs_getattr_nosec(&lower, &stat, STATX_NLINK, AT_STATX_FORCE_SYNC) && stat.nlink;
}

/*
 * A directory that another host has moved is still anchored in its old place. The VFS moves it
 * only if the locks that it needs are free, and otherwise says ESTALE, as the daemon does of a
 * dead parent. We hold no lower lock, so we can wait for those.
 */
static struct dentry *look_up_lower(struct inode *dir, const struct qstr *name, unsigned int flags)
{
	for (int attempt = 1;; attempt++) {
		struct dentry *lower = look_up_once(bulkhead_anchor(dir), name, flags);

		if (lower != ERR_PTR(-ESTALE) || attempt == MOVE_ATTEMPTS || !is_alive(dir))
			return lower;
		schedule_timeout_killable(msecs_to_jiffies(MOVE_PAUSE_MS));
		if (fatal_signal_pending(current))
			return ERR_PTR(-EINTR);
	}
}

/* NULL if it is negative. Another thread may be making it positive. */
static struct inode *inode_of(const struct dentry *dentry)
{
	/* Pairs with the store of the dentry's type, which follows that of its inode. */
	return smp_load_acquire(&dentry->d_flags) & DCACHE_ENTRY_TYPE ? d_inode(dentry) : NULL;
}

/*
 * The VFS cannot move a directory's dentry to a new parent while a rename is under way, the
 * caller's own included. It need not if that dentry is gone, as an unused one is after this.
 */
static void drop_old_place(struct inode *inode, const struct dentry *dentry)
{
	struct dentry *alias = d_find_any_alias(inode);

	if (alias && !IS_ROOT(alias) && READ_ONCE(alias->d_parent) != dentry->d_parent)
		d_invalidate(alias);
	dput(alias);
}

struct dentry *bulkhead_lookup(struct inode *dir, struct dentry *dentry, unsigned int flags)
{
	struct dentry *lower = look_up_lower(dir, &dentry->d_name, flags);
	struct inode *inode;

	if (IS_ERR(lower))
		return lower;
	inode = inode_of(lower) ? bulkhead_inode_get(dir->i_sb, lower) : NULL;
	dput(lower);
	if (!IS_ERR_OR_NULL(inode) && S_ISDIR(inode->i_mode))
		drop_old_place(inode, dentry);
	return d_splice_alias(inode, dentry);
}

int bulkhead_instantiate(struct dentry *dentry, struct dentry *lower)
{
	struct dentry *alias;

	d_drop(dentry);
	/* A new directory that FUSE had already met under another name. */
	if (!inode_of(lower))
		return 0;
	alias = d_splice_alias(bulkhead_inode_get(dentry->d_sb, lower), dentry);
	if (IS_ERR(alias))
		return PTR_ERR(alias);
	dput(alias);
	return 0;
}

/* Changes whenever the dentry is moved or dropped. Never 0, which d_time starts as. */
static unsigned long version_of(struct dentry *dentry)
{
	return read_seqcount_begin(&dentry->d_seq) | 1;
}

void bulkhead_dentry_will_move(struct dentry *dentry)
{
	WRITE_ONCE(dentry->d_time, version_of(dentry));
}

static int init_dentry(struct dentry *dentry)
{
	dentry->d_time = 0;
	return 0;
}

static int matches_lower(struct dentry *dentry, unsigned int flags)
{
	struct dentry *parent = dget_parent(dentry);
	struct inode *inode = inode_of(dentry);
	struct name_snapshot name;
	struct dentry *lower;
	bool same;

	take_dentry_name_snapshot(&name, dentry);
	lower = look_up_lower(d_inode(parent), &name.name, flags);
	release_dentry_name_snapshot(&name);
	dput(parent);
	if (IS_ERR(lower))
		return PTR_ERR(lower);
	same = inode_of(lower) == (inode ? bulkhead_inode(inode)->lower : NULL);
	dput(lower);
	if (same && inode)
		bulkhead_inode_refresh(inode);
	return same;
}

/* A dentry that a rename on this mount is moving must not be dropped: getcwd would fail in it. */
static int revalidate(struct dentry *dentry, unsigned int flags)
{
	if (flags & LOOKUP_RCU)
		return -ECHILD;
	for (int attempt = 1;; attempt++) {
		unsigned long version = version_of(dentry);
		int valid = matches_lower(dentry, flags);

		if (valid || d_unhashed(dentry))
			return valid;
		if (version_of(dentry) == version)
			return READ_ONCE(dentry->d_time) == version;
		if (attempt == REVALIDATE_ATTEMPTS)
			return 0;
	}
}

/* What FUSE would have let go of by now, such as a file that another host has removed. */
static int is_unwanted(const struct dentry *dentry)
{
	return d_really_is_positive(dentry) && d_unhashed(bulkhead_anchor(d_inode(dentry)));
}

const struct dentry_operations bulkhead_dentry_operations = {
	.d_init = init_dentry,
	.d_revalidate = revalidate,
	.d_delete = is_unwanted,
};
