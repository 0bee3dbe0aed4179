/* Mappings. */
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/pagemap.h>

#include "plan.h"

#define FAULT_PLAN_BYTES (16 * BH_KERNEL_IO_MAX_BYTES)

/* Returns the file's generation. */
static u64 begin_fault(struct bulkhead_data *data)
{
	u64 generation;

	spin_lock(&data->lock);
	WRITE_ONCE(data->faults_begun, data->faults_begun + 1);
	generation = data->generation;
	spin_unlock(&data->lock);
	return generation;
}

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

static vm_fault_t fault_of(long error)
{
	return error == -EINTR ? VM_FAULT_NOPAGE : vmf_error(error);
}

static vm_fault_t fault(struct vm_fault *vmf)
{
	/* filemap_fault may let go of the mapping, and so of its file. */
	struct file *file = get_file(vmf->vma->vm_file);
	struct bulkhead_data *data = bulkhead_data(file_inode(file));
	struct bulkhead_plan *plan;
	vm_fault_t result;
	u64 generation;

	begin_fault(data);
	plan = bulkhead_plan_get(file, (u64)vmf->pgoff << PAGE_SHIFT, FAULT_PLAN_BYTES, 0);
	if (IS_ERR(plan)) {
		end_fault(data);
		fput(file);
		return fault_of(PTR_ERR(plan));
	}
	generation = plan->generation;
	bulkhead_plan_put(plan);
	result = generation ? filemap_fault(vmf) : VM_FAULT_NOPAGE;
	/* If the file changed meanwhile, the failure says nothing of it as it is now. */
	if (end_fault(data) != generation && result == VM_FAULT_SIGBUS)
		result = VM_FAULT_NOPAGE;
	fput(file);
	return result;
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
		return VM_FAULT_NOPAGE;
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
		return VM_FAULT_NOPAGE;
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
	.map_pages = filemap_map_pages,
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
		/* The newest first: an older one may have lost writes, and so fail. */
		list_move(&handle->storer, &data->storers);
		spin_unlock(&data->lock);
	}
	vma->vm_ops = &mapping_operations;
	return 0;
}
