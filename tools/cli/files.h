/* Small files and directories that the CLI writes. */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Also true of a dangling link or a dead mount. */
bool bh_file_exists(const char *path);

/* Replaces the file atomically and durably. */
int bh_file_replace(const char *path, const char *text, struct bh_error *error);

/* The same for one key of a config file. The rest of the file stays as it is. */
int bh_file_set_key(const char *path, const char *key, const char *value, struct bh_error *error);

/* With its parents, unless it exists. */
int bh_directory_make(const char *path, mode_t mode, struct bh_error *error);

/* True of a directory that does not exist. Names that start with `ignored_prefix` do not count. */
bool bh_directory_is_empty(const char *path, const char *ignored_prefix);
