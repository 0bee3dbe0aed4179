/* /dev/bulkhead. */
#include <linux/capability.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "buffers.h"
#include "calls.h"
#include "links.h"
#include "throttle.h"

union argument {
	struct bh_kernel_answer answer;
	struct bh_kernel_invalidate invalidate;
	struct bh_kernel_copy copy;
	u64 call;
	u32 buffer;
};

static int open_device(struct inode *inode, struct file *file)
{
	struct bulkhead_session *session;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	session = bulkhead_session_open();
	if (IS_ERR(session))
		return PTR_ERR(session);
	file->private_data = session;
	return nonseekable_open(inode, file);
}

static int release_device(struct inode *inode, struct file *file)
{
	bulkhead_session_close(file->private_data);
	return 0;
}

static int greet(struct bulkhead_session *session, struct bh_kernel_hello __user *hello)
{
	u32 version;

	if (get_user(version, &hello->daemon_version) ||
	    put_user(BH_KERNEL_VERSION, &hello->module_version))
		return -EFAULT;
	if (version != BH_KERNEL_VERSION) {
		pr_notice_ratelimited(
			"bulkhead: refused a daemon of version %u; this is version %u\n", version,
			BH_KERNEL_VERSION);
		return -EPROTO;
	}
	WRITE_ONCE(session->greeted, true);
	return 0;
}

static int held_or_zero(struct bulkhead_session *session)
{
	struct bulkhead_throttle *throttle = bulkhead_links_throttle(session->links);
	bool held = bulkhead_throttle_held_within(throttle, msecs_to_jiffies(BH_WIRE_HELD_MS));

	return held ? BH_KERNEL_HELD : 0;
}

static int store_buffer(struct bulkhead_session *session, struct bh_kernel_store __user *user)
{
	struct bh_kernel_store store;
	int error = -EFAULT;

	if (!copy_from_user(&store, user, sizeof(store)))
		error = bulkhead_buffer_store(session, &store);
	if (!error && copy_to_user(user->results, store.results, sizeof(store.results)))
		error = -EFAULT;
	memzero_explicit(&store, sizeof(store));
	return error;
}

/* The ioctls whose argument is only read. */
static int obey(struct bulkhead_session *session, unsigned int command, const void __user *user)
{
	union argument argument;

	if (_IOC_DIR(command) != _IOC_WRITE || _IOC_SIZE(command) > sizeof(argument))
		return -ENOTTY;
	if (copy_from_user(&argument, user, _IOC_SIZE(command)))
		return -EFAULT;
	switch (command) {
	case BH_KERNEL_ANSWER:
		return bulkhead_answer(session, &argument.answer);
	case BH_KERNEL_POLL:
		return bulkhead_calls_poll(session->calls, argument.call);
	case BH_KERNEL_INVALIDATE:
		return bulkhead_session_invalidate(session, &argument.invalidate);
	case BH_KERNEL_TAKE:
		return bulkhead_take(session, &argument.copy);
	case BH_KERNEL_MOVE:
		return bulkhead_buffer_move(session, &argument.copy) ?: held_or_zero(session);
	case BH_KERNEL_FETCH:
		return bulkhead_buffer_fetch(session, &argument.copy);
	case BH_KERNEL_RELEASE:
		return bulkhead_buffer_release(session, argument.buffer);
	default:
		return -ENOTTY;
	}
}

static long control_device(struct file *file, unsigned int command, unsigned long argument)
{
	struct bulkhead_session *session = file->private_data;
	void __user *user = (void __user *)argument;

	if (command == BH_KERNEL_HELLO)
		return greet(session, user);
	if (!READ_ONCE(session->greeted))
		return -EPROTO;
	switch (command) {
	case BH_KERNEL_WAIT:
		return bulkhead_calls_wait(session->calls, user);
	case BH_KERNEL_STORE:
		return store_buffer(session, user) ?: held_or_zero(session);
	case BH_KERNEL_END:
		return bulkhead_session_end(session);
	default:
		return obey(session, command, user);
	}
}

static const struct file_operations device_operations = {
	.owner = THIS_MODULE,
	.open = open_device,
	.release = release_device,
	.unlocked_ioctl = control_device,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice misc_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = BH_KERNEL_DEVICE,
	.fops = &device_operations,
	.mode = 0600,
};

int bulkhead_device_register(void)
{
	return misc_register(&misc_device);
}

void bulkhead_device_unregister(void)
{
	misc_deregister(&misc_device);
}

struct bulkhead_session *bulkhead_session_attach(struct file *device, struct super_block *sb)
{
	struct bulkhead_session *session;
	int error = 0;

	if (device->f_op != &device_operations)
		return ERR_PTR(-EINVAL);
	session = device->private_data;
	if (!READ_ONCE(session->greeted))
		return ERR_PTR(-EPROTO);
	if (mutex_lock_killable(&session->lock))
		return ERR_PTR(-EINTR);
	if (session->attached) {
		error = -EBUSY;
	} else if (bulkhead_calls_ended(session)) {
		error = -ENOTCONN;
	} else {
		session->attached = true;
		session->sb = sb;
	}
	mutex_unlock(&session->lock);
	return error ? ERR_PTR(error) : bulkhead_session_get(session);
}
