/* What the daemon has said of where a file's bytes are. */
#ifndef BULKHEAD_PLAN_H
#define BULKHEAD_PLAN_H

#include "calls.h"
#include "stack.h"

/* Checked, and never changed once shared. */
struct bulkhead_plan {
	refcount_t references;
	struct bh_kernel_plan *said;
	size_t said_bytes;
	u64 end; /* of its pieces; at most the file's size */
	ktime_t valid_until;
	u64 generation; /* 0 if it was overtaken, and so serves only the call that asked */
};

/* The part of one piece that lies in a range. */
struct bulkhead_slice {
	const struct bh_kernel_piece *piece;
	u64 start; /* of the piece, in the file */
	u64 offset;
	u64 length;
};

/* Readies a call on the file. */
int bulkhead_request_on(struct file *file, struct bulkhead_request *request);

/*
 * Gives a plan that covers `offset`, or shows it to be past the end. It may ask the daemon, so the
 * caller has no page locked. `flags` may be BH_KERNEL_EXCLUSIVE.
 */
struct bulkhead_plan *bulkhead_plan_get(struct file *file, u64 offset, u64 length, u32 flags);
/* One that is kept and valid, or NULL. Never waits. */
struct bulkhead_plan *bulkhead_plan_find(struct inode *inode, u64 offset);
void bulkhead_plan_put(struct bulkhead_plan *plan);

/* The first slice of a range that starts within the plan. */
struct bulkhead_slice bulkhead_plan_slice(const struct bulkhead_plan *plan, u64 offset, u64 end);
/* Where the first bytes from `offset` on lie that only the daemon can read; at most `end`. */
u64 bulkhead_plan_reach(const struct bulkhead_plan *plan, u64 offset, u64 end);

/* Whether the plan's bytes may still go into the page cache, by one who has the page locked. */
bool bulkhead_plan_is_current(struct inode *inode, const struct bulkhead_plan *plan);
/* The bytes are the same, but may lie elsewhere. */
void bulkhead_plans_forget(struct inode *inode);
/* Also forgets the size, and writes back all dirty pages. */
void bulkhead_pages_drop(struct inode *inode, pgoff_t first, pgoff_t last);

static inline struct bulkhead_data *bulkhead_data(struct inode *inode)
{
	return &bulkhead_inode(inode)->data;
}

static inline struct bulkhead_session *bulkhead_session_of(const struct inode *inode)
{
	return bulkhead_super(inode->i_sb)->session;
}

#endif
