/* A volume's keys. They live in guarded memory, never change, and never leave this host. */
#pragma once

#include "common/error.h"
#include "proto/mount.pb-c.h"

#include <glib.h>

struct bh_keys;

/* Writes a new random key file, mode 0600, and its directories, durably. Never overwrites. */
int bh_key_file_create(const char *path, struct bh_error *error);

/* Whether `path` is a readable key file. */
int bh_key_file_check(const char *path, struct bh_error *error);

/*
 * The path that a reference names, for g_free: `file:NAME` lies inside `key_directory`, which may
 * be NULL, and `file:/PATH` is absolute.
 */
int bh_key_reference_path(const char *reference, const char *key_directory, char **path,
                          struct bh_error *error);

/* Makes a volume key and wraps it with the key file's, bound to the realm, family and cipher. */
int bh_keys_wrap_new(const Bh__VolumeInfo *volume, const char *key_path, GBytes **wrapped,
                     struct bh_error *error);

/* Unwraps volume->wrapped_key. A volume with no cipher needs no key file. */
int bh_keys_open(const Bh__VolumeInfo *volume, const char *key_path, struct bh_keys **keys,
                 struct bh_error *error);
void bh_keys_free(struct bh_keys *keys);
