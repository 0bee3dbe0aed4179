/*
 * Rewrites runs of tiny extents as whole units. That takes the key, so no server can. It is part of
 * a small write now and then: only then is a file that hosts take turns with surely held.
 */
#pragma once

#include "client/core/handle.h"

/*
 * For the file's one writer on this host, once it has logged a write of the range. Gives up,
 * leaving no trace but the time taken, whenever something is short or slow.
 */
void bh_merge_after_write(struct bh_handle *handle, const struct bh_caller *caller, uint64_t offset,
                          uint64_t length);
