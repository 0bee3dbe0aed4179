#include "client/core/alias.h"

#define LOW_BITS 40
#define LOW_MASK ((UINT64_C(1) << LOW_BITS) - 1)
#define FIRST_TABLE_SLOT (UINT64_C(1) << 22)
#define END_SLOT (2 * FIRST_TABLE_SLOT - 1) /* FUSE reserves the number that is all ones */

/* The inodes of one snapshot that have the same high bits. */
struct block {
    uint64_t slot;
    struct bh_original first;
};

static guint hash_block(const void *pointer)
{
    const struct block *block = pointer;
    return g_int64_hash(&block->first.snapshot) * 31 + (guint)(block->first.ino >> LOW_BITS);
}

static gboolean same_block(const void *left, const void *right)
{
    const struct block *a = left;
    const struct block *b = right;
    return a->first.snapshot == b->first.snapshot && a->first.ino == b->first.ino;
}

void bh_aliases_init(struct bh_aliases *aliases)
{
    aliases->by_slot = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    aliases->by_block = g_hash_table_new(hash_block, same_block);
    aliases->next_slot = FIRST_TABLE_SLOT;
}

void bh_aliases_clear(struct bh_aliases *aliases)
{
    g_hash_table_unref(aliases->by_block);
    g_hash_table_unref(aliases->by_slot);
}

static uint64_t slot_of(struct bh_aliases *aliases, struct bh_original first)
{
    if (!first.ino && first.snapshot < FIRST_TABLE_SLOT)
        return first.snapshot;
    struct block *block = g_hash_table_lookup(aliases->by_block, &(struct block){.first = first});
    if (block)
        return block->slot;
    if (aliases->next_slot == END_SLOT || g_hash_table_size(aliases->by_slot) == BH_ALIAS_TABLE_MAX)
        return 0;
    block = g_new(struct block, 1);
    *block = (struct block){aliases->next_slot++, first};
    g_hash_table_insert(aliases->by_slot, &block->slot, block);
    g_hash_table_add(aliases->by_block, block);
    return block->slot;
}

uint64_t bh_alias_of(struct bh_aliases *aliases, struct bh_original original)
{
    uint64_t slot =
        slot_of(aliases, (struct bh_original){original.snapshot, original.ino & ~LOW_MASK});
    return slot ? BH_ALIAS_BIT | slot << LOW_BITS | (original.ino & LOW_MASK) : 0;
}

struct bh_original bh_alias_original(const struct bh_aliases *aliases, uint64_t alias)
{
    uint64_t slot = (alias & ~BH_ALIAS_BIT) >> LOW_BITS;
    if (slot < FIRST_TABLE_SLOT)
        return (struct bh_original){slot, alias & LOW_MASK};
    const struct block *block = g_hash_table_lookup(aliases->by_slot, &slot);
    if (!block)
        return (struct bh_original){0};
    return (struct bh_original){block->first.snapshot, block->first.ino | (alias & LOW_MASK)};
}

void bh_aliases_keep(struct bh_aliases *aliases, GHashTable *snapshots)
{
    GHashTableIter blocks;
    g_hash_table_iter_init(&blocks, aliases->by_slot);
    for (struct block *block; g_hash_table_iter_next(&blocks, NULL, (void **)&block);) {
        if (g_hash_table_contains(snapshots, &block->first.snapshot))
            continue;
        g_hash_table_remove(aliases->by_block, block);
        g_hash_table_iter_remove(&blocks);
    }
}

bool bh_aliases_are_crowded(const struct bh_aliases *aliases)
{
    return g_hash_table_size(aliases->by_slot) > BH_ALIAS_TABLE_MAX / 4;
}
