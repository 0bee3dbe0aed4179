/* What keys.c needs of key files. The rest of their interface is in keys.h. */
#pragma once

#include "common/error.h"

#include <stddef.h>
#include <stdint.h>

#define BH_KEY_BYTES 32

/* Memory between guard pages, kept out of swap and core dumps, for sodium_free. Never NULL. */
void *bh_guarded_new(size_t size_bytes);

int bh_key_file_read(const char *path, uint8_t key[BH_KEY_BYTES], struct bh_error *error);
