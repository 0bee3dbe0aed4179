/* write(2). The bytes go to pages of the kernel's, and the daemon says what becomes of them. */
#include <linux/capability.h>
#include <linux/highmem.h>
#include <linux/uio.h>

#include "gather.h"

/*
 * Each byte gets the place in its page that it has in the file, so that a buffer can take the
 * pages over. A fault makes `length` shorter.
 */
static struct bulkhead_gathering *copy_in(struct bulkhead_request *request, struct iov_iter *from)
{
	u32 place = offset_in_page(request->offset), end = place + request->length;
	struct bulkhead_gathering *parcel = bulkhead_gathering_with_pages(0, end);

	if (!parcel)
		return NULL;
	request->pages = parcel->pages;
	request->page_offset = place;
	memzero_page(parcel->pages[0], 0, place);
	while (place < end) {
		u32 wanted = min_t(u32, end - place, PAGE_SIZE - offset_in_page(place));
		u32 step = copy_page_from_iter(parcel->pages[place / PAGE_SIZE],
					       offset_in_page(place), wanted, from);

		place += step;
		if (step < wanted)
			break;
	}
	if (offset_in_page(place))
		memzero_page(parcel->pages[place / PAGE_SIZE], offset_in_page(place),
			     PAGE_SIZE - offset_in_page(place));
	request->length = place - request->page_offset;
	return parcel;
}

/* A page that became dirty meanwhile would be written back over these bytes. */
static ssize_t call_between_stores(struct inode *inode, struct bulkhead_request *request)
{
	ssize_t written = bulkhead_data_begin_change(inode);

	if (written)
		return written;
	written = bulkhead_call(bulkhead_session_of(inode), request);
	/* The daemon has invalidated what it changed, unless it failed on the way. */
	if (written < 0)
		bulkhead_data_end_change(inode);
	else
		up_write(&bulkhead_data(inode)->changing);
	return written;
}

static ssize_t write_some(struct kiocb *iocb, struct iov_iter *from, u32 flags)
{
	struct bulkhead_request request = {
		.op = BH_KERNEL_WRITE,
		.flags = flags,
		.offset = iocb->ki_pos,
		.length = min_t(size_t, iov_iter_count(from), BH_KERNEL_IO_MAX_BYTES),
		.gift = true,
	};
	ssize_t written = bulkhead_request_on(iocb->ki_filp, &request);
	struct bulkhead_gathering *parcel;

	if (written)
		return written;
	parcel = copy_in(&request, from);
	if (!parcel)
		return -ENOMEM;
	written =
		request.length ? call_between_stores(file_inode(iocb->ki_filp), &request) : -EFAULT;
	bulkhead_gathering_put(parcel);
	iov_iter_revert(from, request.length - max_t(ssize_t, written, 0));
	if (written > 0 && request.offset > MAX_LFS_FILESIZE - written)
		return -EIO;
	if (written > 0)
		iocb->ki_pos = request.offset + written;
	return written;
}

ssize_t bulkhead_write_iter(struct kiocb *iocb, struct iov_iter *from)
{
	u32 flags = iocb->ki_flags & IOCB_APPEND ? BH_KERNEL_APPEND : 0;
	struct inode *inode = file_inode(iocb->ki_filp);
	ssize_t done = 0, step;

	if (iocb->ki_flags & IOCB_NOWAIT)
		return -EAGAIN;
	if (!ns_capable_noaudit(&init_user_ns, CAP_FSETID))
		flags |= BH_KERNEL_UNPRIVILEGED;
	if (down_write_killable(&inode->i_rwsem))
		return -EINTR;
	step = generic_write_checks(iocb, from);
	while (step > 0 && iov_iter_count(from)) {
		bool syncs = iocb_is_dsync(iocb) && iov_iter_count(from) <= BH_KERNEL_IO_MAX_BYTES;

		step = write_some(iocb, from, flags | (syncs ? BH_KERNEL_SYNC : 0));
		done += max_t(ssize_t, step, 0);
	}
	if (done)
		bulkhead_inode_grow(inode, iocb->ki_pos);
	inode_unlock(inode);
	/* Only the last call would have synced. */
	if (done && iov_iter_count(from) && iocb_is_dsync(iocb))
		return vfs_fsync(bulkhead_file(iocb->ki_filp)->lower, 1) ?: done;
	return done ?: step;
}
