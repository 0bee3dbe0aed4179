/* The life of a file's cached state, and emptying it. */
#include <linux/pagemap.h>

#include "plan.h"

/* Without this, a host that writes without pause could keep a fault from ever ending. */
#define FAULT_GRACE_MS 50

void bulkhead_data_init(struct inode *inode)
{
	struct bulkhead_data *data = bulkhead_data(inode);

	*data = (struct bulkhead_data){ .generation = 1 };
	init_rwsem(&data->changing);
	init_waitqueue_head(&data->fault_wait);
	spin_lock_init(&data->lock);
	INIT_LIST_HEAD(&data->storers);
}

void bulkhead_data_evict(struct inode *inode)
{
	truncate_inode_pages_final(&inode->i_data);
	bulkhead_plans_forget(inode);
}

void bulkhead_data_open(struct file *file)
{
	struct bulkhead_data *data = bulkhead_data(file_inode(file));

	INIT_LIST_HEAD(&bulkhead_file(file)->handle.storer);
	spin_lock(&data->lock);
	data->opens++;
	spin_unlock(&data->lock);
}

void bulkhead_data_release(struct file *file)
{
	struct bulkhead_handle *handle = &bulkhead_file(file)->handle;
	struct inode *inode = file_inode(file);
	struct bulkhead_data *data = bulkhead_data(inode);
	bool stored = !list_empty(&handle->storer);
	bool last;

	if (stored)
		bulkhead_data_write_back(inode);
	spin_lock(&data->lock);
	list_del(&handle->storer);
	/* The daemon takes pages for clean once no handle can store to them. */
	if (list_empty(&data->storers))
		data->exclusive = false;
	last = !--data->opens;
	spin_unlock(&data->lock);
	if (last) /* they hold keys */
		bulkhead_plans_forget(inode);
}

void bulkhead_data_write_back(struct inode *inode)
{
	struct address_space *mapping = inode->i_mapping;

	if (!mapping_tagged(mapping, PAGECACHE_TAG_DIRTY) &&
	    !mapping_tagged(mapping, PAGECACHE_TAG_WRITEBACK))
		return;
	filemap_fdatawrite(mapping);
	filemap_fdatawait_keep_errors(mapping);
}

int bulkhead_data_begin_change(struct inode *inode)
{
	if (down_write_killable(&bulkhead_data(inode)->changing))
		return -EINTR;
	bulkhead_data_write_back(inode);
	return 0;
}

void bulkhead_data_end_change(struct inode *inode)
{
	bulkhead_pages_drop(inode, 0, ULONG_MAX);
	up_write(&bulkhead_data(inode)->changing);
}

void bulkhead_data_invalidate(struct inode *inode, u64 offset, u64 length)
{
	struct bulkhead_data *data = bulkhead_data(inode);
	u64 begun = READ_ONCE(data->faults_begun);
	u64 last = length && offset + length > offset ? offset + length - 1 : U64_MAX;

	wait_event_timeout(data->fault_wait, READ_ONCE(data->faults_ended) >= begun,
			   msecs_to_jiffies(FAULT_GRACE_MS));
	bulkhead_pages_drop(inode, offset >> PAGE_SHIFT, last >> PAGE_SHIFT);
}

void bulkhead_data_invalidate_all(struct super_block *sb)
{
	struct inode *inode, *held = NULL;

	spin_lock(&sb->s_inode_list_lock);
	list_for_each_entry(inode, &sb->s_inodes, i_sb_list) {
		/* A reference keeps it on the list. */
		if (!S_ISREG(inode->i_mode) || (READ_ONCE(inode->i_state) & I_NEW) || !igrab(inode))
			continue;
		spin_unlock(&sb->s_inode_list_lock);
		iput(held);
		held = inode;
		bulkhead_pages_drop(inode, 0, ULONG_MAX);
		cond_resched();
		spin_lock(&sb->s_inode_list_lock);
	}
	spin_unlock(&sb->s_inode_list_lock);
	iput(held);
}
