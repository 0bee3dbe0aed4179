/* A copy of all the pairs in one range of keys. Searching it costs far less than asking RocksDB. */
#pragma once

#include "mds/store/store.h"

struct bh_excerpt;

/* For the range [from, to), which shrinks if it has more than `max_pairs`. */
struct bh_excerpt *bh_excerpt_new(struct bh_slice from, struct bh_slice to, size_t max_pairs);
void bh_excerpt_free(struct bh_excerpt *excerpt);
/* A bh_store_visit for a scan of that range, with the excerpt as its context. */
int bh_excerpt_add(void *context, struct bh_slice key, struct bh_slice value);

/* Whether it has all of [from, to), or with an empty `to`, the key `from`. */
bool bh_excerpt_covers(const struct bh_excerpt *excerpt, struct bh_slice from, struct bh_slice to);

/* As bh_store_get and bh_store_scan, within what it covers. */
int bh_excerpt_get(const struct bh_excerpt *excerpt, struct bh_slice key, GBytes **value);
int bh_excerpt_scan(const struct bh_excerpt *excerpt, struct bh_slice from, struct bh_slice to,
                    bh_store_visit *visit, void *context);
