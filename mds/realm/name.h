/* The names of nodes, StorageSets, tenants and volumes, and other text that admins give. */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <stddef.h>

/* `noun` says what the name is for, in the error. */
int bh_name_check(const char *noun, const char *name, struct bh_error *error);

/* Whether it is one line of UTF-8, with no control characters. It may be empty. */
bool bh_text_is_line(const char *text, size_t max_bytes);
