/* Argon2id, on the caller's thread. Only a few run at once, since each takes 64 MiB. */
#pragma once

#include "common/error.h"

#include <sodium.h>
#include <stdbool.h>

/* Whether it is fit to be set. */
int bh_password_check(const char *password, struct bh_error *error);

/* Both take valid UTF-8, wait for their turn, and give -EAGAIN if too many are waiting. */
int bh_password_hash(const char *password, char hash[crypto_pwhash_STRBYTES],
                     struct bh_error *error);
/* An empty `hash` matches nothing, and takes just as long. */
int bh_password_verify(const char *password, const char *hash, bool *matches,
                       struct bh_error *error);
