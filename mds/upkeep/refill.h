/* From an image back to a store. */
#pragma once

#include "mds/upkeep/image.h"

/* One that suits the call below. */
struct bh_store_pool *bh_refill_pool_new(void);

/* Makes a store at `path` with all that the image has, synced. Close it after a failure too. */
int bh_refill(struct bh_store_pool *pool, const struct bh_image *image, const char *path,
              struct bh_store **store, struct bh_error *error);
