/*
 * Emptying the outer cache of names. That takes the directory's lock, which a call may hold while
 * it waits for the recall. So it runs on threads of its own, and a recall also ends by timeout.
 */
#pragma once

#include "client/core/acquire.h"

/* Must be undone even if it fails. */
int bh_outer_names_init(struct bh_client *client);
/* Called without the lock. */
void bh_outer_names_stop(struct bh_client *client);

/* Starts dropping the directory's names, unless that has been tried. Clears outer_until_ms. */
void bh_outer_drop_names(struct bh_inode *inode);
void bh_outer_drop_name(struct bh_inode *parent, const char *text, uint32_t type);
