/* read(2) and its relatives. */
#include <linux/fadvise.h>
#include <linux/highmem.h>
#include <linux/pagemap.h>
#include <linux/splice.h>
#include <linux/uio.h>
#include <linux/version.h>

#include "gather.h"

#define DIRECT_MAX_BYTES (8 * BH_KERNEL_IO_MAX_BYTES) /* in flight for one call */

static ssize_t read_bounced(struct file *file, const struct bulkhead_plan *plan, u64 offset,
			    u32 length, struct iov_iter *to)
{
	struct bulkhead_gathering *gathering;
	ssize_t got, copied = 0;

	gathering = bulkhead_gathering_with_pages(offset, min(length, BH_KERNEL_IO_MAX_BYTES));
	if (!gathering)
		return -ENOMEM;
	got = bulkhead_gather(file, plan, gathering);
	while (copied < got) {
		size_t wanted = min_t(size_t, got - copied, PAGE_SIZE);
		void *bytes = kmap_local_page(gathering->pages[copied / PAGE_SIZE]);
		/* Not copy_page_to_iter: a pipe would take the page for a truncated file's. */
		size_t step = copy_to_iter(bytes, wanted, to);

		kunmap_local(bytes);
		copied += step;
		if (step < wanted)
			got = copied ?: -EFAULT;
	}
	bulkhead_gathering_put(gathering);
	return got;
}

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 5, 0)
#define pin_pages iov_iter_get_pages2
#define unpin_page put_page
#else
static ssize_t pin_pages(struct iov_iter *to, struct page **pages, size_t length, u32 max_pages,
			 size_t *page_offset)
{
	return iov_iter_extract_pages(to, &pages, length, max_pages, 0, page_offset);
}

#define unpin_page unpin_user_page
#endif

static void release_untouched(struct bulkhead_gathering *gathering)
{
	while (gathering->page_count)
		unpin_page(gathering->pages[--gathering->page_count]);
	bulkhead_gathering_free(gathering);
}

static void release_filled(struct bulkhead_gathering *gathering)
{
	for (u32 i = 0; i < gathering->page_count; i++)
		set_page_dirty_lock(gathering->pages[i]);
	release_untouched(gathering);
}

/* A recall takes a mapped file's page away even if it is pinned, and the bytes with it. */
static bool has_file_pages(const struct bulkhead_gathering *gathering)
{
	for (u32 i = 0; i < gathering->page_count; i++) {
		struct folio *folio = page_folio(gathering->pages[i]);

		if (!folio_test_anon(folio) && !folio_test_swapbacked(folio) &&
		    !folio_test_hugetlb(folio))
			return true;
	}
	return false;
}

static ssize_t read_pinned(struct file *file, const struct bulkhead_plan *plan, u64 offset,
			   u32 length, struct iov_iter *to)
{
	u32 max_pages = DIV_ROUND_UP(length, PAGE_SIZE) + 1;
	struct bulkhead_gathering *gathering = bulkhead_gathering_new(max_pages, GFP_KERNEL);
	size_t page_offset;
	ssize_t got;

	if (!gathering)
		return -ENOMEM;
	got = pin_pages(to, gathering->pages, length, max_pages, &page_offset);
	if (got <= 0) {
		bulkhead_gathering_put(gathering);
		return got;
	}
	gathering->release = release_untouched;
	gathering->offset = offset;
	gathering->length = got;
	gathering->page_offset = page_offset;
	gathering->page_count = DIV_ROUND_UP(page_offset + got, PAGE_SIZE);
	if (has_file_pages(gathering)) {
		iov_iter_revert(to, got);
		bulkhead_gathering_put(gathering);
		return read_bounced(file, plan, offset, length, to);
	}
	gathering->release = release_filled;
	got = bulkhead_gather(file, plan, gathering);
	iov_iter_revert(to, gathering->length - max_t(ssize_t, got, 0));
	bulkhead_gathering_put(gathering);
	return got;
}

/* Only a caller of O_DIRECT knows not to fork while its pages are being filled. */
static ssize_t read_uncached(struct kiocb *iocb, const struct bulkhead_plan *plan, u64 end,
			     struct iov_iter *to)
{
	u32 length = min_t(u64, end - iocb->ki_pos, DIRECT_MAX_BYTES);
	ssize_t got = (iocb->ki_flags & IOCB_DIRECT) && user_backed_iter(to) ?
			      read_pinned(iocb->ki_filp, plan, iocb->ki_pos, length, to) :
			      read_bounced(iocb->ki_filp, plan, iocb->ki_pos, length, to);

	if (got > 0)
		iocb->ki_pos += got;
	return got;
}

static ssize_t read_cached(struct kiocb *iocb, u64 end, struct iov_iter *to)
{
	size_t beyond = iov_iter_count(to) - (end - iocb->ki_pos);
	ssize_t got;

	iov_iter_truncate(to, end - iocb->ki_pos);
	got = filemap_read(iocb, to, 0);
	iov_iter_reexpand(to, iov_iter_count(to) + beyond);
	return got;
}

/* The page cache may be newer than any plan, so reading around it starts by writing it back. */
static ssize_t read_some(struct kiocb *iocb, struct iov_iter *to, bool cached)
{
	struct file *file = iocb->ki_filp;
	/* Before the plan is made: the last storer leaves once its pages are written back. */
	bool stored = !list_empty_careful(&bulkhead_data(file_inode(file))->storers);
	struct bulkhead_plan *plan;
	u64 offset = iocb->ki_pos;
	ssize_t got = 0;

	if (!cached)
		bulkhead_data_write_back(file_inode(file));
	plan = bulkhead_plan_get(file, offset, iov_iter_count(to), 0);
	if (IS_ERR(plan))
		return PTR_ERR(plan);
	if (offset < plan->said->size) {
		u64 end = min(plan->end, offset + iov_iter_count(to));
		u64 reach = bulkhead_plan_reach(plan, offset, end);

		if (cached && plan->generation && reach > offset)
			got = read_cached(iocb, reach, to);
		else if (cached && stored)
			got = -EAGAIN;
		else
			got = read_uncached(iocb, plan, end, to);
	}
	bulkhead_plan_put(plan);
	return got;
}

ssize_t bulkhead_read_iter(struct kiocb *iocb, struct iov_iter *to)
{
	bool cached = !(iocb->ki_flags & IOCB_DIRECT);
	ssize_t done = 0, got = 0;

	if (iocb->ki_flags & (IOCB_NOWAIT | IOCB_NOIO))
		return -EAGAIN;
	while (iov_iter_count(to)) {
		got = read_some(iocb, to, cached);
		/* The file changes faster than pages can be filled. */
		if (got == -EAGAIN && cached) {
			cached = false;
			continue;
		}
		if (got <= 0)
			break;
		done += got;
	}
	return done ?: got;
}

/* Both go through bulkhead_read_iter, and so ask whether the pages are still valid. */
ssize_t bulkhead_splice_read(struct file *file, loff_t *position, struct pipe_inode_info *pipe,
			     size_t length, unsigned int flags)
{
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 5, 0)
	return generic_file_splice_read(file, position, pipe, length, flags);
#else
	return copy_splice_read(file, position, pipe, length, flags);
#endif
}

int bulkhead_fadvise(struct file *file, loff_t offset, loff_t length, int advice)
{
	/* Read-ahead goes only as far as a plan that is there already. */
	if (advice == POSIX_FADV_WILLNEED && (file->f_mode & FMODE_READ) && offset >= 0) {
		struct bulkhead_plan *plan = bulkhead_plan_get(file, offset, length ?: U32_MAX, 0);

		if (!IS_ERR(plan))
			bulkhead_plan_put(plan);
	}
	return generic_fadvise(file, offset, length, advice);
}
