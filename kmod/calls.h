/* Calls to the daemon. */
#ifndef BULKHEAD_CALLS_H
#define BULKHEAD_CALLS_H

#include "session.h"

struct bulkhead_request {
	struct file *lower; /* kept open until the daemon has answered, so that the ticket holds */
	u64 ticket;
	enum bh_kernel_op op;
	u32 flags;
	u64 offset; /* a WRITE's answer sets it */
	u32 length;

	/*
	 * WRITE and READ: the bytes lie in these, from `page_offset` of the first on. The call takes
	 * references of its own. A READ's are filled only while the caller waits.
	 */
	struct page **pages;
	u32 page_offset;
	/* WRITE: the pages are zero around the bytes and nobody else's, so MOVE may keep them. */
	bool gift;

	/* PLAN: on success, as long as the result says but unchecked; for kvfree_sensitive. */
	struct bh_kernel_plan *plan;
};

/*
 * Returns the answer's result, which is a valid errno or within the request's bounds. -EINTR after
 * a fatal signal, unless the call is a WRITE_BACK; -ENOTCONN once the session has ended.
 */
ssize_t bulkhead_call(struct bulkhead_session *session, struct bulkhead_request *request);
bool bulkhead_calls_ended(const struct bulkhead_session *session);

#endif
