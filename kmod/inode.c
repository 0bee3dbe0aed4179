/* Inodes: one for each lower inode that is in use. */
#include <linux/fs.h>
#include <linux/pagemap.h>
#include <linux/slab.h>

#include "plan.h"
#include "stack.h"

static struct kmem_cache *inodes;

static void construct(void *object)
{
	inode_init_once(&((struct bulkhead_inode *)object)->inode);
}

int bulkhead_inodes_init(void)
{
	inodes = kmem_cache_create("bulkhead_inode", sizeof(struct bulkhead_inode), 0,
				   SLAB_RECLAIM_ACCOUNT | SLAB_ACCOUNT, construct);
	return inodes ? 0 : -ENOMEM;
}

void bulkhead_inodes_exit(void)
{
	rcu_barrier(); /* for bulkhead_inode_free */
	kmem_cache_destroy(inodes);
}

struct inode *bulkhead_inode_alloc(struct super_block *sb)
{
	struct bulkhead_inode *own = alloc_inode_sb(sb, inodes, GFP_KERNEL);

	if (!own)
		return NULL;
	own->lower = NULL;
	own->anchor = NULL;
	bulkhead_data_init(&own->inode);
	return &own->inode;
}

void bulkhead_inode_free(struct inode *inode)
{
	kmem_cache_free(inodes, bulkhead_inode(inode));
}

void bulkhead_inode_evict(struct inode *inode)
{
	bulkhead_data_evict(inode);
	clear_inode(inode);
	dput(bulkhead_anchor(inode));
}

void bulkhead_inode_refresh(struct inode *inode)
{
	struct inode *lower = bulkhead_inode(inode)->lower;

	spin_lock(&inode->i_lock);
	inode->i_uid = lower->i_uid;
	inode->i_gid = lower->i_gid;
	WRITE_ONCE(inode->i_mode, READ_ONCE(lower->i_mode));
	set_nlink(inode, READ_ONCE(lower->i_nlink));
	spin_unlock(&inode->i_lock);
}

void bulkhead_inode_grow(struct inode *inode, loff_t size)
{
	struct bulkhead_data *data = bulkhead_data(inode);
	loff_t old = i_size_read(inode);

	if (size <= old)
		return;
	/* A cached last page could show zeros for the new bytes. */
	if (filemap_range_has_page(inode->i_mapping, old, LLONG_MAX))
		bulkhead_pages_drop(inode, old >> PAGE_SHIFT, ULONG_MAX);
	else
		bulkhead_plans_forget(inode);
	spin_lock(&data->lock);
	/* A plan that came meanwhile knows better. */
	if (size > inode->i_size && !data->plans[0] &&
	    !filemap_range_has_page(inode->i_mapping, inode->i_size, LLONG_MAX)) {
		data->generation++;
		i_size_write(inode, size);
	}
	spin_unlock(&data->lock);
}

static int is_on_top_of(struct inode *inode, void *lower)
{
	return bulkhead_inode(inode)->lower == lower;
}

/* Sets all that a search of the hash table reads. */
static int put_on_top_of(struct inode *inode, void *context)
{
	struct inode *lower = context;

	bulkhead_inode(inode)->lower = lower;
	inode->i_ino = lower->i_ino;
	inode->i_mode = lower->i_mode;
	return 0;
}

static void set_up(struct inode *inode, struct dentry *lower)
{
	bulkhead_inode(inode)->anchor = dget(lower);
	/* Times and ACLs are only ever the lower inode's. */
	inode->i_flags |= S_NOATIME | S_NOCMTIME;
#ifdef CONFIG_FS_POSIX_ACL
	inode->i_acl = ACL_DONT_CACHE;
	inode->i_default_acl = ACL_DONT_CACHE;
#endif
	inode->i_op = &bulkhead_inode_operations;
	if (S_ISREG(inode->i_mode)) {
		inode->i_fop = &bulkhead_file_operations;
		inode->i_data.a_ops = &bulkhead_aops;
	} else if (S_ISDIR(inode->i_mode)) {
		inode->i_op = &bulkhead_directory_inode_operations;
		inode->i_fop = &bulkhead_directory_operations;
	} else if (S_ISLNK(inode->i_mode)) {
		inode->i_op = &bulkhead_link_inode_operations;
	} else {
		init_special_inode(inode, inode->i_mode, d_inode(lower)->i_rdev);
	}
}

struct inode *bulkhead_inode_get(struct super_block *sb, struct dentry *lower)
{
	struct inode *inode = iget5_locked(sb, d_inode(lower)->i_ino, is_on_top_of, put_on_top_of,
					   d_inode(lower));

	if (!inode)
		return ERR_PTR(-ENOMEM);
	bulkhead_inode_refresh(inode);
	if (inode->i_state & I_NEW) {
		set_up(inode, lower);
		unlock_new_inode(inode);
	}
	return inode;
}

static int is_file_numbered(struct inode *inode, void *ino)
{
	return inode->i_ino == *(u64 *)ino && S_ISREG(inode->i_mode);
}

struct inode *bulkhead_find_file(struct super_block *sb, u64 ino)
{
	return ilookup5(sb, ino, is_file_numbered, &ino);
}
