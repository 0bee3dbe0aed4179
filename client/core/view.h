/* Takes what the MDS shows into the cache. A malformed view is -EIO. */
#pragma once

#include "client/core/directory.h"

/* `view` may be NULL. */
int bh_view_take_inodes(struct bh_client *client, const Bh__View *view);

/* The view's own extents, which cover the file from `offset` to the view's end. */
int bh_view_take_extents(struct bh_inode *inode, const Bh__View *view, uint64_t offset);

/*
 * `entry`, or NULL for an absent name. Returns what the name leads to, which the cache may know
 * better.
 */
struct bh_target bh_view_take_entry(struct bh_inode *parent, const char *text,
                                    const Bh__Entry *entry);
