#include "kit.h"

#include <linux/slab.h>

#define MAX_SPARE 64

void bulkhead_kits_init(struct bulkhead_kits *kits)
{
	spin_lock_init(&kits->lock);
	INIT_LIST_HEAD(&kits->spare);
	kits->count = 0;
}

static void free_kit(struct bulkhead_kit *kit)
{
	for (u32 i = 0; i < BULKHEAD_KIT_UNITS && kit->units[i].bv_page; i++) {
		/* It may hold plaintext that the reader did not ask for. */
		memzero_explicit(page_address(kit->units[i].bv_page), PAGE_SIZE);
		__free_page(kit->units[i].bv_page);
	}
	bulkhead_cipher_free(kit->cipher);
	kfree(kit);
}

static struct bulkhead_kit *new_kit(void)
{
	struct bulkhead_cipher *cipher = bulkhead_cipher_new();
	struct bulkhead_kit *kit;

	if (IS_ERR(cipher))
		return ERR_CAST(cipher);
	kit = kzalloc(sizeof(*kit), GFP_KERNEL);
	if (!kit) {
		bulkhead_cipher_free(cipher);
		return ERR_PTR(-ENOMEM);
	}
	kit->cipher = cipher;
	for (u32 i = 0; i < BULKHEAD_KIT_UNITS; i++) {
		struct page *page = alloc_page(GFP_KERNEL);

		if (!page) {
			free_kit(kit);
			return ERR_PTR(-ENOMEM);
		}
		bvec_set_page(&kit->units[i], page, BH_UNIT_BYTES, 0);
	}
	return kit;
}

static struct bulkhead_kit *take_spare(struct bulkhead_kits *kits)
{
	struct bulkhead_kit *kit;

	spin_lock(&kits->lock);
	kit = list_first_entry_or_null(&kits->spare, struct bulkhead_kit, entry);
	if (kit) {
		list_del(&kit->entry);
		kits->count--;
	}
	spin_unlock(&kits->lock);
	return kit;
}

void bulkhead_kits_empty(struct bulkhead_kits *kits)
{
	struct bulkhead_kit *kit;

	while ((kit = take_spare(kits)))
		free_kit(kit);
}

struct bulkhead_kit *bulkhead_kit_take(struct bulkhead_kits *kits)
{
	return take_spare(kits) ?: new_kit();
}

void bulkhead_kit_return(struct bulkhead_kits *kits, struct bulkhead_kit *kit)
{
	bool kept;

	bulkhead_cipher_wipe(kit->cipher);
	spin_lock(&kits->lock);
	kept = kits->count < MAX_SPARE;
	if (kept) {
		list_add(&kit->entry, &kits->spare);
		kits->count++;
	}
	spin_unlock(&kits->lock);
	if (!kept)
		free_kit(kit);
}
