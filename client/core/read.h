/* What merging needs of reading. */
#pragma once

#include "client/core/handle.h"

/* Reads up to BH_IO_MAX_BYTES, all below the file's end, under a lease that the caller has pinned.
 */
int bh_read_pinned(struct bh_handle *handle, struct bh_caller *caller, uint64_t offset,
                   size_t length, uint8_t *buffer);
