/* Values as people write them on the command line. */
#pragma once

#include "common/credential.h"
#include "common/error.h"
#include "proto/mount.pb-c.h"

struct bh_volume_name {
    char tenant[BH_NAME_MAX_BYTES + 1];
    char volume[BH_NAME_MAX_BYTES + 1];
    char snapshot[BH_NAME_MAX_BYTES + 1]; /* empty for the volume itself */
};

/* TENANT/VOLUME. Which characters a name may have is for the MDS to say. */
int bh_spelling_volume(const char *text, struct bh_volume_name *name, struct bh_error *error);
/* TENANT/VOLUME@NAME. */
int bh_spelling_snapshot(const char *text, struct bh_volume_name *name, struct bh_error *error);
/* Either of those. */
int bh_spelling_member(const char *text, struct bh_volume_name *name, struct bh_error *error);

/* K+M, and only a code that is safe. */
int bh_spelling_code(const char *text, uint32_t *data_shards, uint32_t *parity_shards,
                     struct bh_error *error);

int bh_spelling_cipher(const char *text, Bh__Cipher *cipher, struct bh_error *error);
const char *bh_spelling_cipher_name(Bh__Cipher cipher);

/* A size, or "none", which gives 0. */
int bh_spelling_quota(const char *text, uint64_t *bytes, struct bh_error *error);

/* `what` names the option or argument in the error. */
int bh_spelling_number(const char *what, const char *text, uint64_t least, uint64_t most,
                       uint64_t *number, struct bh_error *error);
