/*
 * The data of regular files: plans, the page cache and mappings.
 *
 * One rule keeps recalls from deadlocking: whoever has a page locked waits for storage servers or
 * for a WRITE_BACK call, and for nothing else.
 */
#ifndef BULKHEAD_DATA_H
#define BULKHEAD_DATA_H

#include "session.h"

#define BULKHEAD_PLANS 8 /* kept for one file */

struct bulkhead_data {
	/* Written around a change by a call, and read by stores to mappings, which so wait. */
	struct rw_semaphore changing;
	wait_queue_head_t fault_wait;

	spinlock_t lock; /* for the rest, and for i_size */
	u64 generation; /* what was planned in an earlier one must not reach the page cache */
	bool exclusive; /* pages may become dirty */
	u32 invalidations; /* under way */
	u32 opens;
	u64 faults_begun;
	u64 faults_ended;
	struct bulkhead_plan *plans[BULKHEAD_PLANS]; /* newest first */
	struct list_head storers; /* the handles that may have made pages dirty */
};

struct bulkhead_handle {
	struct bh_kernel_ticket ticket; /* 0 until first needed */
	struct list_head storer;
};

extern const struct address_space_operations bulkhead_aops;

void bulkhead_data_init(struct inode *inode);
/* When the inode is evicted. Drops its pages. */
void bulkhead_data_evict(struct inode *inode);

/* Once the lower file is open, and before it is closed. */
void bulkhead_data_open(struct file *file);
void bulkhead_data_release(struct file *file);

ssize_t bulkhead_read_iter(struct kiocb *iocb, struct iov_iter *to);
ssize_t bulkhead_write_iter(struct kiocb *iocb, struct iov_iter *from);
ssize_t bulkhead_splice_read(struct file *file, loff_t *position, struct pipe_inode_info *pipe,
			     size_t length, unsigned int flags);
int bulkhead_fadvise(struct file *file, loff_t offset, loff_t length, int advice);
int bulkhead_mmap(struct file *file, struct vm_area_struct *vma);

/*
 * Hands a mapping's stores to the daemon. Comes before the lower file looks at the bytes or sets
 * their times: flush, fsync, setattr, seeking data, being the source of a copy. Failures are left
 * for file_check_and_advance_wb_err.
 */
void bulkhead_data_write_back(struct inode *inode);
/*
 * Around a change of bytes or size through the lower file: truncation, fallocate, a copy. The
 * caller has i_rwsem, and ends it whether or not the change succeeded. -EINTR if it did not begin.
 */
int bulkhead_data_begin_change(struct inode *inode);
void bulkhead_data_end_change(struct inode *inode);

/* BH_KERNEL_INVALIDATE. Waits for no call but those with WRITE_BACK, and not killably. */
void bulkhead_data_invalidate(struct inode *inode, u64 offset, u64 length);
/* The same for all files, once the session's calls have ended. */
void bulkhead_data_invalidate_all(struct super_block *sb);

#endif
