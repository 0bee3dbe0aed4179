/* Loading and unloading. */
#include <linux/module.h>
#include <linux/stringify.h>

#include "stack.h"

static int __init bulkhead_init(void)
{
	int error = bulkhead_inodes_init();

	if (error)
		return error;
	error = register_filesystem(&bulkhead_fs_type);
	if (error)
		goto free_inodes;
	error = bulkhead_device_register();
	if (!error)
		return 0;
	unregister_filesystem(&bulkhead_fs_type);
free_inodes:
	bulkhead_inodes_exit();
	return error;
}

static void __exit bulkhead_exit(void)
{
	bulkhead_device_unregister();
	unregister_filesystem(&bulkhead_fs_type);
	bulkhead_inodes_exit();
}

module_init(bulkhead_init);
module_exit(bulkhead_exit);

MODULE_DESCRIPTION("The data path of the Bulkhead file system's client");
MODULE_LICENSE("GPL");
MODULE_VERSION(__stringify(BH_KERNEL_VERSION));
MODULE_ALIAS_FS("bulkhead");
MODULE_SOFTDEP("pre: fuse crypto-aes crypto-xts crypto-blake2b-256 crypto-crc32c");
