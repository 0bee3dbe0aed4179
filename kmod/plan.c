#include "plan.h"

#include <linux/pagemap.h>
#include <linux/slab.h>
#include <linux/uio.h>

#include "fetch.h"

#define MAX_VALID_MS (10 * 60 * 1000U)
#define SIZE_ATTEMPTS 3

static int fetch_ticket(struct bulkhead_file *file)
{
	struct bh_kernel_ticket ticket;
	struct kvec vector = { .iov_base = &ticket, .iov_len = sizeof(ticket) };
	struct iov_iter to;
	struct kiocb iocb;
	ssize_t length;

	/* Not kernel_read, which would refuse a file that is open only for writing. */
	init_sync_kiocb(&iocb, file->lower);
	iocb.ki_pos = BH_KERNEL_TICKET_OFFSET;
	iov_iter_kvec(&to, ITER_DEST, &vector, 1, sizeof(ticket));
	length = file->lower->f_op->read_iter(&iocb, &to);
	if (length < 0)
		return length;
	if (length != sizeof(ticket) || !ticket.ticket)
		return -EIO;
	WRITE_ONCE(file->handle.ticket.no_stores, ticket.no_stores);
	/* Pairs with the load in bulkhead_request_on. */
	smp_store_release(&file->handle.ticket.ticket, ticket.ticket);
	return 0;
}

int bulkhead_request_on(struct file *file, struct bulkhead_request *request)
{
	struct bulkhead_file *own = bulkhead_file(file);
	/* Whoever sees the ticket sees the rest of it. */
	int error = smp_load_acquire(&own->handle.ticket.ticket) ? 0 : fetch_ticket(own);

	request->lower = own->lower;
	request->ticket = READ_ONCE(own->handle.ticket.ticket);
	return error;
}

void bulkhead_plan_put(struct bulkhead_plan *plan)
{
	if (!plan || !refcount_dec_and_test(&plan->references))
		return;
	kvfree_sensitive(plan->said, plan->said_bytes);
	kfree(plan);
}

static void put_plans(struct bulkhead_plan **plans)
{
	for (int i = 0; i < BULKHEAD_PLANS; i++)
		bulkhead_plan_put(plans[i]);
}

/* Under the lock. Freeing may sleep, so the plans go to `old`. */
static void next_generation(struct bulkhead_data *data, struct bulkhead_plan **old)
{
	data->generation++;
	memcpy(old, data->plans, sizeof(data->plans));
	memset(data->plans, 0, sizeof(data->plans));
}

void bulkhead_plans_forget(struct inode *inode)
{
	struct bulkhead_data *data = bulkhead_data(inode);
	struct bulkhead_plan *old[BULKHEAD_PLANS];

	spin_lock(&data->lock);
	next_generation(data, old);
	spin_unlock(&data->lock);
	put_plans(old);
}

void bulkhead_pages_drop(struct inode *inode, pgoff_t first, pgoff_t last)
{
	struct bulkhead_data *data = bulkhead_data(inode);
	struct bulkhead_plan *old[BULKHEAD_PLANS];

	spin_lock(&data->lock);
	next_generation(data, old);
	data->exclusive = false;
	data->invalidations++;
	spin_unlock(&data->lock);
	put_plans(old);

	/* First, since the write-back may outlast the lease. */
	unmap_mapping_range(inode->i_mapping, (loff_t)first << PAGE_SHIFT,
			    last < MAX_LFS_FILESIZE >> PAGE_SHIFT ?
				    (loff_t)(last - first + 1) << PAGE_SHIFT :
				    0,
			    false);
	bulkhead_data_write_back(inode);
	/* It gives up on a page that a pinning user made dirty again after its laundering. */
	while (invalidate_inode_pages2_range(inode->i_mapping, first, last) == -EBUSY)
		cond_resched();

	spin_lock(&data->lock);
	data->generation++;
	data->invalidations--;
	spin_unlock(&data->lock);
	wake_up_all(&data->fault_wait);
}

static bool covers(const struct bulkhead_plan *plan, u64 offset)
{
	return offset >= plan->said->size || (offset >= plan->said->offset && offset < plan->end);
}

static struct bulkhead_plan *find(struct inode *inode, u64 offset, u32 flags)
{
	struct bulkhead_data *data = bulkhead_data(inode);
	struct bulkhead_plan *found = NULL;
	ktime_t now = ktime_get_boottime();

	if (bulkhead_calls_ended(bulkhead_session_of(inode)))
		return NULL;
	spin_lock(&data->lock);
	for (int i = 0; i < BULKHEAD_PLANS && data->plans[i] && !found; i++)
		if (ktime_before(now, data->plans[i]->valid_until) &&
		    covers(data->plans[i], offset))
			found = data->plans[i];
	if ((flags & BH_KERNEL_EXCLUSIVE) && !data->exclusive)
		found = NULL;
	if (found)
		refcount_inc(&found->references);
	spin_unlock(&data->lock);
	return found;
}

struct bulkhead_plan *bulkhead_plan_find(struct inode *inode, u64 offset)
{
	return find(inode, offset, 0);
}

bool bulkhead_plan_is_current(struct inode *inode, const struct bulkhead_plan *plan)
{
	struct bulkhead_data *data = bulkhead_data(inode);
	bool same;

	spin_lock(&data->lock);
	same = plan->generation == data->generation;
	spin_unlock(&data->lock);
	return same;
}

/* Sets its end. */
static bool is_sound(struct bulkhead_plan *plan, u64 offset, u32 flags)
{
	struct bh_kernel_plan *said = plan->said;

	if (plan->said_bytes < sizeof(*said) || said->count > BH_KERNEL_PLAN_MAX_PIECES ||
	    plan->said_bytes != struct_size(said, pieces, said->count) ||
	    said->size > MAX_LFS_FILESIZE || (flags & ~said->flags))
		return false;
	said->valid_ms = min(said->valid_ms, MAX_VALID_MS);
	said->silence_ms = clamp(said->silence_ms, 1U, BH_KERNEL_SILENCE_MAX_MS);
	plan->end = said->offset;
	for (u32 i = 0; i < said->count; i++) {
		const struct bh_kernel_piece *piece = &said->pieces[i];

		if (!piece->length || plan->end >= said->size ||
		    piece->length > said->size - plan->end)
			return false;
		if (piece->kind == BH_KERNEL_STORED ?
			    !bulkhead_piece_is_sound(piece) :
			    piece->kind != BH_KERNEL_HOLE && piece->kind != BH_KERNEL_ASK)
			return false;
		plan->end += piece->length;
	}
	return covers(plan, offset);
}

static struct bulkhead_plan *ask(struct file *file, u64 offset, u64 length, u32 flags)
{
	struct bulkhead_request request = {
		.op = BH_KERNEL_PLAN,
		.flags = flags,
		.offset = offset,
		.length = clamp_t(u64, length, 1, U32_MAX),
	};
	ktime_t asked = ktime_get_boottime();
	struct bulkhead_plan *plan;
	ssize_t result;

	result = bulkhead_request_on(file, &request);
	if (!result)
		result = bulkhead_call(bulkhead_session_of(file_inode(file)), &request);
	if (result < 0)
		return ERR_PTR(result);
	plan = kzalloc(sizeof(*plan), GFP_KERNEL_ACCOUNT);
	if (!plan) {
		kvfree_sensitive(request.plan, result);
		return ERR_PTR(-ENOMEM);
	}
	refcount_set(&plan->references, 1);
	plan->said = request.plan;
	plan->said_bytes = result;
	if (!is_sound(plan, offset, flags)) {
		pr_err_ratelimited("bulkhead: the daemon sent a malformed plan\n");
		bulkhead_plan_put(plan);
		return ERR_PTR(-EIO);
	}
	plan->valid_until = ktime_add_ms(asked, plan->said->valid_ms);
	return plan;
}

/*
 * Keeps the plan, unless it was overtaken. A new size can be seen before the change that made it
 * has invalidated anything. So it returns false, and keeps nothing, while a page is cached that
 * could show zeros for the new bytes.
 */
static bool keep(struct file *file, struct bulkhead_plan *plan, u64 generation, u32 flags)
{
	struct inode *inode = file_inode(file);
	struct bulkhead_plan *old[BULKHEAD_PLANS] = {};
	struct bulkhead_data *data = bulkhead_data(inode);
	loff_t size = plan->said->size;
	bool fits = true;

	spin_lock(&data->lock);
	if (generation != data->generation || data->invalidations)
		goto unlock;
	if (size != inode->i_size) {
		fits = !filemap_range_has_page(inode->i_mapping, min(size, inode->i_size),
					       LLONG_MAX);
		if (!fits)
			goto unlock;
		next_generation(data, old);
		i_size_write(inode, size);
	} else {
		old[0] = data->plans[BULKHEAD_PLANS - 1];
		memmove(data->plans + 1, data->plans, sizeof(data->plans) - sizeof(data->plans[0]));
	}
	plan->generation = data->generation;
	refcount_inc(&plan->references);
	data->plans[0] = plan;
	if (flags & BH_KERNEL_EXCLUSIVE) {
		data->exclusive = true;
		list_move(&bulkhead_file(file)->handle.storer, &data->storers);
	}
unlock:
	spin_unlock(&data->lock);
	put_plans(old);
	return fits;
}

struct bulkhead_plan *bulkhead_plan_get(struct file *file, u64 offset, u64 length, u32 flags)
{
	struct inode *inode = file_inode(file);
	struct bulkhead_data *data = bulkhead_data(inode);

	for (int attempt = 1;; attempt++) {
		struct bulkhead_plan *plan = find(inode, offset, flags);
		u64 generation;

		if (plan)
			return plan;
		spin_lock(&data->lock);
		generation = data->generation;
		spin_unlock(&data->lock);
		plan = ask(file, offset, length, flags);
		if (IS_ERR(plan) || keep(file, plan, generation, flags) || attempt == SIZE_ATTEMPTS)
			return plan;
		bulkhead_pages_drop(inode,
				    min_t(u64, plan->said->size, i_size_read(inode)) >> PAGE_SHIFT,
				    ULONG_MAX);
		bulkhead_plan_put(plan);
	}
}

struct bulkhead_slice bulkhead_plan_slice(const struct bulkhead_plan *plan, u64 offset, u64 end)
{
	struct bulkhead_slice slice = {
		.piece = plan->said->pieces,
		.start = plan->said->offset,
		.offset = offset,
	};

	while (slice.start + slice.piece->length <= offset)
		slice.start += slice.piece++->length;
	slice.length = min(end, slice.start + slice.piece->length) - offset;
	return slice;
}

u64 bulkhead_plan_reach(const struct bulkhead_plan *plan, u64 offset, u64 end)
{
	u64 start = plan->said->offset;

	for (u32 i = 0; i < plan->said->count && start < end; i++) {
		const struct bh_kernel_piece *piece = &plan->said->pieces[i];

		if (piece->kind == BH_KERNEL_ASK && start + piece->length > offset)
			return max(start, offset);
		start += piece->length;
	}
	return min(plan->end, end);
}
