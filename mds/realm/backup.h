/* The realm's list of backups, and the hold after a restore. For the realm's thread. */
#pragma once

#include "mds/realm/realm.h"
#include "mds/upkeep/readers.h"

/* As bh_realm_admin. `readers` is the thread's. */
int bh_realm_upkeep(struct bh_realm *realm, struct bh_readers *readers,
                    const Bh__UpkeepRequest *request, GPtrArray *arena, Bh__UpkeepReply *reply,
                    struct bh_error *error);

/* -EBUSY while a backup pins the family. */
int bh_realm_backup_allows_delete(struct bh_realm *realm, uint64_t family, struct bh_error *error);
/* Likewise, of the backups that may have a volume of it that existed between those times. */
int bh_realm_backup_allows_forgetting(struct bh_realm *realm, uint64_t family, int64_t from_sec,
                                      int64_t until_sec, struct bh_error *error);

/* Fills `ids`, which has room for all, with the listed backups that began at `since_sec` or later.
 */
int bh_realm_backups_since(struct bh_realm *realm, int64_t since_sec, uint64_t *ids, size_t *count,
                           struct bh_error *error);

/* Gives slots to the targets that were found to hold their shards. */
int bh_realm_backup_relocate(struct bh_realm *realm, const Bh__UpkeepRequest *request,
                             struct bh_error *error);
