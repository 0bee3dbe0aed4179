/* Rebuilds a client from its predecessor's ledger. */
#pragma once

#include "client/core/state.h"

/*
 * Makes the ledger this client's, and fills `heirlooms`. Adds the directories in which changes were
 * lost to `parents`. Can itself be cut short by a crash.
 */
void bh_inherit_ledger(struct bh_client *client, const GArray *unheard, GArray *parents);

/* Takes the answer to a page of heirlooms. */
int bh_inherit_view(struct bh_client *client, const Bh__View *view);
/* After the last: drops the pages that no lease covers, or that may show lost writes. */
void bh_inherit_finish(struct bh_client *client);

struct bh_listing *bh_listing_restore(struct bh_client *client, uint64_t ino, uint64_t id);
