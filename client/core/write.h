/* What merging needs of writing. */
#pragma once

#include "client/core/staging.h"

/*
 * For the file's one writer on this host: buffers as much as fits one chunk, and returns how much.
 * `flags` are the Op's.
 */
ssize_t bh_write_run(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                     struct bh_source source, size_t length, uint32_t flags);
