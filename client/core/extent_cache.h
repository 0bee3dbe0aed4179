/*
 * Keeps an inode's extent map filled, fresh and within its share of memory. The lease vouches for
 * the file's bytes but not for their place: compaction moves them with no recall. So what is
 * committed may be forgotten at any time, under a pin too, and is then fetched again.
 *
 * The calls that wait need a pinned lease, and give -ESHUTDOWN after an eviction.
 */
#pragma once

#include "client/core/inode.h"

/* Makes the range known up to the file's end. Other calls may forget parts of it meanwhile. */
int bh_extent_cache_know(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                         uint64_t end);

/* After a read of the range has failed: whatever is known of it afterwards is newer than that. */
int bh_extent_cache_renew(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                          uint64_t end);

/* Starts fetching a few pages from `offset` on, unless some are on their way. Needs no pin. */
void bh_extent_cache_fetch_ahead(struct bh_inode *inode, uint64_t offset);

/* Has the MDS correct attr.extent_count. The file's creation is committed. */
int bh_extent_cache_count(struct bh_inode *inode, struct bh_caller *caller);

/* Whether the map has outgrown what one file may take. */
bool bh_extent_cache_is_crowded(const struct bh_inode *inode);
/* Forgets all that is committed, but for the range. */
void bh_extent_cache_shed(struct bh_inode *inode, uint64_t offset, uint64_t end);
