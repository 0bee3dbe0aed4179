/* Calls to the daemon. */
#ifndef BULKHEAD_CALLS_H
#define BULKHEAD_CALLS_H

#include "session.h"

struct bulkhead_request {
	struct file *lower; /* kept open until the daemon has answered, so that the ticket holds */
	u64 ticket;
	enum bh_kernel_op op;
	u32 flags;
	u64 offset; /* the answer to an APPEND sets it */
	u32 length;

	/*
	 * WRITE and READ: the bytes lie in these, from `page_offset` of the first on. They are
	 * touched only while the caller waits.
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

/* The rest is the daemon's side. */

struct bulkhead_pending {
	refcount_t references; /* the caller's, the queue's or table's, and those of ioctls */
	struct bh_kernel_call message;
	struct file *lower;
	struct task_struct *caller; /* valid while it is queued, or has a request */
	u32 page_offset;
	bool gift;
	struct completion settled;

	/* Under the lock of all calls. */
	struct list_head queued;
	struct hlist_node given;

	/* The caller needs it in order to leave, so its holder neither faults nor allocates. */
	struct mutex lock;
	struct bulkhead_request *request; /* NULL once the call is settled or abandoned */
	ssize_t result;
};

/* For kfree, once they have ended. */
struct bulkhead_calls *bulkhead_calls_new(void);
/* Fails all calls, now and later. */
void bulkhead_calls_end(struct bulkhead_calls *calls);
/* BH_KERNEL_WAIT. */
int bulkhead_calls_wait(struct bulkhead_calls *calls, struct bh_kernel_call __user *to);
/* BH_KERNEL_POLL. */
int bulkhead_calls_poll(struct bulkhead_calls *calls, u64 id);

/* A reference to a call that WAIT gave, or ERR_PTR(-ENOENT); -EINTR once the calls have ended. */
struct bulkhead_pending *bulkhead_pending_find(struct bulkhead_calls *calls, u64 id);
/* The same for the WRITE that has the bytes to be copied. */
struct bulkhead_pending *bulkhead_pending_write(struct bulkhead_calls *calls,
						const struct bh_kernel_copy *copy);
void bulkhead_pending_put(struct bulkhead_pending *call);
/* Takes the plan, if any. False if something else has settled the call first. */
bool bulkhead_pending_settle(struct bulkhead_calls *calls, struct bulkhead_pending *call,
			     const struct bh_kernel_answer *answer, struct bh_kernel_plan *plan);

/* BH_KERNEL_ANSWER and BH_KERNEL_TAKE. */
int bulkhead_answer(struct bulkhead_session *session, struct bh_kernel_answer *answer);
int bulkhead_take(struct bulkhead_session *session, const struct bh_kernel_copy *copy);

#endif
