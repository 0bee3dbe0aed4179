/*
 * The numbers that a snapshot's inodes have under .snapshots. An alias is a top bit, which no real
 * number has, a slot, and the low bits of the real number. A slot stands for a snapshot and the
 * high bits. Usually it is just the snapshot's id, and then every host gives the same alias. Other
 * slots are handed out in turn and kept in a table. None ever stands for anything else.
 */
#pragma once

#include "common/op.h"

#include <glib.h>

#define BH_ALIAS_BIT (UINT64_C(1) << 63)
#define BH_ALIAS_TABLE_MAX 65536
/* Of .snapshots itself. No snapshot has the id 0. */
#define BH_SNAPSHOTS_INO (BH_ALIAS_BIT | BH_ROOT_INO)

static inline bool bh_is_alias(uint64_t ino)
{
    return ino & BH_ALIAS_BIT;
}

struct bh_original {
    uint64_t snapshot;
    uint64_t ino;
};

struct bh_aliases {
    GHashTable *by_slot;
    GHashTable *by_block;
    uint64_t next_slot;
};

void bh_aliases_init(struct bh_aliases *aliases);
void bh_aliases_clear(struct bh_aliases *aliases);

/* 0 if there is no room. */
uint64_t bh_alias_of(struct bh_aliases *aliases, struct bh_original original);
/* Zeros if the alias has been dropped. */
struct bh_original bh_alias_original(const struct bh_aliases *aliases, uint64_t alias);

/* Drops from the table all snapshots but these. The set's keys point to ids. */
void bh_aliases_keep(struct bh_aliases *aliases, GHashTable *snapshots);
bool bh_aliases_are_crowded(const struct bh_aliases *aliases);
