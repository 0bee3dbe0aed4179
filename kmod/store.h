/* Writing a chunk to storage servers. */
#ifndef BULKHEAD_STORE_H
#define BULKHEAD_STORE_H

#include "session.h"

/*
 * BH_KERNEL_STORE, with arguments that are copied but unchecked. `units` are the buffer's
 * BH_KERNEL_BUFFER_UNITS pages, NULL for zeros, and are not used once it returns. Waits killably.
 */
int bulkhead_store(struct bulkhead_session *session, struct bh_kernel_store *store,
		   const struct bh_kernel_route *routes, struct page *const *units);

#endif
