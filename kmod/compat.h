/* What differs between the kernels' interfaces for names, attributes and locks. */
#ifndef BULKHEAD_COMPAT_H
#define BULKHEAD_COMPAT_H

#include <linux/fs.h>
#include <linux/splice.h>
#include <linux/version.h>

/* Neither mount can be ID-mapped, so the mapping that the VFS gives also serves the lower one. */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 3, 0)
#define mnt_idmap user_namespace
#define old_mnt_idmap old_mnt_userns
#define new_mnt_idmap new_mnt_userns
#define nop_mnt_idmap init_user_ns
#else
#include <linux/filelock.h>
#endif

/* Before, ACLs reach the handler of extended attributes. */
#define BULKHEAD_ACL_OPERATIONS (LINUX_VERSION_CODE >= KERNEL_VERSION(6, 2, 0))

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 8, 0)
#define splice_copy_file_range(source, source_offset, file, offset, length) \
	generic_copy_file_range(source, source_offset, file, offset, length, 0)
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 9, 0)
#define bulkhead_lock_field(lock, name) ((lock)->fl_##name)
#else
#define bulkhead_lock_field(lock, name) ((lock)->c.flc_##name)
#endif

#endif
