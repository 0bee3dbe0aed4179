/* What a mount has seen of QoS, as common/throttle.h keeps it in the daemon. Any thread. */
#ifndef BULKHEAD_THROTTLE_H
#define BULKHEAD_THROTTLE_H

#include <linux/spinlock.h>
#include <linux/types.h>

/* Times are in jiffies. */
struct bulkhead_throttle {
	spinlock_t lock; /* for the rest; `on` may be read without it */
	bool on; /* the last notice is not yet forgotten */
	u64 noticed_at;
	u64 unheld_bytes; /* since then */
	u64 period_at;
	u64 passed_bytes[2]; /* in this period, and in the one before */
};

void bulkhead_throttle_init(struct bulkhead_throttle *throttle);
/* A server has said BH_WIRE_HELD. */
void bulkhead_throttle_notice(struct bulkhead_throttle *throttle);
/* Whether one has said so in the last `span` jiffies. */
bool bulkhead_throttle_held_within(struct bulkhead_throttle *throttle, unsigned long span);

/* So many bytes have been read. */
void bulkhead_throttle_pass(struct bulkhead_throttle *throttle, u32 bytes);
/* How much is worth reading ahead in one go: about what has lately passed, or U64_MAX. */
u64 bulkhead_throttle_window_bytes(struct bulkhead_throttle *throttle);

#endif
