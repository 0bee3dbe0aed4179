/* Encryption of units and of metadata. One thread uses a bh_cipher at a time. */
#pragma once

#include "client/crypto/keys.h"
#include "common/op.h"

struct bh_cipher;

/* `keys` must outlive it. */
struct bh_cipher *bh_cipher_new(const struct bh_keys *keys);
void bh_cipher_free(struct bh_cipher *cipher);
/* The plaintext in one unit. */
uint32_t bh_cipher_payload_bytes(const struct bh_cipher *cipher);

/*
 * Plaintext is `count` times bh_unit_payload bytes, and ciphertext `count` units; they do not
 * overlap. The caller never encrypts twice under one salt and unit number. Decryption fails with
 * -EBADMSG if a tag is wrong.
 */
void bh_cipher_encrypt(struct bh_cipher *cipher, const uint8_t salt[BH_SALT_BYTES],
                       uint32_t first_number, uint32_t count, const void *plaintext, void *units);
int bh_cipher_decrypt(struct bh_cipher *cipher, const uint8_t salt[BH_SALT_BYTES],
                      uint32_t first_number, uint32_t count, const void *units, void *plaintext);

#define BH_XTS_KEY_BYTES 64

/* For a cipher outside this process. Any thread. Only if it is XTS; the caller wipes `key`. */
bool bh_cipher_is_xts(const struct bh_keys *keys);
void bh_cipher_xts_key(const struct bh_keys *keys, const uint8_t salt[BH_SALT_BYTES],
                       uint8_t key[BH_XTS_KEY_BYTES]);

enum bh_seal_purpose {
    BH_SEAL_NAME = 1,        /* bound to the parent directory */
    BH_SEAL_LINK_TARGET = 2, /* bound to the link */
    BH_SEAL_XATTRS = 3,      /* bound to their inode */
};

/* Sealing adds at most this much. */
#define BH_SEAL_OVERHEAD_BYTES 48

/*
 * Deterministic, so that a name can be looked up. Returns memory for g_free, never empty. What
 * unsealing returns is followed by a NUL that `length` does not count; it fails with -EBADMSG.
 */
ProtobufCBinaryData bh_cipher_seal(struct bh_cipher *cipher, enum bh_seal_purpose purpose,
                                   uint64_t ino, const void *plaintext, size_t length);
int bh_cipher_unseal(struct bh_cipher *cipher, enum bh_seal_purpose purpose, uint64_t ino,
                     ProtobufCBinaryData sealed, char **plaintext, size_t *length);
