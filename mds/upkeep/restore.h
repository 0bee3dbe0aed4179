/*
 * Stores made from a backup, in a data directory whose lock the caller holds. They are held until
 * `bulkhead backup resume`, and give out no id that was given out since the backup.
 */
#pragma once

#include "common/error.h"

#include <stdbool.h>

int bh_restore_realm(const char *backup, const char *data_directory, struct bh_error *error);
/* Sets any store of the volume aside. A `member` is one of several MDS. */
int bh_restore_volume(const char *backup, const char *volume, const char *data_directory,
                      bool member, struct bh_error *error);
