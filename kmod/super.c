/* Mounting and unmounting. */
#include <linux/backing-dev.h>
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/fs_context.h>
#include <linux/fs_parser.h>
#include <linux/magic.h>
#include <linux/module.h>
#include <linux/mount.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/statfs.h>

#include "stack.h"

#define BULKHEAD_SUPER_MAGIC 0x424b4844 /* "BKHD" */
#define READ_AHEAD_BYTES SZ_8M
#define DIRTY_PERCENT 1 /* of the host's limit, since only a daemon can clean the pages */

enum parameter {
	DEVICE,
	LOWER,
	PARAMETERS
};

struct options {
	struct file *files[PARAMETERS];
};

static const struct fs_parameter_spec parameters[] = {
	fsparam_u32("device", DEVICE),
	fsparam_u32("lower", LOWER),
	{},
};

static int get_statfs(struct dentry *dentry, struct kstatfs *status)
{
	struct path lower = bulkhead_lower_path(d_inode(dentry));
	int error = vfs_statfs(&lower, status);

	status->f_type = BULKHEAD_SUPER_MAGIC;
	return error;
}

static int show_stats(struct seq_file *out, struct dentry *root)
{
	bulkhead_session_show(bulkhead_super(root->d_sb)->session, out);
	return 0;
}

/* `umount -f` frees all who wait for the daemon, by either way. */
static void cut_off(struct super_block *sb)
{
	struct bulkhead_super *super = bulkhead_super(sb);
	struct super_block *lower = super->lower->mnt_sb;

	if (lower->s_op->umount_begin)
		lower->s_op->umount_begin(lower);
	bulkhead_session_end(super->session);
}

static const struct super_operations super_operations = {
	.alloc_inode = bulkhead_inode_alloc,
	.free_inode = bulkhead_inode_free,
	.evict_inode = bulkhead_inode_evict,
	/* An inode without a dentry would keep the daemon's alive for nothing. */
	.drop_inode = generic_delete_inode,
	.statfs = get_statfs,
	.show_stats = show_stats,
	.umount_begin = cut_off,
};

static int set_up_bdi(struct super_block *sb)
{
	int error = super_setup_bdi_name(sb, "%u:%u", MAJOR(sb->s_dev), MINOR(sb->s_dev));

	if (error)
		return error;
	sb->s_bdi->ra_pages = READ_AHEAD_BYTES / PAGE_SIZE;
	sb->s_bdi->io_pages = READ_AHEAD_BYTES / PAGE_SIZE;
	sb->s_bdi->capabilities |= BDI_CAP_STRICTLIMIT;
	return bdi_set_max_ratio(sb->s_bdi, DIRTY_PERCENT);
}

static void imitate(struct super_block *sb, const struct super_block *lower)
{
	sb->s_magic = BULKHEAD_SUPER_MAGIC;
	sb->s_op = &super_operations;
	sb->s_d_op = &bulkhead_dentry_operations;
	sb->s_xattr = bulkhead_xattr_handlers;
	/* With ACLs the VFS leaves the umask alone, for the daemon to apply. */
	sb->s_flags |= SB_POSIXACL | SB_NOATIME | (lower->s_flags & SB_RDONLY);
	sb->s_maxbytes = MAX_LFS_FILESIZE;
	sb->s_blocksize = PAGE_SIZE;
	sb->s_blocksize_bits = PAGE_SHIFT;
	sb->s_time_gran = lower->s_time_gran;
	sb->s_stack_depth = lower->s_stack_depth + 1;
}

/* After a failure, kill_super undoes as much as was done. It asks the daemon nothing. */
static int fill_super(struct super_block *sb, struct fs_context *context)
{
	struct options *options = context->fs_private;
	struct bulkhead_super *super = kzalloc(sizeof(*super), GFP_KERNEL);
	struct bulkhead_session *session;
	struct vfsmount *lower;
	struct inode *root;
	int error;

	if (!super)
		return -ENOMEM;
	super->mounter = get_cred(context->cred);
	sb->s_fs_info = super;
	lower = clone_private_mount(&options->files[LOWER]->f_path);
	if (IS_ERR(lower)) {
		errorfc(context, "'lower' must be mounted in this namespace, and bindable");
		return PTR_ERR(lower);
	}
	super->lower = lower;
	imitate(sb, lower->mnt_sb);
	error = set_up_bdi(sb);
	if (error)
		return error;
	root = bulkhead_inode_get(sb, lower->mnt_root);
	if (IS_ERR(root))
		return PTR_ERR(root);
	sb->s_root = d_make_root(root);
	if (!sb->s_root)
		return -ENOMEM;
	session = bulkhead_session_attach(options->files[DEVICE], sb);
	if (IS_ERR(session)) {
		errorfc(context, "'device' must be /dev/bulkhead, greeted and never mounted");
		return PTR_ERR(session);
	}
	super->session = session;
	return 0;
}

static void kill_super(struct super_block *sb)
{
	struct bulkhead_super *super = bulkhead_super(sb);

	if (super && super->session)
		bulkhead_session_detach(super->session);
	kill_anon_super(sb);
	if (!super)
		return;
	kern_unmount(super->lower);
	if (super->session)
		bulkhead_session_put(super->session);
	put_cred(super->mounter);
	kfree(super);
}

static int parse_parameter(struct fs_context *context, struct fs_parameter *parameter)
{
	struct options *options = context->fs_private;
	struct fs_parse_result result;
	int which = fs_parse(context, parameters, parameter, &result);
	struct file *file;

	if (which < 0)
		return which;
	if (options->files[which] || context->purpose == FS_CONTEXT_FOR_RECONFIGURE)
		return invalfc(context, "'%s' can be given only once", parameter->key);
	file = fget_raw(result.uint_32);
	if (!file)
		return invalfc(context, "'%s' is not an open file descriptor", parameter->key);
	/* Some other kinds of file could hold this context, which would then never be freed. */
	if (inode_wrong_type(file_inode(file), which == DEVICE ? S_IFCHR : S_IFDIR)) {
		fput(file);
		return invalfc(context, "'%s' is the wrong kind of file", parameter->key);
	}
	options->files[which] = file;
	return 0;
}

static int get_tree(struct fs_context *context)
{
	struct options *options = context->fs_private;
	struct dentry *root;

	if (!options->files[DEVICE] || !options->files[LOWER])
		return invalfc(context,
			       "only its daemon can mount this: run 'bulkhead mount --kernel'");
	root = options->files[LOWER]->f_path.dentry;
	if (root->d_sb->s_magic != FUSE_SUPER_MAGIC || root != root->d_sb->s_root ||
	    !d_is_dir(root) || root->d_sb->s_user_ns != &init_user_ns)
		return invalfc(context, "'lower' must be the root of a FUSE mount of the host's");
	if (root->d_sb->s_stack_depth >= FILESYSTEM_MAX_STACK_DEPTH)
		return invalfc(context, "'lower' is stacked too deep");
	return get_tree_nodev(context, fill_super);
}

static int reconfigure(struct fs_context *context)
{
	struct super_block *sb = context->root->d_sb;

	if (sb_rdonly(bulkhead_super(sb)->lower->mnt_sb) &&
	    (context->sb_flags_mask & ~context->sb_flags & SB_RDONLY))
		return -EROFS;
	return sync_filesystem(sb);
}

static void free_context(struct fs_context *context)
{
	struct options *options = context->fs_private;

	for (int i = 0; options && i < PARAMETERS; i++)
		if (options->files[i])
			fput(options->files[i]);
	kfree(options);
}

static const struct fs_context_operations context_operations = {
	.parse_param = parse_parameter,
	.get_tree = get_tree,
	.reconfigure = reconfigure,
	.free = free_context,
};

static int init_context(struct fs_context *context)
{
	if (context->purpose != FS_CONTEXT_FOR_RECONFIGURE && !capable(CAP_SYS_ADMIN))
		return -EPERM;
	context->fs_private = kzalloc(sizeof(struct options), GFP_KERNEL);
	context->ops = &context_operations;
	return context->fs_private ? 0 : -ENOMEM;
}

struct file_system_type bulkhead_fs_type = {
	.owner = THIS_MODULE,
	.name = "bulkhead",
	.init_fs_context = init_context,
	.parameters = parameters,
	.kill_sb = kill_super,
};
