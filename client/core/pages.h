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
    bool waiting;  /* for a lease */
    bool skipped;  /* a drop has gone around it */
    bool stranded; /* by the end of the term */
};

/* Must be undone even if it fails. */
int bh_pages_init(struct bh_client *client);
/* Called without the lock. */
void bh_pages_stop(struct bh_client *client);

/* Sets `paged`, before the outer cache gets a page. */
void bh_pages_begin(struct bh_inode *inode);

/* Whether a mapping could store to them, which takes no call. */
bool bh_pages_may_be_dirty(const struct bh_inode *inode);

/* Starts dropping, unless that is under way. Clears `paged` when done. */
void bh_pages_drop(struct bh_inode *inode);

/*
 * Once the term has ended, calls cannot be let through, and a drop may be stuck behind them. This
 * drops all other pages meanwhile.
 */
void bh_pages_drop_around(struct bh_inode *inode);

/* Around each call that has pages locked. */
void bh_pages_enter(struct bh_inode *inode, struct bh_page_use *pages);
void bh_pages_leave(struct bh_inode *inode, struct bh_page_use *pages);

/* During a drop: whether the call may go on under the old lease. With `force` it does. */
bool bh_pages_admit(struct bh_inode *inode, const struct bh_page_use *pages, bool force);
