#include "gather.h"

#include <linux/highmem.h>
#include <linux/slab.h>

#include "fetch.h"

void bulkhead_gathering_free(struct bulkhead_gathering *gathering)
{
	for (u32 i = 0; i < gathering->page_count; i++)
		put_page(gathering->pages[i]);
	kvfree(gathering);
}

struct bulkhead_gathering *bulkhead_gathering_new(u32 max_pages, gfp_t gfp)
{
	struct bulkhead_gathering *gathering;

	gathering = kvzalloc(struct_size(gathering, pages, max_pages), gfp);
	if (!gathering)
		return NULL;
	refcount_set(&gathering->references, 1);
	init_completion(&gathering->fetched);
	gathering->release = bulkhead_gathering_free;
	return gathering;
}

struct bulkhead_gathering *bulkhead_gathering_with_pages(u64 offset, u32 length)
{
	u32 count = DIV_ROUND_UP(length, PAGE_SIZE);
	struct bulkhead_gathering *gathering = bulkhead_gathering_new(count, GFP_KERNEL);

	if (!gathering)
		return NULL;
	gathering->offset = offset;
	gathering->length = length;
	while (gathering->page_count < count) {
		struct page *page = alloc_page(GFP_KERNEL_ACCOUNT);

		if (!page) {
			bulkhead_gathering_free(gathering);
			return NULL;
		}
		gathering->pages[gathering->page_count++] = page;
	}
	return gathering;
}

void bulkhead_gathering_put(struct bulkhead_gathering *gathering)
{
	if (refcount_dec_and_test(&gathering->references))
		gathering->release(gathering);
}

static void end_fetch(void *context, int result)
{
	struct bulkhead_gathering *gathering = context;

	if (result)
		WRITE_ONCE(gathering->failed, true);
	if (atomic_dec_and_test(&gathering->fetches))
		complete(&gathering->fetched);
	bulkhead_gathering_put(gathering);
}

static void begin_fetch(struct bulkhead_gathering *gathering)
{
	refcount_inc(&gathering->references);
	atomic_inc(&gathering->fetches);
}

/* Counted from the start of the first page. */
static u32 place_of(const struct bulkhead_gathering *gathering, u64 offset)
{
	return gathering->page_offset + (u32)(offset - gathering->offset);
}

static void zero(struct bulkhead_gathering *gathering, u32 place, u32 length)
{
	while (length) {
		u32 step = min_t(u32, length, PAGE_SIZE - offset_in_page(place));

		memzero_page(gathering->pages[place / PAGE_SIZE], offset_in_page(place), step);
		place += step;
		length -= step;
	}
}

void bulkhead_gather_start(struct inode *inode, const struct bulkhead_plan *plan,
			   struct bulkhead_gathering *gathering)
{
	u64 end = min(gathering->offset + gathering->length, plan->end);

	begin_fetch(gathering);
	for (u64 offset = gathering->offset; offset < end;) {
		struct bulkhead_slice slice = bulkhead_plan_slice(plan, offset, end);
		u32 place = place_of(gathering, offset);

		if (slice.piece->kind == BH_KERNEL_HOLE)
			zero(gathering, place, slice.length);
		if (slice.piece->kind == BH_KERNEL_STORED) {
			int error;

			begin_fetch(gathering);
			error = bulkhead_fetch(bulkhead_session_of(inode), slice.piece,
					       offset - slice.start, slice.length,
					       gathering->pages + place / PAGE_SIZE,
					       offset_in_page(place), plan->said->silence_ms,
					       end_fetch, gathering);
			if (error)
				end_fetch(gathering, error);
		}
		offset += slice.length;
	}
	end_fetch(gathering, 0);
}

/* Returns the bytes read. */
static ssize_t ask_daemon(struct file *file, struct bulkhead_gathering *gathering, u64 offset,
			  u32 length)
{
	u32 place = place_of(gathering, offset);
	struct bulkhead_request request = {
		.op = BH_KERNEL_READ,
		.flags = gathering->failed ? BH_KERNEL_SUSPECT : 0,
		.offset = offset,
		.length = length,
		.pages = gathering->pages + place / PAGE_SIZE,
		.page_offset = offset_in_page(place),
	};

	return bulkhead_request_on(file, &request) ?:
		       bulkhead_call(bulkhead_session_of(file_inode(file)), &request);
}

ssize_t bulkhead_gather(struct file *file, const struct bulkhead_plan *plan,
			struct bulkhead_gathering *gathering)
{
	u64 end = gathering->offset + gathering->length;
	u64 offset = gathering->offset;

	bulkhead_gather_start(file_inode(file), plan, gathering);
	if (wait_for_completion_killable(&gathering->fetched))
		return -EINTR;
	while (offset < end) {
		ssize_t got;
		u32 length;

		if (!gathering->failed && offset < plan->end)
			offset = bulkhead_plan_reach(plan, offset, end);
		if (offset == end)
			break;
		length = min_t(u64, end - offset, BH_KERNEL_IO_MAX_BYTES);
		if (!gathering->failed && offset < plan->end)
			length = bulkhead_plan_slice(plan, offset, offset + length).length;
		got = ask_daemon(file, gathering, offset, length);
		if (got < 0)
			return got;
		offset += got;
		if (got < length)
			break;
	}
	return offset - gathering->offset;
}
