/* Open files and directories, apart from their data and locks. */
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/pagemap.h>
#include <linux/slab.h>

#include "stack.h"

#define CREATE_ATTEMPTS 64

/* Those that mean something to the daemon. O_DIRECT is ours alone. */
static int lower_flags(const struct file *file)
{
	return O_LARGEFILE | (file->f_flags & (O_ACCMODE | O_APPEND | O_SYNC | __FMODE_EXEC));
}

static struct file *lower_of(const struct file *file)
{
	return bulkhead_file(file)->lower;
}

/* The VFS cuts a copy short at our size, before we hear of it. */
static void follow_size(struct inode *inode)
{
	bulkhead_inode_grow(inode, i_size_read(bulkhead_inode(inode)->lower));
}

/* `private_data` comes as the lower file, of which this takes a reference. */
static int adopt_lower(struct inode *inode, struct file *file)
{
	struct bulkhead_file *own = kzalloc(sizeof(*own), GFP_KERNEL_ACCOUNT);

	if (!own)
		return -ENOMEM;
	own->lower = get_file(file->private_data);
	file->private_data = own;
	if (S_ISREG(inode->i_mode)) {
		bulkhead_data_open(file);
		follow_size(inode);
	}
	return 0;
}

/*
 * Opens the inode's lower one, or creates `name` in that. The VFS has made every check on our
 * mount. A security module would make them again on a path that leads nowhere, and refuse a
 * confined program. So this is done as the mounter, with the IDs that the daemon is to see.
 */
static struct file *open_lower(struct inode *inode, const char *name, int flags, umode_t mode)
{
	const struct cred *caller = override_creds(bulkhead_super(inode->i_sb)->mounter);
	struct path path = bulkhead_lower_path(inode);
	struct cred *proxy = prepare_creds();
	struct file *lower;

	revert_creds(caller);
	if (!proxy)
		return ERR_PTR(-ENOMEM);
	proxy->fsuid = caller->fsuid;
	proxy->fsgid = caller->fsgid;
	/* A new fsuid takes no capability away here, so the lower inode's mode is no obstacle. */
	caller = override_creds(proxy);
	lower = name ? file_open_root(&path, name, flags | O_CREAT | O_EXCL, mode) :
		       dentry_open(&path, flags, proxy);
	revert_creds(caller);
	put_cred(proxy);
	return lower;
}

static int open_file(struct inode *inode, struct file *file)
{
	struct file *lower;
	int error;

	if (!(file->f_flags & O_LARGEFILE) &&
	    i_size_read(bulkhead_inode(inode)->lower) > MAX_NON_LFS)
		return -EOVERFLOW;
	lower = open_lower(inode, NULL, lower_flags(file), 0);
	if (IS_ERR(lower))
		return PTR_ERR(lower);
	file->private_data = lower;
	error = adopt_lower(inode, file);
	fput(lower);
	return error;
}

/* One request makes and opens it, so that neither its mode nor another host can come between. */
static int create_file(struct inode *dir, struct dentry *dentry, struct file *file, umode_t mode)
{
	struct file *lower =
		open_lower(dir, dentry->d_name.name, lower_flags(file), mode & S_IALLUGO);
	int error;

	if (IS_ERR(lower))
		return PTR_ERR(lower);
	error = bulkhead_instantiate(dentry, lower->f_path.dentry);
	if (!error) {
		file->f_mode |= FMODE_CREATED;
		file->private_data = lower;
		error = finish_open(file, dentry, adopt_lower);
	}
	fput(lower);
	return error;
}

/* If another host makes the file first, the VFS opens that one, with all its checks. */
int bulkhead_atomic_open(struct inode *dir, struct dentry *dentry, struct file *file,
			 unsigned int flags, umode_t mode)
{
	bool looks = d_in_lookup(dentry);

	for (int attempt = 0; attempt < CREATE_ATTEMPTS; attempt++) {
		struct dentry *found = looks ? bulkhead_lookup(dir, dentry, 0) : NULL;
		int error;

		if (IS_ERR(found))
			return PTR_ERR(found);
		if (found || d_really_is_positive(dentry) || !(flags & O_CREAT))
			return finish_no_open(file, found);
		error = create_file(dir, dentry, file, mode);
		if (error != -EEXIST || (flags & O_EXCL))
			return error;
		d_drop(dentry);
		looks = true;
	}
	return -ESTALE;
}

static int release_file(struct inode *inode, struct file *file)
{
	if (S_ISREG(inode->i_mode))
		bulkhead_data_release(file);
	fput(lower_of(file));
	kfree(bulkhead_file(file));
	return 0;
}

/* The daemon frees the owner's POSIX locks on a flush, so it gets one whatever has failed. */
static int flush_file(struct file *file, fl_owner_t owner)
{
	struct file *lower = lower_of(file);
	int lost = 0, error;

	if (file->f_mode & FMODE_WRITE) {
		bulkhead_data_write_back(file_inode(file));
		lost = filemap_check_errors(file->f_mapping);
	}
	error = lower->f_op->flush(lower, owner);
	locks_remove_posix(lower, owner);
	return lost ?: error;
}

static int sync_file(struct file *file, loff_t first, loff_t last, int data_only)
{
	int error;

	if (S_ISREG(file_inode(file)->i_mode))
		bulkhead_data_write_back(file_inode(file));
	error = vfs_fsync_range(lower_of(file), first, last, data_only);
	return file_check_and_advance_wb_err(file) ?: error;
}

static loff_t seek(struct file *file, loff_t offset, int whence)
{
	struct inode *inode = file_inode(file);

	if (whence == SEEK_SET || whence == SEEK_CUR)
		return generic_file_llseek(file, offset, whence);
	if (whence != SEEK_END)
		bulkhead_data_write_back(inode);
	offset = vfs_llseek(lower_of(file), offset, whence);
	if (offset < 0)
		return offset;
	follow_size(inode);
	return vfs_setpos(file, offset, inode->i_sb->s_maxbytes);
}

static int begin_change(struct inode *inode)
{
	int error;

	if (down_write_killable(&inode->i_rwsem))
		return -EINTR;
	error = bulkhead_data_begin_change(inode);
	if (error)
		inode_unlock(inode);
	return error;
}

static void end_change(struct inode *inode)
{
	bulkhead_data_end_change(inode);
	bulkhead_inode_refresh(inode);
	follow_size(inode);
	inode_unlock(inode);
}

static long allocate(struct file *file, int mode, loff_t offset, loff_t length)
{
	int error = begin_change(file_inode(file));

	if (error)
		return error;
	error = lower_of(file)->f_op->fallocate(lower_of(file), mode, offset, length);
	end_change(file_inode(file));
	return error;
}

static ssize_t copy_range(struct file *source, loff_t source_offset, struct file *file,
			  loff_t offset, size_t length, unsigned int flags)
{
	struct file *lower = lower_of(file);
	ssize_t copied;

	/* Between mounts FUSE would splice the lower files, which have no data. */
	if (file_inode(source)->i_sb != file_inode(file)->i_sb)
		return splice_copy_file_range(source, source_offset, file, offset, length);
	bulkhead_data_write_back(file_inode(source));
	copied = begin_change(file_inode(file));
	if (copied)
		return copied;
	/* Not vfs_copy_file_range, which would believe the lower file's old size and flags. */
	copied = lower->f_op->copy_file_range(lower_of(source), source_offset, lower, offset,
					      length, flags);
	end_change(file_inode(file));
	return copied;
}

/* Not iterate_dir, for the reason that open_lower gives. */
static int list_directory(struct file *file, struct dir_context *context)
{
	struct file *lower = lower_of(file);
	int error;

	if (down_read_killable(&file_inode(lower)->i_rwsem))
		return -EINTR;
	error = lower->f_op->iterate_shared(lower, context);
	inode_unlock_shared(file_inode(lower));
	return error;
}

const struct file_operations bulkhead_file_operations = {
	.open = open_file,
	.release = release_file,
	.flush = flush_file,
	.fsync = sync_file,
	.llseek = seek,
	.fallocate = allocate,
	.copy_file_range = copy_range,
	.lock = bulkhead_lock,
	.flock = bulkhead_flock,
	.read_iter = bulkhead_read_iter,
	.write_iter = bulkhead_write_iter,
	.splice_read = bulkhead_splice_read,
	.splice_write = iter_file_splice_write,
	.fadvise = bulkhead_fadvise,
	.mmap = bulkhead_mmap,
};

const struct file_operations bulkhead_directory_operations = {
	.open = open_file,
	.release = release_file,
	.fsync = sync_file,
	.llseek = generic_file_llseek,
	.read = generic_read_dir,
	.iterate_shared = list_directory,
};
