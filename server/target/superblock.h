/* The file that makes a directory a target. `path` is the directory's, and `fd` is open on it. */
#pragma once

#include "common/error.h"
#include "server/target/format.h"

/*
 * Reads the superblock. -ENOMEDIUM for an empty directory, -ENOTEMPTY for a foreign one,
 * -EPROTONOSUPPORT for a newer version, -EUCLEAN for damage, otherwise -EIO.
 */
int bh_superblock_load(int fd, const char *path, struct bh_superblock *superblock,
                       struct bh_error *error);

/* Gives an empty directory a new identity. */
int bh_superblock_format(int fd, const char *path, struct bh_superblock *superblock,
                         struct bh_error *error);

/* Sets the CRC, and replaces the file atomically and durably. */
int bh_superblock_store(int fd, const char *path, struct bh_superblock *superblock,
                        struct bh_error *error);
