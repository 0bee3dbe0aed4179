/* Giving leases up: when the MDS asks, when their term ends, and after an eviction. */
#pragma once

#include "client/core/inode.h"

/* Starts giving up all but `keep`. Returns false if there is nothing to give up. */
bool bh_recall_start(struct bh_inode *inode, Bh__LeaseMode keep);
void bh_recall_take(struct bh_client *client, const Bh__Recall *recall);

/* For the keeper. Lets go of the lock at times. Returns when to call again, at the latest. */
uint64_t bh_recalls_advance(struct bh_client *client);

/* The term has ended. Attributes and names time out by themselves, but pages do not. */
void bh_recall_pages(struct bh_client *client);
/* The client was evicted: nothing cached holds, and its locks are gone. */
void bh_recall_void_all(struct bh_client *client);
