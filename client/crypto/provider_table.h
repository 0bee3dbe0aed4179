/* What each provider does, and what keys.c asks of them. */
#pragma once

#include "client/crypto/envelope.h"
#include "client/crypto/provider.h"

#define BH_BOUND_MAX_BYTES 32

/* In guarded memory. It holds no pointer, so that another thread can work on a copy. */
struct bh_wrapping {
    bool wrap; /* first fill the envelope from `key`; the provider may replace its nonce */
    uint8_t key[BH_KEY_BYTES];
    struct bh_envelope envelope;
    uint8_t opened[BH_KEY_BYTES]; /* what the envelope holds */
    uint8_t bound[BH_BOUND_MAX_BYTES];
    size_t bound_bytes;
};

static inline struct bh_bound bh_wrapping_bound(const struct bh_wrapping *wrapping)
{
    return (struct bh_bound){wrapping->bound, wrapping->bound_bytes};
}

struct bh_provider {
    const char *scheme;
    /* `place` is what followed the scheme and its colon, and may be empty. `name` is unique. */
    int (*create)(struct bh_keyring *ring, const char *place, const char *name, char **reference,
                  struct bh_error *error);
    int (*check)(struct bh_keyring *ring, const char *reference, enum bh_key_state *state,
                 struct bh_error *error);
    int (*destroy)(struct bh_keyring *ring, const char *reference, struct bh_error *error);
    int (*transform)(struct bh_keyring *ring, const char *reference, struct bh_wrapping *wrapping,
                     struct bh_error *error);
    /* NULL if it knows no plainer spelling. */
    char *(*plain)(struct bh_keyring *ring, const char *reference);
    int (*same)(struct bh_keyring *ring, const char *plain, const char *other,
                struct bh_error *error);
};

extern const struct bh_provider bh_file_provider, bh_kmip_provider, bh_pkcs11_provider;

/* Fails unless the envelope opens again. */
int bh_provider_wrap(struct bh_keyring *ring, const char *reference, struct bh_bound bound,
                     const uint8_t key[BH_KEY_BYTES], struct bh_envelope *envelope,
                     struct bh_error *error);
int bh_provider_unwrap(struct bh_keyring *ring, const char *reference, struct bh_bound bound,
                       const struct bh_envelope *envelope, uint8_t key[BH_KEY_BYTES],
                       struct bh_error *error);

/* -ENOKEY, -EKEYREJECTED and -EPERM. */
int bh_provider_fail_gone(const char *reference, struct bh_error *error);
int bh_provider_fail_wrong_key(const char *reference, struct bh_error *error);
int bh_provider_fail_alias(const char *reference, struct bh_error *error);

/*
 * The one of `paths`, which may be NULL, whose `key` is `wanted`; or the only one, if that is
 * empty. `scheme` is also the config's key for those paths.
 */
int bh_provider_choose(const GPtrArray *paths, const char *scheme, const char *key,
                       const char *wanted, const char **path, struct bh_error *error);
