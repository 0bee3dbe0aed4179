/* Connections to storage servers, and the workers that use them. */
#ifndef BULKHEAD_LINKS_H
#define BULKHEAD_LINKS_H

#include <linux/semaphore.h>
#include <linux/workqueue.h>

#include "session.h"

struct bulkhead_connection;
struct bulkhead_kit;
struct bulkhead_throttle;

/* One request to one server. Its owner sets the first three fields, and wipes the route. */
struct bulkhead_job {
	struct bh_kernel_route route;
	/* In a worker, which has the connection and the kit to itself. It is skipped on failure. */
	int (*run)(struct bulkhead_job *job, struct bulkhead_connection *connection,
		   struct bulkhead_kit *kit);
	/* Comes last, with the result of `run` or an error. It may sleep, and free the job. */
	void (*end)(struct bulkhead_job *job, int result);

	struct work_struct work;
	struct list_head entry;
	struct bulkhead_peer *peer;
	u32 slot; /* of its connection */
	unsigned long submitted; /* in jiffies */
};

/* In the caller's network namespace. Returns an ERR_PTR on failure. */
struct bulkhead_links *bulkhead_links_new(void);
/* Ends all I/O at once, waits for its `done` calls, and wipes keys. It can be used again. */
void bulkhead_links_quiesce(struct bulkhead_links *links);
void bulkhead_links_free(struct bulkhead_links *links);

/*
 * Never waits for I/O. Unless it fails, the job's `end` is called once. Fails with -EHOSTDOWN for a
 * server that has just failed, -EBUSY if too much is waiting, and -ECANCELED during a quiesce.
 */
int bulkhead_links_submit(struct bulkhead_links *links, struct bulkhead_job *job);

struct bulkhead_kits *bulkhead_links_kits(struct bulkhead_links *links);
struct bulkhead_throttle *bulkhead_links_throttle(struct bulkhead_links *links);
/* Held for each stripe that is in memory. */
struct semaphore *bulkhead_links_stripes(struct bulkhead_links *links);

#endif
