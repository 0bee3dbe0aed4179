/* Bounds how many extents a file has, and how many of them one commit removes. */
#pragma once

#include "client/core/change.h"

#define BH_CUT_STEP_EXTENTS 4096

/*
 * For the file's one writer on this host, before it writes the range or makes it a hole. -EFBIG if
 * that could take the file past its bound.
 */
int bh_extent_limits_admit(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                           uint64_t end, bool hole);

typedef int bh_cut_fn(void *context, uint64_t offset, uint64_t end);

/*
 * Has `cut` remove a range of a file in parts of at most BH_CUT_STEP_EXTENTS extents, the last part
 * first, and commits between them. The caller has no pin.
 */
int bh_extent_limits_cut(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                         uint64_t end, bh_cut_fn *cut, void *context);

/* For the journal, before it applies a new write: keeps attr.extent_count an upper estimate. */
void bh_extent_limits_note(struct bh_inode *inode, const struct bh_change *change);
/* Roughly how many extents the MDS removes for a change in the journal. */
uint64_t bh_extent_limits_removals(struct bh_client *client, const struct bh_change *change);
