/* The queue of calls, and the table of those that the daemon has. */
#include "calls.h"

#include <linux/cred.h>
#include <linux/file.h>
#include <linux/hashtable.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

/*
 * Only calls that the daemon has can outlive their callers, so this bounds them all. WRITE_BACK
 * calls never do, and are not counted.
 */
#define MAX_GIVEN 1024

struct bulkhead_calls {
	wait_queue_head_t daemon_wait;
	spinlock_t lock; /* for the rest */
	bool ended;
	u64 last_id;
	struct list_head write_backs;
	struct list_head others;
	u32 others_given;
	DECLARE_HASHTABLE(given, 7);
};

struct bulkhead_calls *bulkhead_calls_new(void)
{
	struct bulkhead_calls *calls = kzalloc(sizeof(*calls), GFP_KERNEL_ACCOUNT);

	if (!calls)
		return NULL;
	init_waitqueue_head(&calls->daemon_wait);
	spin_lock_init(&calls->lock);
	INIT_LIST_HEAD(&calls->write_backs);
	INIT_LIST_HEAD(&calls->others);
	hash_init(calls->given);
	return calls;
}

bool bulkhead_calls_ended(const struct bulkhead_session *session)
{
	return READ_ONCE(session->calls->ended);
}

static bool is_write_back(const struct bulkhead_pending *call)
{
	return call->message.flags & BH_KERNEL_WRITE_BACK;
}

static struct bulkhead_pending *new_call(struct bulkhead_request *request)
{
	bool write_back = request->flags & BH_KERNEL_WRITE_BACK;
	struct bulkhead_pending *call;

	/* A write-back that failed would lose the stores. */
	call = kzalloc(sizeof(*call), write_back ? GFP_NOFS | __GFP_NOFAIL : GFP_KERNEL_ACCOUNT);
	if (!call)
		return NULL;
	call->message = (struct bh_kernel_call){
		.ticket = request->ticket,
		.offset = request->offset,
		.length = request->length,
		.op = request->op,
		.flags = request->flags,
	};
	if (!write_back) { /* whose caller need not be who stored */
		call->message.uid = from_kuid_munged(&init_user_ns, current_fsuid());
		call->message.gid = from_kgid_munged(&init_user_ns, current_fsgid());
	}
	refcount_set(&call->references, 2);
	call->lower = get_file(request->lower);
	call->caller = current;
	call->page_offset = request->page_offset;
	call->gift = request->gift;
	init_completion(&call->settled);
	INIT_LIST_HEAD(&call->queued);
	mutex_init(&call->lock);
	call->request = request;
	call->result = -EINTR;
	return call;
}

void bulkhead_pending_put(struct bulkhead_pending *call)
{
	if (refcount_dec_and_test(&call->references))
		kfree(call);
}

/* Under the lock. Whoever gets true must conclude the call. */
static bool remove_call(struct bulkhead_calls *calls, struct bulkhead_pending *call)
{
	if (!list_empty(&call->queued)) {
		list_del_init(&call->queued);
		return true;
	}
	if (!hash_hashed(&call->given))
		return false;
	hash_del(&call->given);
	if (!is_write_back(call) && calls->others_given-- == MAX_GIVEN)
		wake_up(&calls->daemon_wait);
	return true;
}

/* Returns whether the caller was there to take the result, and the plan with it. */
static bool conclude(struct bulkhead_pending *call, ssize_t result, u64 offset,
		     struct bh_kernel_plan *plan)
{
	struct bulkhead_request *request;

	/*
	 * If the caller is gone this may be the file's last reference, and the FUSE mount's. Their
	 * release is put off until this task has left the module, and so holds none of its locks.
	 */
	fput(call->lower);
	mutex_lock(&call->lock);
	request = call->request;
	if (request) {
		call->request = NULL;
		call->result = result;
		request->plan = plan;
		if (result > 0 && (request->flags & BH_KERNEL_APPEND))
			request->offset = offset;
	}
	mutex_unlock(&call->lock);
	complete(&call->settled);
	bulkhead_pending_put(call);
	return request;
}

bool bulkhead_pending_settle(struct bulkhead_calls *calls, struct bulkhead_pending *call,
			     const struct bh_kernel_answer *answer, struct bh_kernel_plan *plan)
{
	bool first;

	spin_lock(&calls->lock);
	first = remove_call(calls, call);
	spin_unlock(&calls->lock);
	if ((!first || !conclude(call, answer->result, answer->offset, plan)) && plan)
		kvfree_sensitive(plan, answer->result);
	return first;
}

static bool enqueue(struct bulkhead_calls *calls, struct bulkhead_pending *call)
{
	bool open;

	spin_lock(&calls->lock);
	open = !calls->ended;
	if (open) {
		call->message.id = ++calls->last_id;
		list_add_tail(&call->queued,
			      is_write_back(call) ? &calls->write_backs : &calls->others);
	}
	spin_unlock(&calls->lock);
	wake_up(&calls->daemon_wait);
	return open;
}

/* A call that the daemon has stays in the table until it is answered. */
static void abandon(struct bulkhead_calls *calls, struct bulkhead_pending *call)
{
	bool unseen;

	spin_lock(&calls->lock);
	unseen = !list_empty(&call->queued) && remove_call(calls, call);
	spin_unlock(&calls->lock);
	if (unseen)
		conclude(call, -EINTR, 0, NULL);
	mutex_lock(&call->lock);
	call->request = NULL;
	mutex_unlock(&call->lock);
}

ssize_t bulkhead_call(struct bulkhead_session *session, struct bulkhead_request *request)
{
	struct bulkhead_pending *call = new_call(request);
	ssize_t result;

	if (!call)
		return -ENOMEM;
	if (!enqueue(session->calls, call))
		conclude(call, -ENOTCONN, 0, NULL);
	else if (is_write_back(call))
		wait_for_completion(&call->settled);
	else if (wait_for_completion_killable(&call->settled))
		abandon(session->calls, call);
	result = call->result;
	bulkhead_pending_put(call);
	return result;
}

/* Under the lock. */
static struct bulkhead_pending *next_to_give(struct bulkhead_calls *calls)
{
	if (!list_empty(&calls->write_backs))
		return list_first_entry(&calls->write_backs, struct bulkhead_pending, queued);
	if (calls->others_given == MAX_GIVEN)
		return NULL;
	return list_first_entry_or_null(&calls->others, struct bulkhead_pending, queued);
}

static struct bulkhead_pending *remove_any(struct bulkhead_calls *calls)
{
	struct bulkhead_pending *call;

	spin_lock(&calls->lock);
	call = next_to_give(calls);
	for (size_t i = 0; !call && i < HASH_SIZE(calls->given); i++)
		call = hlist_entry_safe(calls->given[i].first, struct bulkhead_pending, given);
	if (call)
		remove_call(calls, call);
	spin_unlock(&calls->lock);
	return call;
}

void bulkhead_calls_end(struct bulkhead_calls *calls)
{
	struct bulkhead_pending *call;

	spin_lock(&calls->lock);
	WRITE_ONCE(calls->ended, true);
	spin_unlock(&calls->lock);
	wake_up_all(&calls->daemon_wait);
	while ((call = remove_any(calls)))
		conclude(call, -ENOTCONN, 0, NULL);
}

static bool has_news(struct bulkhead_calls *calls)
{
	bool news;

	spin_lock(&calls->lock);
	news = calls->ended || next_to_give(calls);
	spin_unlock(&calls->lock);
	return news;
}

/* Under the lock. The call leaves the queue only if the daemon has got all of the message. */
static int give(struct bulkhead_calls *calls, struct bh_kernel_call __user *to)
{
	struct bulkhead_pending *call = next_to_give(calls);
	struct bh_kernel_call message;

	if (calls->ended)
		return -ENODEV;
	if (!call)
		return -EAGAIN;
	message = call->message;
	message.pid = is_write_back(call) ? 0 : task_pid_vnr(call->caller);
	if (copy_to_user_nofault(to, &message, sizeof(message)))
		return -EFAULT;
	list_del_init(&call->queued);
	hash_add(calls->given, &call->given, message.id);
	calls->others_given += !is_write_back(call);
	return 0;
}

int bulkhead_calls_wait(struct bulkhead_calls *calls, struct bh_kernel_call __user *to)
{
	int error;

	do {
		if (fault_in_writeable((char __user *)to, sizeof(*to))) {
			error = -EFAULT;
			break;
		}
		error = wait_event_interruptible_exclusive(calls->daemon_wait, has_news(calls));
		if (error)
			break;
		spin_lock(&calls->lock);
		error = give(calls, to);
		spin_unlock(&calls->lock);
		if (error && signal_pending(current))
			error = -ERESTARTSYS;
	} while (error == -EAGAIN || error == -EFAULT);
	/* This thread may have used up a wake-up that another needs. */
	if (has_news(calls))
		wake_up(&calls->daemon_wait);
	return error;
}

struct bulkhead_pending *bulkhead_pending_find(struct bulkhead_calls *calls, u64 id)
{
	struct bulkhead_pending *call;

	spin_lock(&calls->lock);
	hash_for_each_possible(calls->given, call, given, id)
		if (call->message.id == id)
			break;
	if (call)
		refcount_inc(&call->references);
	else
		call = ERR_PTR(calls->ended ? -EINTR : -ENOENT);
	spin_unlock(&calls->lock);
	return call;
}

struct bulkhead_pending *bulkhead_pending_write(struct bulkhead_calls *calls,
						const struct bh_kernel_copy *copy)
{
	struct bulkhead_pending *call = bulkhead_pending_find(calls, copy->call);

	if (IS_ERR(call) || (call->message.op == BH_KERNEL_WRITE &&
			     (u64)copy->call_offset + copy->length <= call->message.length))
		return call;
	bulkhead_pending_put(call);
	return ERR_PTR(-EINVAL);
}

int bulkhead_calls_poll(struct bulkhead_calls *calls, u64 id)
{
	struct bulkhead_pending *call = bulkhead_pending_find(calls, id);
	int patience = BH_KERNEL_WAITING;

	if (IS_ERR(call))
		return PTR_ERR(call) == -EINTR ? BH_KERNEL_ABANDONED : PTR_ERR(call);
	mutex_lock(&call->lock);
	if (!call->request)
		patience = BH_KERNEL_ABANDONED;
	else if (!is_write_back(call) && task_sigpending(call->caller))
		patience = BH_KERNEL_SIGNALLED;
	mutex_unlock(&call->lock);
	bulkhead_pending_put(call);
	return patience;
}
