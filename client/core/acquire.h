/* Getting leases, and what they cover, from the MDS. The caller holds a reference to the inode. */
#pragma once

#include "client/core/directory.h"
#include "client/core/pages.h"

/*
 * Makes the inode's attributes (all of them for BH_USE_READ) good for use until the lock is next
 * let go, with a lease or without.
 */
int bh_refresh(struct bh_inode *inode, struct bh_caller *caller, enum bh_use use);

/*
 * Gets a lease on a regular file and pins it, so that only an eviction can take it. `pages`, if
 * not NULL, lets the call through a recall that may be waiting for it.
 */
int bh_pin(struct bh_inode *inode, struct bh_caller *caller, enum bh_use use,
           struct bh_page_use *pages);
void bh_unpin(struct bh_inode *inode);

/*
 * Asks for exclusive leases where nobody has to give one up. If `example` is not the first in its
 * directory to need one, its neighbours are asked for too, since recursive work comes to them next.
 */
int bh_upgrade(struct bh_client *client, struct bh_caller *caller, const uint64_t *inos,
               size_t count, uint64_t example);

/* What a name leads to now. */
int bh_resolve(struct bh_inode *parent, struct bh_caller *caller, const char *text,
               struct bh_target *target);

struct bh_entry {
    struct bh_target target;
    char *text;
};

/* An array of bh_entry that frees their texts. */
GArray *bh_entries_new(void);

/* Caches a page of a listing, adds it to `entries` if that is not NULL, and moves `cookie` on. */
int bh_fetch_entries(struct bh_inode *parent, struct bh_caller *caller, uint64_t *cookie,
                     GArray *entries);

/* Starts caching its first page, unless too many are on their way. Sets `listing_ahead` meanwhile.
 */
void bh_fetch_entries_ahead(struct bh_inode *parent);
