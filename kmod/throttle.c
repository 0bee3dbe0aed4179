#include "throttle.h"

#include <linux/jiffies.h>
#include <linux/minmax.h>
#include <linux/sizes.h>

#include "proto/wire.h"

/* A reader has two windows in flight, each of one or two periods. */
#define PERIOD (HZ / 2)
#define MIN_WINDOW_BYTES SZ_128K
/* A notice is forgotten after this time, or once this much has passed without another. */
#define MEMORY (600 * HZ)
#define DISPROOF_BYTES SZ_64M

void bulkhead_throttle_init(struct bulkhead_throttle *throttle)
{
	*throttle = (struct bulkhead_throttle){ .period_at = get_jiffies_64() };
	spin_lock_init(&throttle->lock);
}

static void advance(struct bulkhead_throttle *throttle)
{
	u64 now = get_jiffies_64();
	u64 age = now - throttle->period_at;
	u64 unheld = now - throttle->noticed_at;

	if (age >= PERIOD) {
		throttle->passed_bytes[1] = age < 2 * PERIOD ? throttle->passed_bytes[0] : 0;
		throttle->passed_bytes[0] = 0;
		throttle->period_at = now;
	}
	if (unheld >= MEMORY || (unheld >= msecs_to_jiffies(BH_WIRE_HELD_MS) &&
				 throttle->unheld_bytes >= DISPROOF_BYTES))
		WRITE_ONCE(throttle->on, false);
}

void bulkhead_throttle_notice(struct bulkhead_throttle *throttle)
{
	spin_lock(&throttle->lock);
	throttle->noticed_at = get_jiffies_64();
	throttle->unheld_bytes = 0;
	WRITE_ONCE(throttle->on, true);
	spin_unlock(&throttle->lock);
}

bool bulkhead_throttle_held_within(struct bulkhead_throttle *throttle, unsigned long span)
{
	bool held;

	if (!READ_ONCE(throttle->on))
		return false;
	spin_lock(&throttle->lock);
	held = get_jiffies_64() - throttle->noticed_at < span;
	spin_unlock(&throttle->lock);
	return held;
}

void bulkhead_throttle_pass(struct bulkhead_throttle *throttle, u32 bytes)
{
	if (!READ_ONCE(throttle->on))
		return;
	spin_lock(&throttle->lock);
	advance(throttle);
	throttle->passed_bytes[0] += bytes;
	throttle->unheld_bytes += bytes;
	spin_unlock(&throttle->lock);
}

u64 bulkhead_throttle_window_bytes(struct bulkhead_throttle *throttle)
{
	u64 bytes = U64_MAX;

	if (!READ_ONCE(throttle->on))
		return bytes;
	spin_lock(&throttle->lock);
	advance(throttle);
	if (throttle->on)
		bytes = throttle->passed_bytes[0] + throttle->passed_bytes[1];
	spin_unlock(&throttle->lock);
	return max_t(u64, bytes, MIN_WINDOW_BYTES);
}
