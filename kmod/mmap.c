/* Mappings. */
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/pagemap.h>

#include "plan.h"

#define FAULT_PLAN_BYTES (16 * BH_KERNEL_IO_MAX_BYTES)
#define FAULT_ATTEMPTS 8
#define RECALL_WAIT_MS 20

static void begin_fault(struct bulkhead_data *data)
{
	spin_lock(&data->lock);
	WRITE_ONCE(data->faults_begun, data->faults_begun + 1);
	spin_unlock(&data->lock);
}

/* Returns the file's generation. */
static u64 end_fault(struct bulkhead_data *data)
{
	u64 generation;

	spin_lock(&data->lock);
	WRITE_ONCE(data->faults_ended, data->faults_ended + 1);
	generation = data->generation;
	spin_unlock(&data->lock);
	wake_up_all(&data->fault_wait);
	return generation;
}

/* A fault in the kernel's own access is repeated whatever signal is pending, so it must fail. */
static vm_fault_t try_again(void)
{
	return fatal_signal_pending(current) ? VM_FAULT_SIGBUS : VM_FAULT_NOPAGE;
}

static vm_fault_t fault_of(long error)
{
	return error == -EINTR ? try_again() : vmf_error(error);
}

/*
 * A plan that is asked for during a recall is always overtaken by it, and begets the next recall
 * if another host waits. Letting that one pass first breaks the cycle.
 */
static void let_recall_pass(struct bulkhead_data *data, u64 generation)
{
	wait_event_timeout(data->fault_wait,
			   READ_ONCE(data->generation) != generation &&
				   !READ_ONCE(data->invalidations),
			   msecs_to_jiffies(RECALL_WAIT_MS));
}

/* Begins the fault, even if it fails. Gives the plan's generation, which is 0 if overtaken. */
static int plan_fault(struct vm_fault *vmf, struct bulkhead_data *data, u64 *generation)
{
	/* Asking for one lease after the other could lose the page in between, every time. */
	bool stores = (vmf->flags & FAULT_FLAG_WRITE) && (vmf->vma->vm_flags & VM_SHARED);

	for (int attempt = 1;; attempt++) {
		struct bulkhead_plan *plan;
		u64 ended;

		begin_fault(data);
		plan = bulkhead_plan_get(vmf->vma->vm_file, (u64)vmf->pgoff << PAGE_SHIFT,
					 FAULT_PLAN_BYTES, stores ? BH_KERNEL_EXCLUSIVE : 0);
		if (IS_ERR(plan))
			return PTR_ERR(plan);
		*generation = plan->generation;
		bulkhead_plan_put(plan);
		if (*generation || attempt == FAULT_ATTEMPTS)
			return 0;
		ended = end_fault(data);
		if (attempt > 1)
			let_recall_pass(data, ended);
	}
}

static vm_fault_t fault(struct vm_fault *vmf)
{
	/* filemap_fault may let go of the mapping, and so of its file. */
	struct file *file = get_file(vmf->vma->vm_file);
	struct bulkhead_data *data = bulkhead_data(file_inode(file));
	u64 generation = 0;
	int error = plan_fault(vmf, data, &generation);
	vm_fault_t result;

	if (error)
		result = fault_of(error);
	else
		result = generation ? filemap_fault(vmf) : try_again();
	/* If the file changed meanwhile, the failure says nothing of it as it is now. */
	if (end_fault(data) != generation && !error && result == VM_FAULT_SIGBUS)
		result = try_again();
	fput(file);
	return result;
}

/* An invalidation can be held up by a write-back, and its pages are not to be used meanwhile. */
static vm_fault_t map_pages(struct vm_fault *vmf, pgoff_t first, pgoff_t last)
{
	if (READ_ONCE(bulkhead_data(file_inode(vmf->vma->vm_file))->invalidations))
		return 0;
	return filemap_map_pages(vmf, first, last);
}

/* Whoever takes the right to store away then locks each page, and so finds this one dirty. */
static vm_fault_t make_dirty(struct inode *inode, struct folio *folio)
{
	struct bulkhead_data *data = bulkhead_data(inode);
	bool allowed;

	folio_lock(folio);
	spin_lock(&data->lock);
	allowed = data->exclusive && folio->mapping == inode->i_mapping;
	spin_unlock(&data->lock);
	if (!allowed) {
		folio_unlock(folio);
		return try_again();
	}
	folio_mark_dirty(folio);
	return VM_FAULT_LOCKED;
}

static vm_fault_t page_mkwrite(struct vm_fault *vmf)
{
	struct file *file = vmf->vma->vm_file;
	struct inode *inode = file_inode(file);
	struct bulkhead_data *data = bulkhead_data(inode);
	struct bulkhead_plan *plan = NULL;
	vm_fault_t result;

	if (down_read_killable(&data->changing))
		return try_again();
	begin_fault(data);
	if (!READ_ONCE(data->exclusive))
		plan = bulkhead_plan_get(file, (u64)vmf->pgoff << PAGE_SHIFT, PAGE_SIZE,
					 BH_KERNEL_EXCLUSIVE);
	if (IS_ERR(plan)) {
		result = fault_of(PTR_ERR(plan));
	} else {
		result = make_dirty(inode, page_folio(vmf->page));
		bulkhead_plan_put(plan);
	}
	end_fault(data);
	up_read(&data->changing);
	return result;
}

static bool may_store(const struct vm_area_struct *vma)
{
	return (vma->vm_flags & VM_SHARED) && (vma->vm_flags & VM_MAYWRITE);
}

static void close_mapping(struct vm_area_struct *vma)
{
	if (may_store(vma))
		bulkhead_data_write_back(file_inode(vma->vm_file));
}

static const struct vm_operations_struct mapping_operations = {
	.fault = fault,
	.map_pages = map_pages,
	.page_mkwrite = page_mkwrite,
	.close = close_mapping,
};

int bulkhead_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct bulkhead_handle *handle = &bulkhead_file(file)->handle;
	struct bulkhead_data *data = bulkhead_data(file_inode(file));
	struct bulkhead_request request;
	int error = bulkhead_request_on(file, &request);

	if (error)
		return error;
	if (may_store(vma)) {
		if (handle->ticket.no_stores)
			return -ENODEV;
		spin_lock(&data->lock);
		/*
		 * The first got the right to store, and pages from before an eviction must fail
		 * with it. Then comes the newest: an older one may have lost writes.
		 */
		if (list_empty(&handle->storer))
			list_add(&handle->storer, data->storers.next);
		spin_unlock(&data->lock);
	}
	vma->vm_ops = &mapping_operations;
	return 0;
}
