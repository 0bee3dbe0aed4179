/* The format of key files, plain and under a passphrase. docs/reference/keys.md lays it out. */
#pragma once

#include "client/crypto/envelope.h"

enum bh_key_file_form {
    BH_KEY_FILE_PLAIN,
    BH_KEY_FILE_LOCKED,
    BH_KEY_FILE_DESTROYED,
};

/* A file's content, in guarded memory. */
typedef struct bh_key_file bh_key_file_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bh_key_file_t, bh_guarded_free)

int bh_key_file_read(const char *path, struct bh_key_file **result, struct bh_error *error);
enum bh_key_file_form bh_key_file_form(const struct bh_key_file *file);
int bh_key_file_unlock(struct bh_key_file *file, const char *path,
                       const struct bh_secret *passphrase, struct bh_error *error);
/* Of a file that is plain, or has been unlocked. */
const uint8_t *bh_key_file_key(const struct bh_key_file *file);

/*
 * Writes a new random key, mode 0600, and its directories, durably. Never overwrites. `passphrase`
 * may be NULL.
 */
int bh_key_file_make(const char *path, const struct bh_secret *passphrase, struct bh_error *error);
/* Overwrites and removes it, durably. `path` is known to be a key file, and no link. */
int bh_key_file_destroy(const char *path, struct bh_error *error);
