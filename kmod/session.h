/* One daemon and its mount: what every part of the module shares. */
#ifndef BULKHEAD_SESSION_H
#define BULKHEAD_SESSION_H

#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/semaphore.h>

#include "proto/kernel.h"

/* In bytes of files. Shown in /proc/PID/mountstats. */
enum bulkhead_counter {
	BULKHEAD_READ_KERNEL, /* decrypted here */
	BULKHEAD_READ_DAEMON, /* answers to READ */
	BULKHEAD_READ_FAILED, /* that a server did not deliver */
	BULKHEAD_WRITTEN, /* of all WRITE calls that succeeded */
	BULKHEAD_WRITTEN_KERNEL, /* stored by STORE */
	BULKHEAD_WRITTEN_DAEMON, /* given up by TAKE and FETCH */
	BULKHEAD_COUNTERS,
};

/* The device's file has a reference, and so has the mount. */
struct bulkhead_session {
	struct kref kref;
	struct bulkhead_calls *calls;
	struct bulkhead_links *links;
	struct bulkhead_buffers *buffers;
	atomic64_t counters[BULKHEAD_COUNTERS];
	struct workqueue_struct *invalidations; /* queued only while there is `sb` */
	struct semaphore invalidation_slots;
	bool greeted; /* never unset */

	struct mutex lock; /* for the rest */
	bool attached; /* it has, or once had, a mount */
	struct super_block *sb;
};

/* For the device. Returns an ERR_PTR on failure. */
struct bulkhead_session *bulkhead_session_open(void);
/* Ends it, and puts the device's reference. No ioctl is under way. */
void bulkhead_session_close(struct bulkhead_session *session);
/* BH_KERNEL_INVALIDATE and BH_KERNEL_END. After a fatal signal the work goes on unwatched. */
int bulkhead_session_invalidate(struct bulkhead_session *session,
				const struct bh_kernel_invalidate *range);
int bulkhead_session_end(struct bulkhead_session *session);

struct bulkhead_session *bulkhead_session_get(struct bulkhead_session *session);
/* May sleep. */
void bulkhead_session_put(struct bulkhead_session *session);

int bulkhead_device_register(void);
void bulkhead_device_unregister(void);

/* A reference for a new mount, or an ERR_PTR unless it is the device, greeted and never mounted. */
struct bulkhead_session *bulkhead_session_attach(struct file *device, struct super_block *sb);
/* Before the mount's inodes go: ends the calls, fetches and invalidations. Keeps the reference. */
void bulkhead_session_detach(struct bulkhead_session *session);
void bulkhead_session_show(struct bulkhead_session *session, struct seq_file *out);

static inline void bulkhead_count(struct bulkhead_session *session, enum bulkhead_counter counter,
				  u64 bytes)
{
	atomic64_add(bytes, &session->counters[counter]);
}

#endif
