/* A volume's keys. They live in guarded memory and never change. */
#pragma once

#include "client/crypto/provider.h"
#include "proto/mount.pb-c.h"

#include <glib.h>

struct bh_keys;

/* Whether `path` is a readable key file. */
int bh_key_file_check(const char *path, struct bh_error *error);

/*
 * The path that a reference names, for g_free: `file:NAME` lies inside `key_directory`, which may
 * be NULL, and `file:/PATH` is absolute.
 */
int bh_key_reference_path(const char *reference, const char *key_directory, char **path,
                          struct bh_error *error);

/*
 * Unwraps volume->wrapped_key with the ring's key file, or else with the key that the volume names.
 * A volume with no cipher needs neither.
 */
int bh_keys_unlock(const Bh__VolumeInfo *volume, struct bh_keyring *ring, struct bh_keys **keys,
                   struct bh_error *error);
void bh_keys_free(struct bh_keys *keys);

/*
 * Wraps the volume key, or a new one if `keys` is NULL, bound to the realm, family and cipher. The
 * result has been seen to unwrap.
 */
int bh_keys_wrap(const Bh__VolumeInfo *volume, const struct bh_keys *keys, struct bh_keyring *ring,
                 const char *reference, GBytes **wrapped, struct bh_error *error);
