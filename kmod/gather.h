/* Reading a planned range into pages. */
#ifndef BULKHEAD_GATHER_H
#define BULKHEAD_GATHER_H

#include "plan.h"

/* Pages that several fetches fill. */
struct bulkhead_gathering {
	refcount_t references; /* its owner's, and one for each fetch */
	atomic_t fetches;
	bool failed;
	struct completion fetched;
	void (*release)(struct bulkhead_gathering *gathering); /* at the last put; may sleep */

	u64 offset; /* in the file */
	u32 length;
	u32 page_offset;
	u32 page_count;
	struct page *pages[];
};

/* With no pages yet. NULL if memory is short. */
struct bulkhead_gathering *bulkhead_gathering_new(u32 max_pages, gfp_t gfp);
/* With fresh pages for the range, from the start of the first on. */
struct bulkhead_gathering *bulkhead_gathering_with_pages(u64 offset, u32 length);
/* Puts its pages; for `release`. */
void bulkhead_gathering_free(struct bulkhead_gathering *gathering);
void bulkhead_gathering_put(struct bulkhead_gathering *gathering);

/* Zeroes the holes and starts the fetches. The range starts in the plan. Never waits for I/O. */
void bulkhead_gather_start(struct inode *inode, const struct bulkhead_plan *plan,
			   struct bulkhead_gathering *gathering);
/*
 * Does all of it, with the daemon's help where that is needed. Returns the bytes read, which are
 * fewer only if the file has shrunk since it was planned.
 */
ssize_t bulkhead_gather(struct file *file, const struct bulkhead_plan *plan,
			struct bulkhead_gathering *gathering);

#endif
