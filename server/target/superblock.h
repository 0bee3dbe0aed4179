/* The file that makes a directory a target. `path` is the directory's, and `fd` is open on it. */
#pragma once

#include "common/error.h"
#include "server/target/format.h"

/*
 * Reads the superblock, or makes one if the directory is empty. -ENOTEMPTY for a foreign
 * directory, -EPROTONOSUPPORT for a newer version, -EUCLEAN for damage, otherwise -EIO.
 */
int bh_superblock_load(int fd, const char *path, struct bh_superblock *superblock,
                       struct bh_error *error);

/* Sets the CRC, and replaces the file atomically and durably. */
int bh_superblock_store(int fd, const char *path, struct bh_superblock *superblock,
                        struct bh_error *error);
