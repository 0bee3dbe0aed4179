/* The module's objects, each on top of one of the daemon's FUSE mount. */
#ifndef BULKHEAD_STACK_H
#define BULKHEAD_STACK_H

#include "data.h"

struct bulkhead_super {
	struct vfsmount *lower;
	struct bulkhead_session *session;
};

/* Its i_ino is the lower's. A regular file's i_size belongs to `data`. */
struct bulkhead_inode {
	struct inode *lower;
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

/* A reference to a regular file of that number, or NULL. Never waits for the daemon. */
struct inode *bulkhead_find_file(struct super_block *sb, u64 ino);

#endif
