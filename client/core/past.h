/*
 * .snapshots, and the snapshots below it. Their inodes live in the ordinary cache under aliases,
 * each with a lease for reading that the MDS knows nothing of: they never change. Numbers are
 * translated as requests go out and views come in, and no alias may reach the MDS.
 *
 * What can change is which snapshots exist. So the names in .snapshots are never cached, and what
 * is cached of a snapshot answers for a second after the MDS last showed that it exists.
 */
#pragma once

#include "client/core/acquire.h"
#include "client/core/alias.h"

#define BH_SNAPSHOTS_NAME ".snapshots"

void bh_past_init(struct bh_client *client);
void bh_past_destroy(struct bh_client *client);

/* So that no alias which a predecessor gave out comes to mean something else. */
void bh_past_skip_aliases(struct bh_client *client, uint64_t next_slot);

/* Whether that name is .snapshots. A mount of a snapshot has none. */
bool bh_past_is_door(const struct bh_client *client, uint64_t parent, const char *name);
/* Gives BH_SNAPSHOTS_INO its attributes and its lease. */
void bh_past_furnish(struct bh_inode *door);
/* Asks the MDS for its entries from `cookie` on, or for the one of that name. */
int bh_past_list(struct bh_client *client, struct bh_caller *caller, uint64_t cookie,
                 GArray *entries);
int bh_past_find(struct bh_client *client, struct bh_caller *caller, const char *name,
                 struct bh_target *target);

/* These take any inode's number. The snapshot of a live one is 0. */
struct bh_original bh_past_original(const struct bh_client *client, uint64_t ino);
uint64_t bh_past_real(const struct bh_client *client, uint64_t ino);
/* Whether the MDS should be asked, whatever is cached. */
bool bh_past_in_doubt(const struct bh_client *client, uint64_t ino);
/* Makes a request about `*ino`, a field of its body, fit to be sent. Can give -ESTALE. */
int bh_past_aim(const struct bh_client *client, Bh__Request *request, uint64_t *ino);

/* Puts aliases into a view of a snapshot. `view` may be NULL. Can give -EOVERFLOW. */
int bh_past_translate(struct bh_client *client, Bh__View *view);
