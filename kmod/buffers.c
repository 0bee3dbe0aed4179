#include "buffers.h"

#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "calls.h"
#include "store.h"

#define BUFFER_BYTES (BH_KERNEL_BUFFER_UNITS * PAGE_SIZE)
#define UNITS_BYTES (BH_KERNEL_BUFFER_UNITS * sizeof(struct page *))

static_assert(PAGE_SIZE == 4096, "a page must be one unit");

/* A page to which anyone else has a reference is never changed, but replaced by a copy. */
struct buffer {
	struct mutex lock; /* never held over a fault, or a wait for a server */
	struct page **units; /* NULL for zeros, as is each of them */
};

struct bulkhead_buffers {
	struct buffer all[BH_KERNEL_MAX_BUFFERS];
};

struct bulkhead_buffers *bulkhead_buffers_new(void)
{
	struct bulkhead_buffers *buffers = kvzalloc(sizeof(*buffers), GFP_KERNEL_ACCOUNT);

	for (u32 i = 0; buffers && i < BH_KERNEL_MAX_BUFFERS; i++)
		mutex_init(&buffers->all[i].lock);
	return buffers;
}

static void free_units(struct page **units)
{
	for (u32 i = 0; units && i < BH_KERNEL_BUFFER_UNITS; i++)
		if (units[i])
			put_page(units[i]);
	kvfree(units);
}

void bulkhead_buffers_free(struct bulkhead_buffers *buffers)
{
	for (u32 i = 0; buffers && i < BH_KERNEL_MAX_BUFFERS; i++) {
		free_units(buffers->all[i].units);
		cond_resched();
	}
	kvfree(buffers);
}

/* NULL unless there is such a buffer, and the range lies in it. */
static struct buffer *find(struct bulkhead_session *session, u32 number, u32 position, u32 length)
{
	if (number >= BH_KERNEL_MAX_BUFFERS || (u64)position + length > BUFFER_BYTES)
		return NULL;
	return &session->buffers->all[number];
}

int bulkhead_buffer_release(struct bulkhead_session *session, u32 number)
{
	struct buffer *buffer = find(session, number, 0, 0);
	struct page **units;

	if (!buffer)
		return -EINVAL;
	if (mutex_lock_killable(&buffer->lock))
		return -EINTR;
	units = buffer->units;
	buffer->units = NULL;
	mutex_unlock(&buffer->lock);
	free_units(units);
	return 0;
}

/* The part of a MOVE that lies in one page of the call and in one unit. */
struct step {
	u32 source; /* from the start of the call's first page */
	u32 position;
	u32 length;
	bool keeps; /* the page, instead of copying it */
};

static struct step step_at(const struct bulkhead_pending *call, const struct bh_kernel_copy *copy,
			   u32 done)
{
	struct step step = {
		.source = call->page_offset + copy->call_offset + done,
		.position = copy->position + done,
	};
	u32 used = max(offset_in_page(step.source), offset_in_page(step.position));

	step.length = min_t(u32, copy->length - done, PAGE_SIZE - used);
	step.keeps = call->gift && step.length == PAGE_SIZE;
	return step;
}

/* Gives the unit a page that may be changed, with the same bytes. */
static int own_unit(struct page **unit)
{
	struct page *page;

	if (*unit && page_count(*unit) == 1)
		return 0;
	/* The call may be a write-back, which reclaim could wait for. */
	page = alloc_page(GFP_NOFS | __GFP_ACCOUNT | (*unit ? 0 : __GFP_ZERO));
	if (!page)
		return -ENOMEM;
	if (*unit) {
		copy_highpage(page, *unit);
		put_page(*unit);
	}
	*unit = page;
	return 0;
}

/* All that can fail comes first, so that a MOVE is done wholly or not at all. */
static int prepare_move(struct buffer *buffer, const struct bulkhead_pending *call,
			const struct bh_kernel_copy *copy)
{
	int error = 0;

	if (!buffer->units)
		buffer->units = kvzalloc(UNITS_BYTES, GFP_NOFS | __GFP_ACCOUNT);
	if (!buffer->units)
		return -ENOMEM;
	for (u32 done = 0; !error && done < copy->length;) {
		struct step step = step_at(call, copy, done);

		if (!step.keeps)
			error = own_unit(&buffer->units[step.position / PAGE_SIZE]);
		done += step.length;
	}
	return error;
}

static int move(struct buffer *buffer, struct bulkhead_pending *call,
		const struct bh_kernel_copy *copy)
{
	int error;

	mutex_lock(&call->lock);
	error = call->request ? 0 : -EINTR;
	for (u32 done = 0; !error && done < copy->length;) {
		struct step step = step_at(call, copy, done);
		struct page *source = call->request->pages[step.source / PAGE_SIZE];
		struct page **unit = &buffer->units[step.position / PAGE_SIZE];

		if (step.keeps) {
			get_page(source);
			if (*unit)
				put_page(*unit);
			*unit = source;
		} else {
			memcpy_page(*unit, offset_in_page(step.position), source,
				    offset_in_page(step.source), step.length);
		}
		done += step.length;
	}
	mutex_unlock(&call->lock);
	return error;
}

int bulkhead_buffer_move(struct bulkhead_session *session, const struct bh_kernel_copy *copy)
{
	struct buffer *buffer = find(session, copy->buffer, copy->position, copy->length);
	struct bulkhead_pending *call;
	int error;

	if (!buffer)
		return -EINVAL;
	call = bulkhead_pending_write(session->calls, copy);
	if (IS_ERR(call))
		return PTR_ERR(call);
	error = mutex_lock_killable(&buffer->lock);
	if (!error) {
		error = prepare_move(buffer, call, copy) ?: move(buffer, call, copy);
		mutex_unlock(&buffer->lock);
	}
	bulkhead_pending_put(call);
	return error;
}

/* Fills `units` with references, and leaves alone those that are zeros. */
static int share(struct buffer *buffer, u32 first, u32 count, struct page **units)
{
	if (mutex_lock_killable(&buffer->lock))
		return -EINTR;
	for (u32 i = 0; buffer->units && i < count; i++) {
		units[i] = buffer->units[first + i];
		if (units[i])
			get_page(units[i]);
	}
	mutex_unlock(&buffer->lock);
	return 0;
}

/* Within one unit. */
static int fetch_some(struct buffer *buffer, u32 position, char __user *to, u32 length)
{
	struct page *page = NULL;
	int error = share(buffer, position / PAGE_SIZE, 1, &page);
	char *bytes;

	if (error)
		return error;
	if (!page)
		return clear_user(to, length) ? -EFAULT : 0;
	bytes = kmap_local_page(page);
	error = copy_to_user(to, bytes + offset_in_page(position), length) ? -EFAULT : 0;
	kunmap_local(bytes);
	put_page(page);
	return error;
}

int bulkhead_buffer_fetch(struct bulkhead_session *session, const struct bh_kernel_copy *copy)
{
	struct buffer *buffer = find(session, copy->buffer, copy->position, copy->length);
	char __user *to = u64_to_user_ptr(copy->data);

	if (!buffer)
		return -EINVAL;
	for (u32 done = 0; done < copy->length;) {
		u32 position = copy->position + done;
		u32 step = min_t(u32, copy->length - done, PAGE_SIZE - offset_in_page(position));
		int error = fetch_some(buffer, position, to + done, step);

		if (error)
			return error;
		done += step;
		cond_resched();
	}
	bulkhead_count(session, BULKHEAD_WRITTEN_DAEMON, copy->length);
	return 0;
}

int bulkhead_buffer_store(struct bulkhead_session *session, struct bh_kernel_store *store)
{
	struct buffer *buffer = find(session, store->buffer, 0, 0);
	struct bh_kernel_route *routes;
	struct page **units;
	int error;

	if (!buffer || !store->shards || store->shards > BH_STRIPE_MAX_SHARDS)
		return -EINVAL;
	routes = kcalloc(store->shards, sizeof(*routes), GFP_KERNEL_ACCOUNT);
	units = kvzalloc(UNITS_BYTES, GFP_KERNEL_ACCOUNT);
	if (!routes || !units)
		error = -ENOMEM;
	else if (copy_from_user(routes, u64_to_user_ptr(store->routes),
				store->shards * sizeof(*routes)))
		error = -EFAULT;
	else
		error = share(buffer, 0, BH_KERNEL_BUFFER_UNITS, units);
	if (!error)
		error = bulkhead_store(session, store, routes, units);
	free_units(units);
	kfree_sensitive(routes);
	return error;
}
