/*
 * Twin writes, of the same contents, do not wait for each other: both append, and the slower one
 * is punched. Different contents never reach the drive, so recovery has no conflict to judge.
 */
#include "server/target/internal.h"

#include <endian.h>

struct claim {
    struct bh_shard_key key;
    uint32_t writes;
    bool fulfilled;
    bool replacing;              /* a copy with bad units was stored when the last write began */
    struct bh_index_shard entry; /* with the least map epoch of its writes */
};

static guint key_hash(gconstpointer item)
{
    const struct bh_shard_key *key = item;
    return (guint)((key->family * 31 + key->chunk) * 31 + key->shard);
}

static gboolean key_equal(gconstpointer first, gconstpointer second)
{
    const struct bh_shard_key *a = first;
    const struct bh_shard_key *b = second;
    return a->family == b->family && a->chunk == b->chunk && a->shard == b->shard;
}

GHashTable *bh_claims_new(void)
{
    return g_hash_table_new_full(key_hash, key_equal, NULL, g_free);
}

void bh_entry_make(struct bh_index_shard *entry, const struct bh_record *record,
                   const uint8_t *block)
{
    uint32_t units = le32toh(record->shape.shard_units);
    entry->pack = 0;
    entry->offset = 0;
    entry->map_epoch = htole64(record->map_epoch);
    entry->bad_units = 0;
    entry->shape = record->shape;
    memcpy(entry->checksums, block + bh_record_table_offset(units), units * sizeof(__le32));
}

bool bh_entry_same_contents(const struct bh_index_shard *a, const struct bh_index_shard *b)
{
    return memcmp(&a->shape, &b->shape, sizeof a->shape) == 0 &&
           memcmp(a->checksums, b->checksums, le32toh(a->shape.shard_units) * sizeof(__le32)) == 0;
}

int bh_claim_take(struct bh_target *target, const struct bh_shard_key *key,
                  const struct bh_index_shard *entry)
{
    struct bh_index_shard stored;
    int rc = bh_target_index_result(target, bh_index_find(target->index, key, &stored));
    if (rc == 0 && !bh_entry_same_contents(entry, &stored))
        return -EEXIST;
    if (rc == 0 && stored.bad_units == 0)
        return 1;
    if (rc < 0 && rc != -ENOENT)
        return rc;

    struct claim *claim = g_hash_table_lookup(target->claims, key);
    if (claim && !bh_entry_same_contents(entry, &claim->entry))
        return -EEXIST;
    if (!claim) {
        claim = g_new(struct claim, 1);
        claim->key = *key;
        claim->writes = 0;
        memcpy(&claim->entry, entry, bh_index_shard_bytes(entry));
        g_hash_table_insert(target->claims, &claim->key, claim);
    }
    if (le64toh(entry->map_epoch) < le64toh(claim->entry.map_epoch))
        claim->entry.map_epoch = entry->map_epoch;
    claim->fulfilled = false;
    claim->replacing = rc == 0;
    claim->writes++;
    return 0;
}

int bh_claim_fulfil(struct bh_pack *pack, const struct bh_shard_key *key,
                    const struct bh_index_shard *entry)
{
    struct claim *claim = g_hash_table_lookup(pack->target->claims, key);
    if (claim->fulfilled)
        return 1;

    /* The damaged copy may have been deleted during the write. */
    struct bh_index_shard stored;
    int rc = claim->replacing ? bh_index_find(pack->target->index, key, &stored) : -ENOENT;
    if (rc == 0 || rc == -ENOENT)
        rc = bh_pack_index(pack, key, entry, rc == 0 ? &stored : NULL);
    rc = bh_target_index_result(pack->target, rc);
    claim->fulfilled = rc == 0;
    return rc;
}

void bh_claim_drop(struct bh_target *target, const struct bh_shard_key *key)
{
    struct claim *claim = g_hash_table_lookup(target->claims, key);
    if (--claim->writes == 0)
        g_hash_table_remove(target->claims, key);
}

uint64_t bh_claims_oldest_epoch(struct bh_target *target, struct bh_group_key group)
{
    uint64_t oldest = UINT64_MAX;
    GHashTableIter cursor;
    g_hash_table_iter_init(&cursor, target->claims);
    for (gpointer item; g_hash_table_iter_next(&cursor, NULL, &item);) {
        const struct claim *claim = item;
        if (claim->key.family >> 32 == group.storageset &&
            le32toh(claim->entry.shape.group) == group.id)
            oldest = MIN(oldest, le64toh(claim->entry.map_epoch));
    }
    return oldest;
}
