/* Binary sizes as people write them: 4096, 100M, 1.5 GiB. */
#pragma once

#include "common/error.h"

#include <stdint.h>

#define BH_KIB (UINT64_C(1) << 10)
#define BH_MIB (UINT64_C(1) << 20)
#define BH_GIB (UINT64_C(1) << 30)

int bh_size_parse(const char *text, uint64_t *bytes, struct bh_error *error);
