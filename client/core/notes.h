/*
 * Keeps the ledger in step with the client, if it has one. What programs come to rely on is noted
 * before they hear of it, and what is given up before the MDS does.
 */
#pragma once

#include "client/core/change.h"
#include "client/core/handle.h"
#include "client/core/ledger.h"

/* After each Join, and each renewal of the leases. */
void bh_note_session(struct bh_client *client);
/* At the end of bh_session_abandon. */
void bh_note_abandoned(struct bh_client *client);

/* Both return the id, or 0 with no ledger. */
uint64_t bh_note_handle(struct bh_handle *handle);
uint64_t bh_note_listing(struct bh_client *client, struct bh_listing *listing, uint64_t ino);
void bh_note_closed(struct bh_client *client, uint64_t id);

/* After a change to `paged`, to its lease or to its count of handles. */
void bh_note_pages(struct bh_inode *inode);
void bh_note_locks(struct bh_inode *inode);
void bh_note_holders(struct bh_handle *handle);

/* Of a change that has been applied to the cache, and has this number in the journal. */
void bh_note_change(struct bh_client *client, const struct bh_change *change, uint64_t number);
/* The request under way is about to change something at the MDS. */
void bh_note_effect(struct bh_client *client);
void bh_note_committed(struct bh_client *client);

/* An `error` of 0 withdraws the loss. */
void bh_note_loss(struct bh_client *client, uint64_t ino, int error);
/* After a change to the flags of struct bh_losses. */
void bh_note_losses(struct bh_client *client);
void bh_note_aliases(struct bh_client *client, uint64_t next_slot);
