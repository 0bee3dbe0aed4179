/* Everything that one family can leave in an MDS's data directory. */
#pragma once

#include "common/error.h"

#include <stdint.h>

/*
 * Durably removes its store, which must be closed, and any damaged, partial, replaced, incoming or
 * outgoing copy. Then looks again: 0 means that it found none.
 */
int bh_remains_purge(const char *data_directory, uint64_t family, struct bh_error *error);
