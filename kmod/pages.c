/* Filling the page cache, and writing back what mappings have stored to it. */
#include <linux/file.h>
#include <linux/pagemap.h>
#include <linux/version.h>
#include <linux/writeback.h>

#include "gather.h"
#include "links.h"
#include "throttle.h"

#define BATCH_PAGES (BH_KERNEL_IO_MAX_BYTES / PAGE_SIZE)

static void zero_tail(struct bulkhead_gathering *gathering)
{
	u32 used = offset_in_page(gathering->length);

	if (used)
		memzero_page(gathering->pages[gathering->page_count - 1], used, PAGE_SIZE - used);
}

/* After a failure they are left to read_folio. */
static void release_locked(struct bulkhead_gathering *gathering)
{
	for (u32 i = 0; i < gathering->page_count; i++) {
		if (!gathering->failed)
			SetPageUptodate(gathering->pages[i]);
		unlock_page(gathering->pages[i]);
	}
	bulkhead_gathering_free(gathering);
}

/* Takes the next pages, as far as the plan has all their bytes. Returns whether it took any. */
static bool read_batch(struct readahead_control *control, const struct bulkhead_plan *plan,
		       u64 offset, u64 end)
{
	struct bulkhead_gathering *gathering;

	if (offset >= plan->said->size)
		return false;
	end = bulkhead_plan_reach(plan, offset, min(end, offset + BH_KERNEL_IO_MAX_BYTES));
	if (end < plan->said->size)
		end = round_down(end, PAGE_SIZE);
	gathering = end > offset ? bulkhead_gathering_new(BATCH_PAGES, GFP_NOFS) : NULL;
	if (!gathering)
		return false;
	gathering->release = release_locked;
	gathering->offset = offset;
	gathering->length = end - offset;
	while (gathering->page_count < DIV_ROUND_UP(gathering->length, PAGE_SIZE)) {
		struct folio *folio = readahead_folio(control);

		folio_get(folio);
		gathering->pages[gathering->page_count++] = &folio->page;
	}
	zero_tail(gathering);
	bulkhead_gather_start(control->mapping->host, plan, gathering);
	bulkhead_gathering_put(gathering);
	return true;
}

/* The pages are locked, so any INVALIDATE that overtakes the plan waits for them, and drops them.
 */
static void read_ahead(struct readahead_control *control)
{
	struct bulkhead_links *links = bulkhead_session_of(control->mapping->host)->links;
	u64 window = bulkhead_throttle_window_bytes(bulkhead_links_throttle(links));
	u64 offset = readahead_pos(control);
	/* The kernel drops the pages that are not taken. */
	u64 end = offset + min_t(u64, readahead_length(control), round_down(window, PAGE_SIZE));
	bool more = true;

	while (more && offset < end) {
		struct bulkhead_plan *plan = bulkhead_plan_find(control->mapping->host, offset);

		more = plan && read_batch(control, plan, offset, end);
		bulkhead_plan_put(plan);
		/* The control still counts the last page that was taken. */
		offset = readahead_pos(control) + PAGE_SIZE;
	}
}

static void fill(struct page *page, struct page *source, const struct bulkhead_plan *plan)
{
	if (page->mapping && !PageUptodate(page) &&
	    bulkhead_plan_is_current(page->mapping->host, plan)) {
		copy_highpage(page, source);
		flush_dcache_page(page);
		SetPageUptodate(page);
	}
	unlock_page(page);
}

/* Reads the unlocked folio and some that follow, by way of pages that nobody waits for. */
static int fill_from(struct file *file, struct folio *folio, const struct bulkhead_plan *plan)
{
	u64 offset = folio_pos(folio);
	u64 end = min(plan->said->size, offset + BH_KERNEL_IO_MAX_BYTES);
	struct bulkhead_gathering *gathering;
	ssize_t got;

	if (end > plan->end) /* whole pages, and at least one */
		end = min(end, max(round_down(plan->end, PAGE_SIZE), offset + PAGE_SIZE));
	gathering = bulkhead_gathering_with_pages(offset, end - offset);
	if (!gathering)
		return -ENOMEM;
	zero_tail(gathering);
	got = bulkhead_gather(file, plan, gathering);
	if (got == gathering->length) {
		got = folio_lock_killable(folio);
	} else if (got >= 0) {
		/* A truncation may not have said so yet, and a fault must know to try again. */
		bulkhead_plans_forget(file_inode(file));
		got = -EAGAIN;
	}
	if (!got)
		fill(&folio->page, gathering->pages[0], plan);
	for (u32 i = 1; !got && i < gathering->page_count; i++) {
		struct page *page = grab_cache_page_nowait(file->f_mapping, folio->index + i);

		if (page) {
			fill(page, gathering->pages[i], plan);
			put_page(page);
		}
	}
	bulkhead_gathering_put(gathering);
	return got;
}

/* For what read-ahead could not do. -EAGAIN if the file changed meanwhile. */
static int read_folio(struct file *file, struct folio *folio)
{
	struct bulkhead_plan *plan;
	int error = -EAGAIN;

	folio_unlock(folio);
	if (!file)
		return -EIO;
	plan = bulkhead_plan_get(file, folio_pos(folio), PAGE_SIZE, 0);
	if (IS_ERR(plan))
		return PTR_ERR(plan);
	if (plan->generation && folio_pos(folio) < plan->said->size)
		error = fill_from(file, folio, plan);
	bulkhead_plan_put(plan);
	return error ?: folio_test_uptodate(folio) ? 0 : -EAGAIN;
}

/* Pages that follow each other, and are under write-back. */
struct run {
	struct inode *inode;
	u32 count;
	struct page **pages;
};

static int send_run(struct run *run)
{
	struct bulkhead_data *data = bulkhead_data(run->inode);
	struct bulkhead_request request = {
		.op = BH_KERNEL_WRITE,
		.flags = BH_KERNEL_WRITE_BACK,
		.offset = page_offset(run->pages[0]),
		.pages = run->pages,
	};
	struct bulkhead_file *storer;
	ssize_t written;

	spin_lock(&data->lock);
	/* A file that shrinks or grows has no dirty pages meanwhile. */
	request.length =
		clamp_t(s64, run->inode->i_size - request.offset, 0, run->count * PAGE_SIZE);
	storer = list_first_entry_or_null(&data->storers, struct bulkhead_file, handle.storer);
	if (storer) {
		request.lower = get_file(storer->lower);
		request.ticket = storer->handle.ticket.ticket;
	}
	spin_unlock(&data->lock);
	if (!storer)
		return -EIO;
	written = request.length ? bulkhead_call(bulkhead_session_of(run->inode), &request) : 0;
	fput(request.lower);
	return written < 0 ? written : written < request.length ? -EIO : 0;
}

static void end_run(struct run *run)
{
	int error;

	if (!run->count)
		return;
	error = send_run(run);
	mapping_set_error(run->inode->i_mapping, error);
	/* Before the pages can be reclaimed, and read again. */
	bulkhead_plans_forget(run->inode);
	for (u32 i = 0; i < run->count; i++)
		end_page_writeback(run->pages[i]);
	run->count = 0;
}

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 3, 0)
static int add_to_run(struct page *page, struct writeback_control *control, void *context)
{
	struct folio *folio = page_folio(page);
#else
static int add_to_run(struct folio *folio, struct writeback_control *control, void *context)
{
#endif
	struct run *run = context;

	if (run->count == BATCH_PAGES ||
	    (run->count && page_folio(run->pages[0])->index + run->count != folio->index))
		end_run(run);
	folio_start_writeback(folio);
	folio_unlock(folio);
	run->pages[run->count++] = &folio->page;
	return 0;
}

static int write_pages(struct address_space *mapping, struct writeback_control *control)
{
	struct run run = {
		.inode = mapping->host,
		.pages = kmalloc_array(BATCH_PAGES, sizeof(struct page *), GFP_NOFS | __GFP_NOFAIL),
	};
	int error = write_cache_pages(mapping, control, add_to_run, &run);

	end_run(&run);
	kfree(run.pages);
	return error;
}

/* The page must go even if this fails, so the failure is left for fsync. */
static int launder_folio(struct folio *folio)
{
	struct page *page = &folio->page;
	struct run run = { .inode = folio->mapping->host, .count = 1, .pages = &page };

	if (folio_clear_dirty_for_io(folio)) {
		folio_start_writeback(folio);
		end_run(&run);
	}
	return 0;
}

const struct address_space_operations bulkhead_aops = {
	.read_folio = read_folio,
	.readahead = read_ahead,
	.writepages = write_pages,
	.launder_folio = launder_folio,
	.dirty_folio = filemap_dirty_folio,
	.migrate_folio = filemap_migrate_folio,
	.direct_IO = noop_direct_IO,
};
