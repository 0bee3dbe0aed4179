/* What passes between a call and the daemon's memory. */
#include <linux/highmem.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "calls.h"

#define PLAN_MAX_BYTES \
	(sizeof(struct bh_kernel_plan) + BH_KERNEL_PLAN_MAX_PIECES * sizeof(struct bh_kernel_piece))

/* Within one page. A fault could take for ever, and a caller that is killed must not wait for it.
 */
static int copy_without_fault(struct bulkhead_pending *call, u32 place, char __user *data,
			      u32 length)
{
	int error = -EINTR;

	mutex_lock(&call->lock);
	if (call->request) {
		struct page *page = call->request->pages[place / PAGE_SIZE];
		char *bytes = (char *)kmap_local_page(page) + offset_in_page(place);

		if (call->message.op == BH_KERNEL_READ) {
			error = copy_from_user_nofault(bytes, data, length);
			flush_dcache_page(page);
		} else {
			error = copy_to_user_nofault(data, bytes, length);
		}
		kunmap_local(bytes);
	}
	mutex_unlock(&call->lock);
	return error;
}

/* Into a READ's pages, or out of a WRITE's. -EINTR if the caller is gone. */
static int copy_bytes(struct bulkhead_pending *call, u32 from, char __user *data, u32 length)
{
	u32 place = call->page_offset + from, end = place + length;

	while (place < end) {
		u32 step = min_t(u32, end - place, PAGE_SIZE - offset_in_page(place));
		int error = copy_without_fault(call, place, data, step);

		if (!error) {
			place += step;
			data += step;
		} else if (error != -EFAULT || fatal_signal_pending(current)) {
			return error;
		} else if (call->message.op == BH_KERNEL_READ ? fault_in_readable(data, step) :
								fault_in_writeable(data, step)) {
			return -EFAULT;
		}
		cond_resched();
	}
	return 0;
}

int bulkhead_take(struct bulkhead_session *session, const struct bh_kernel_copy *copy)
{
	struct bulkhead_pending *call = bulkhead_pending_write(session->calls, copy);
	int error;

	if (IS_ERR(call))
		return PTR_ERR(call);
	error = copy_bytes(call, copy->call_offset, u64_to_user_ptr(copy->data), copy->length);
	if (!error)
		bulkhead_count(session, BULKHEAD_WRITTEN_DAEMON, copy->length);
	bulkhead_pending_put(call);
	return error;
}

static bool is_sound(const struct bh_kernel_call *call, const struct bh_kernel_answer *answer)
{
	/* The errnos from there on are the kernel's own, and would restart or strand the caller. */
	if (answer->result < 0)
		return answer->result > -ERESTARTSYS;
	if (call->op == BH_KERNEL_PLAN)
		return answer->result >= sizeof(struct bh_kernel_plan) &&
		       answer->result <= PLAN_MAX_BYTES;
	if ((call->flags & BH_KERNEL_APPEND) && answer->offset > MAX_LFS_FILESIZE - answer->result)
		return false;
	return answer->result <= call->length;
}

/* Shortage of memory is not the daemon's fault, so it becomes the call's result. */
static int copy_plan(struct bh_kernel_answer *answer, struct bh_kernel_plan **plan)
{
	*plan = kvmalloc(answer->result, GFP_KERNEL_ACCOUNT);
	if (!*plan) {
		answer->result = -ENOMEM;
	} else if (copy_from_user(*plan, u64_to_user_ptr(answer->data), answer->result)) {
		kvfree_sensitive(*plan, answer->result);
		return -EFAULT;
	}
	return 0;
}

static int answer_call(struct bulkhead_session *session, struct bulkhead_pending *call,
		       struct bh_kernel_answer *answer)
{
	struct bh_kernel_plan *plan = NULL;
	u32 op = call->message.op;
	int error = 0;

	if (!is_sound(&call->message, answer))
		return -EINVAL;
	if (answer->result > 0 && op == BH_KERNEL_PLAN)
		error = copy_plan(answer, &plan);
	else if (answer->result > 0 && op == BH_KERNEL_READ)
		error = copy_bytes(call, 0, u64_to_user_ptr(answer->data), answer->result);
	if (error == -EFAULT)
		return error;
	/* Before the caller wakes, and can look. */
	if (answer->result > 0 && op != BH_KERNEL_PLAN)
		bulkhead_count(session,
			       op == BH_KERNEL_READ ? BULKHEAD_READ_DAEMON : BULKHEAD_WRITTEN,
			       answer->result);
	if (bulkhead_pending_settle(session->calls, call, answer, plan))
		return 0;
	return bulkhead_calls_ended(session) ? 0 : -ENOENT;
}

int bulkhead_answer(struct bulkhead_session *session, struct bh_kernel_answer *answer)
{
	struct bulkhead_pending *call = bulkhead_pending_find(session->calls, answer->id);
	int error;

	/* The daemon cannot help answering calls that the session's end has overtaken. */
	if (IS_ERR(call))
		return PTR_ERR(call) == -EINTR ? 0 : PTR_ERR(call);
	error = answer_call(session, call, answer);
	bulkhead_pending_put(call);
	return error;
}
