/* A session's life, and the invalidations that must not outlast its mount. */
#include "session.h"

#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "buffers.h"
#include "calls.h"
#include "links.h"
#include "stack.h"

#define MAX_INVALIDATIONS 256

static void free_session(struct kref *kref)
{
	struct bulkhead_session *session = container_of(kref, struct bulkhead_session, kref);

	if (session->invalidations)
		destroy_workqueue(session->invalidations);
	bulkhead_links_free(session->links);
	bulkhead_buffers_free(session->buffers);
	kfree(session->calls);
	kfree(session);
}

struct bulkhead_session *bulkhead_session_get(struct bulkhead_session *session)
{
	kref_get(&session->kref);
	return session;
}

void bulkhead_session_put(struct bulkhead_session *session)
{
	kref_put(&session->kref, free_session);
}

struct bulkhead_session *bulkhead_session_open(void)
{
	struct bulkhead_links *links = bulkhead_links_new();
	struct bulkhead_session *session;

	if (IS_ERR(links))
		return ERR_CAST(links);
	session = kzalloc(sizeof(*session), GFP_KERNEL_ACCOUNT);
	if (!session) {
		bulkhead_links_free(links);
		return ERR_PTR(-ENOMEM);
	}
	kref_init(&session->kref);
	mutex_init(&session->lock);
	sema_init(&session->invalidation_slots, MAX_INVALIDATIONS);
	session->links = links;
	session->calls = bulkhead_calls_new();
	session->buffers = bulkhead_buffers_new();
	session->invalidations = alloc_workqueue("bulkhead-drop", WQ_UNBOUND, MAX_INVALIDATIONS);
	if (session->calls && session->buffers && session->invalidations)
		return session;
	bulkhead_session_put(session);
	return ERR_PTR(-ENOMEM);
}

/* Under the lock. With calls and fetches ended, an invalidation has nothing left to wait for. */
static void stop(struct bulkhead_session *session)
{
	bulkhead_calls_end(session->calls);
	bulkhead_links_quiesce(session->links);
	flush_workqueue(session->invalidations);
}

void bulkhead_session_close(struct bulkhead_session *session)
{
	mutex_lock(&session->lock);
	stop(session);
	if (session->sb)
		bulkhead_data_invalidate_all(session->sb);
	mutex_unlock(&session->lock);
	/* A dead mount may stay for long. */
	bulkhead_buffers_free(session->buffers);
	session->buffers = NULL;
	bulkhead_session_put(session);
}

void bulkhead_session_detach(struct bulkhead_session *session)
{
	mutex_lock(&session->lock);
	session->sb = NULL;
	stop(session);
	mutex_unlock(&session->lock);
}

/*
 * It may wait, not killably, for the daemon to answer a write-back. In a thread of a daemon that is
 * killed, that would keep the device open, whose closing is what ends the call.
 */
struct invalidation {
	struct work_struct work;
	refcount_t references; /* the ioctl's and the worker's */
	struct completion done;
	struct bulkhead_session *session;
	struct super_block *sb;
	bool everything;
	struct bh_kernel_invalidate range;
};

static void put_invalidation(struct invalidation *job)
{
	if (refcount_dec_and_test(&job->references))
		kfree(job);
}

static void end_invalidation(struct invalidation *job)
{
	up(&job->session->invalidation_slots);
	complete(&job->done);
	put_invalidation(job);
}

static void run_invalidation(struct work_struct *work)
{
	struct invalidation *job = container_of(work, struct invalidation, work);

	if (job->everything) {
		bulkhead_data_invalidate_all(job->sb);
	} else {
		struct inode *inode = bulkhead_find_file(job->sb, job->range.ino);

		if (inode)
			bulkhead_data_invalidate(inode, job->range.offset, job->range.length);
		iput(inode);
	}
	end_invalidation(job);
}

static int start_invalidation(struct bulkhead_session *session, struct invalidation *job)
{
	if (down_killable(&session->invalidation_slots))
		return -EINTR;
	if (mutex_lock_killable(&session->lock)) {
		up(&session->invalidation_slots);
		return -EINTR;
	}
	refcount_inc(&job->references);
	job->sb = session->sb;
	if (job->sb)
		queue_work(session->invalidations, &job->work);
	else
		end_invalidation(job);
	mutex_unlock(&session->lock);
	return 0;
}

/* No range means every file. */
int bulkhead_session_invalidate(struct bulkhead_session *session,
				const struct bh_kernel_invalidate *range)
{
	/* The daemon could do nothing about a failure but give up the mount. */
	struct invalidation *job = kzalloc(sizeof(*job), GFP_KERNEL | __GFP_NOFAIL);
	int error;

	INIT_WORK(&job->work, run_invalidation);
	refcount_set(&job->references, 1);
	init_completion(&job->done);
	job->session = session;
	job->everything = !range;
	if (range)
		job->range = *range;
	error = start_invalidation(session, job);
	if (!error && wait_for_completion_killable(&job->done))
		error = -EINTR;
	put_invalidation(job);
	return error;
}

int bulkhead_session_end(struct bulkhead_session *session)
{
	bulkhead_calls_end(session->calls);
	return bulkhead_session_invalidate(session, NULL);
}

void bulkhead_session_show(struct bulkhead_session *session, struct seq_file *out)
{
	static const char *const names[BULKHEAD_COUNTERS] = {
		[BULKHEAD_READ_KERNEL] = "read_kernel",
		[BULKHEAD_READ_DAEMON] = "read_daemon",
		[BULKHEAD_READ_FAILED] = "read_failed",
		[BULKHEAD_WRITTEN] = "written",
		[BULKHEAD_WRITTEN_KERNEL] = "written_kernel",
		[BULKHEAD_WRITTEN_DAEMON] = "written_daemon",
	};

	/* The mount's own line is still open, and whoever began it ends the last. */
	for (int i = 0; i < BULKHEAD_COUNTERS; i++)
		seq_printf(out, "\n\t%s %lld", names[i], atomic64_read(&session->counters[i]));
}
