/*
 * Emptying the outer cache of a file's pages. That waits for locked pages, and so for the calls
 * that they are locked for, which may in turn wait for the recall. It runs on threads of its own,
 * and wakes the keeper when done.
 */
#pragma once

#include "client/core/inode.h"

/* The pages that the outer cache has locked for a call. */
struct bh_page_use {
    enum {
        BH_PAGES_FILL,
        BH_PAGES_WRITE_THROUGH,
        BH_PAGES_WRITE_BACK, /* adds no page, and must never be kept waiting by a drop */
    } kind;
    uint64_t offset;
    uint64_t length;
    bool skipped; /* a drop has gone around it */
};

void bh_pages_init(struct bh_client *client);
/* Called without the lock. */
void bh_pages_stop(struct bh_client *client);

/* Starts dropping, unless that is under way. Clears `paged` when done. */
void bh_pages_drop(struct bh_inode *inode);

/* During a drop: whether the call may go on under the old lease. With `force` it does. */
bool bh_pages_admit(struct bh_inode *inode, const struct bh_page_use *pages, bool force);
