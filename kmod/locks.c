/*
 * POSIX, OFD and flock locks. They are taken on the lower file and recorded nowhere here: the
 * daemon frees them when that is flushed or closed.
 */
#include "stack.h"

static int on_lower(struct file *file, int command, struct file_lock *lock,
		    int (*operation)(struct file *, int, struct file_lock *))
{
	struct file *lower = bulkhead_file(file)->lower;
	fl_owner_t owner = bulkhead_lock_field(lock, owner);
	int error;

	bulkhead_lock_field(lock, file) = lower;
	/* The lower file may outlive ours, whose address another owner could then get. */
	if (owner == file)
		bulkhead_lock_field(lock, owner) = lower;
	error = operation(lower, command, lock);
	bulkhead_lock_field(lock, file) = file;
	bulkhead_lock_field(lock, owner) = owner;
	return error;
}

int bulkhead_lock(struct file *file, int command, struct file_lock *lock)
{
	return on_lower(file, command, lock, bulkhead_file(file)->lower->f_op->lock);
}

int bulkhead_flock(struct file *file, int command, struct file_lock *lock)
{
	return on_lower(file, command, lock, bulkhead_file(file)->lower->f_op->flock);
}
