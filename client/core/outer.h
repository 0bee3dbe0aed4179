/*
 * Emptying the outer cache of pages and names. That can block on a call which is itself waiting
 * for a recall, so it runs on threads of its own, pages apart from names, and wakes the keeper.
 */
#pragma once

#include "client/core/acquire.h"

void bh_outer_init(struct bh_client *client);
/* Called without the lock. */
void bh_outer_stop(struct bh_client *client);

/* Starts dropping the file's pages, unless that is under way. Clears `paged` when done. */
void bh_outer_drop_pages(struct bh_inode *inode);

/*
 * Whether a call with locked pages, which has waited this long, may go on while pages are being
 * dropped. If so, its pages are dropped again afterwards.
 */
bool bh_outer_admit(struct bh_inode *inode, const struct bh_page_range *pages, uint64_t waited_ms);

/* Starts dropping the directory's names, unless that has been tried. Clears outer_until_ms. */
void bh_outer_drop_names(struct bh_inode *inode);
void bh_outer_drop_name(struct bh_inode *parent, const char *text, uint32_t type);
