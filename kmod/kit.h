/* What it takes to move one shard, kept for the next because it is slow to make. */
#ifndef BULKHEAD_KIT_H
#define BULKHEAD_KIT_H

#include <linux/bvec.h>

#include "cipher.h"

#define BULKHEAD_KIT_UNITS 16U

struct bulkhead_kit {
	struct list_head entry;
	struct bulkhead_cipher *cipher;
	__le32 checksums[BH_SHARD_MAX_UNITS];
	struct bio_vec units[BULKHEAD_KIT_UNITS]; /* whole pages, not in high memory */
};

/* Those that are not in use. They hold no key. */
struct bulkhead_kits {
	spinlock_t lock; /* for the rest */
	struct list_head spare;
	u32 count;
};

void bulkhead_kits_init(struct bulkhead_kits *kits);
/* Frees the spare ones. It can be used again. */
void bulkhead_kits_empty(struct bulkhead_kits *kits);

/* Returns an ERR_PTR on failure. */
struct bulkhead_kit *bulkhead_kit_take(struct bulkhead_kits *kits);
/* Wipes its cipher. */
void bulkhead_kit_return(struct bulkhead_kits *kits, struct bulkhead_kit *kit);

#endif
