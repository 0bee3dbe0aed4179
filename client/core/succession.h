/*
 * One daemon of a mount after another. The successor resumes the same client at the MDS, and so
 * keeps its locks, its open files and the leases that cover pages. A planned change is a crash at a
 * moment when nothing can be lost.
 *
 * All are called without the lock, for a client whose options have a ledger.
 */
#pragma once

#include "client/core/client.h"

/*
 * As bh_client_start, while the predecessor may still be serving: unlocks the keys and takes the
 * memory, but neither joins nor writes to the ledger. -EIDRM if no later try can succeed.
 */
int bh_client_prepare(const struct bh_client_options *options, struct bh_client **result,
                      struct bh_error *error);

/*
 * Once the predecessor is gone, and the outer cache takes notices. `unheard` has the ids of the
 * handles and listings that the outer cache never got. Returns when calls may be made.
 */
int bh_client_inherit(struct bh_client *client, struct bh_caller *caller, const GArray *unheard,
                      struct bh_error *error);

/* Commits what there is, and waits until the outer cache keeps no name or attribute. */
int bh_client_begin_retiring(struct bh_client *client, struct bh_caller *caller);
/*
 * While no new call comes. After a success the client stands still, with all changes committed and
 * answered, until the process exits or this thread undoes it. Calls that wait have changed nothing.
 */
int bh_client_retire(struct bh_client *client, struct bh_caller *caller);
void bh_client_unretire(struct bh_client *client);
/* Undoes bh_client_begin_retiring. */
void bh_client_stay(struct bh_client *client);

/* What names an open file or directory to the outer cache, from one daemon to the next. */
uint64_t bh_handle_id(const struct bh_handle *handle);
uint64_t bh_listing_id(const struct bh_listing *listing);
/* The handle or listing, which is open. */
void *bh_client_opened(const struct bh_client *client, uint64_t id);
/* A request to close it may have been carried out by the predecessor. */
bool bh_client_is_open(struct bh_client *client, uint64_t id);
