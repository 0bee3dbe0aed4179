/* Connections to storage servers, and the workers that use them. */
#ifndef BULKHEAD_LINKS_H
#define BULKHEAD_LINKS_H

#include "session.h"

/* In the caller's network namespace. Returns an ERR_PTR on failure. */
struct bulkhead_links *bulkhead_links_new(void);
/* Ends all I/O at once, waits for its `done` calls, and wipes keys. It can be used again. */
void bulkhead_links_quiesce(struct bulkhead_links *links);
void bulkhead_links_free(struct bulkhead_links *links);

#endif
