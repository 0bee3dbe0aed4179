/* The plaintext of chunks that the daemon has not yet had stored. */
#ifndef BULKHEAD_BUFFERS_H
#define BULKHEAD_BUFFERS_H

#include "session.h"

struct bulkhead_buffers *bulkhead_buffers_new(void);
void bulkhead_buffers_free(struct bulkhead_buffers *buffers);

/* The ioctls of these names, with arguments that are copied but unchecked. */
int bulkhead_buffer_move(struct bulkhead_session *session, const struct bh_kernel_copy *copy);
int bulkhead_buffer_fetch(struct bulkhead_session *session, const struct bh_kernel_copy *copy);
int bulkhead_buffer_store(struct bulkhead_session *session, struct bh_kernel_store *store);
int bulkhead_buffer_release(struct bulkhead_session *session, u32 number);

#endif
