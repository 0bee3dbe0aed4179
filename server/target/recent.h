/*
 * The index entries that reads used lately, since RocksDB's lookup is a large part of a small read.
 * An entry holds while the target's count of deletions is the `stamp` that was read before looking
 * it up. Any thread; none waits for another.
 */
#pragma once

#include "server/target/record.h"

struct bh_recent;

struct bh_recent *bh_recent_new(void);
void bh_recent_free(struct bh_recent *recent);

bool bh_recent_find(struct bh_recent *recent, const struct bh_shard_key *key, uint64_t stamp,
                    struct bh_index_shard *entry);
void bh_recent_add(struct bh_recent *recent, const struct bh_shard_key *key, uint64_t stamp,
                   const struct bh_index_shard *entry);
