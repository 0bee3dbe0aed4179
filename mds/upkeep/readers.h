/* Images of one store, on their way to admins in pieces. The store's thread calls everything. */
#pragma once

#include "mds/store/store.h"
#include "mds/upkeep/terms.h"
#include "proto/backup.pb-c.h"

/* Zero is empty. Clear it before the store is closed. */
struct bh_readers {
    GQueue open; /* the least recently used first */
};

void bh_readers_clear(struct bh_readers *readers);

/* Nothing may be pending in the store. With too many open, the idlest goes. */
int bh_readers_open(struct bh_readers *readers, struct bh_store *store, uint64_t family,
                    const void *owner, uint64_t now_ms, uint64_t *id, struct bh_error *error);
/* Sets reply->last, and reply->piece, for g_free, which may be empty. The last piece or a failure
 * ends the reader. */
int bh_readers_read(struct bh_readers *readers, const Bh__UpkeepRequest *request, uint64_t now_ms,
                    Bh__UpkeepReply *reply, struct bh_error *error);

void bh_readers_drop(struct bh_readers *readers, const void *owner);
/* Ends the idle ones, which hold on to old files. Returns when to call again, or UINT64_MAX. */
uint64_t bh_readers_expire(struct bh_readers *readers, uint64_t now_ms);
