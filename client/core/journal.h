/*
 * The ordered log of what was changed locally. It is committed in order, a piece at a time, and a
 * write goes only when its chunk is stored. So after a crash the volume shows a prefix of it.
 */
#pragma once

#include "client/core/change.h"

/* Waits until the journal is within its bounds. */
int bh_journal_wait_room(struct bh_client *client, struct bh_caller *caller);

/* The same for a change that is a metadata op, of which the MDS may want only a few buffered. */
int bh_journal_wait_pace(struct bh_client *client, struct bh_caller *caller);
void bh_journal_take_pace(struct bh_client *client, const Bh__Pace *pace);

/* Applies a change to the cache and logs it. Takes the change. The leases are held. */
void bh_journal_add(struct bh_client *client, struct bh_change *change);

/* Commits everything up to this number as soon as it can. */
void bh_journal_hurry(struct bh_client *client, uint64_t number);
/* The same, and waits. Changes that were lost meanwhile are reported through their inodes. */
int bh_journal_commit(struct bh_client *client, struct bh_caller *caller, uint64_t number);

/* Sends the next piece, if one is due and ready. */
void bh_journal_pump(struct bh_client *client);
/* For the keeper: hurries what has waited long enough. Returns when to call again. */
uint64_t bh_journal_tick(struct bh_client *client, uint64_t now_ms);

/* Loses all that is not committed. No piece may be on its way. */
void bh_journal_drop(struct bh_client *client, int error);
