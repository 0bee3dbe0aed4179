/* The module's objects, each on top of one of the daemon's FUSE mount. */
#ifndef BULKHEAD_STACK_H
#define BULKHEAD_STACK_H

#include "compat.h"
#include "data.h"

struct bulkhead_super {
	struct vfsmount *lower;
	struct bulkhead_session *session;
	const struct cred *mounter;
};

/* Its i_ino is the lower's. A regular file's i_size belongs to `data`. */
struct bulkhead_inode {
	struct inode *lower;
	/*
	 * The lower dentry by which it was first found, which holds `lower`. FUSE needs some dentry
	 * of an inode, but never its name: this one may have been dropped or moved since. A
	 * directory has no other.
	 */
	struct dentry *anchor;
	struct bulkhead_data data;
	struct inode inode;
};

struct bulkhead_file {
	struct file *lower;
	struct bulkhead_handle handle; /* of a regular file */
};

static inline struct bulkhead_super *bulkhead_super(const struct super_block *sb)
{
	return sb->s_fs_info;
}

static inline struct bulkhead_inode *bulkhead_inode(struct inode *inode)
{
	return container_of(inode, struct bulkhead_inode, inode);
}

static inline struct bulkhead_file *bulkhead_file(const struct file *file)
{
	return file->private_data;
}

static inline struct dentry *bulkhead_anchor(struct inode *inode)
{
	return bulkhead_inode(inode)->anchor;
}

/* Holds no references. */
static inline struct path bulkhead_lower_path(struct inode *inode)
{
	return (struct path){
		.mnt = bulkhead_super(inode->i_sb)->lower,
		.dentry = bulkhead_anchor(inode),
	};
}

/* A reference to a regular file of that number, or NULL. Never waits for the daemon. */
struct inode *bulkhead_find_file(struct super_block *sb, u64 ino);

/* super.c */
extern struct file_system_type bulkhead_fs_type;

/* inode.c */
int bulkhead_inodes_init(void);
void bulkhead_inodes_exit(void);
struct inode *bulkhead_inode_alloc(struct super_block *sb);
void bulkhead_inode_free(struct inode *inode);
void bulkhead_inode_evict(struct inode *inode);
/* A reference to the inode on top of a positive lower dentry, or an ERR_PTR. */
struct inode *bulkhead_inode_get(struct super_block *sb, struct dentry *lower);
/* Copies what the VFS's own checks read from the lower inode. Asks the daemon nothing. */
void bulkhead_inode_refresh(struct inode *inode);
/*
 * A regular file has been seen to be this long. The VFS cuts a copy short at i_size, which only a
 * plan would otherwise set. Never shrinks it, which would end a read that is under way.
 */
void bulkhead_inode_grow(struct inode *inode, loff_t size);

/* dentry.c */
extern const struct dentry_operations bulkhead_dentry_operations;
struct dentry *bulkhead_lookup(struct inode *dir, struct dentry *dentry, unsigned int flags);
/* Gives a negative dentry the inode of a lower one that has just been made. */
int bulkhead_instantiate(struct dentry *dentry, struct dentry *lower);
/* From a lower rename's success until the VFS has moved the dentry, it stays valid. */
void bulkhead_dentry_will_move(struct dentry *dentry);

/* names.c */
extern const struct inode_operations bulkhead_directory_inode_operations;

/* attributes.c */
extern const struct inode_operations bulkhead_inode_operations;
extern const struct inode_operations bulkhead_link_inode_operations;
extern const struct xattr_handler *bulkhead_xattr_handlers[];
int bulkhead_permission(struct mnt_idmap *idmap, struct inode *inode, int mask);
int bulkhead_getattr(struct mnt_idmap *idmap, const struct path *path, struct kstat *stat, u32 mask,
		     unsigned int flags);
int bulkhead_setattr(struct mnt_idmap *idmap, struct dentry *dentry, struct iattr *wanted);
ssize_t bulkhead_listxattr(struct dentry *dentry, char *names, size_t size);
#if BULKHEAD_ACL_OPERATIONS
struct posix_acl *bulkhead_get_acl(struct mnt_idmap *idmap, struct dentry *dentry, int type);
int bulkhead_set_acl(struct mnt_idmap *idmap, struct dentry *dentry, struct posix_acl *acl,
		     int type);
#endif

/* file.c */
extern const struct file_operations bulkhead_file_operations;
extern const struct file_operations bulkhead_directory_operations;
int bulkhead_atomic_open(struct inode *dir, struct dentry *dentry, struct file *file,
			 unsigned int flags, umode_t mode);

/* locks.c */
int bulkhead_lock(struct file *file, int command, struct file_lock *lock);
int bulkhead_flock(struct file *file, int command, struct file_lock *lock);

#endif
