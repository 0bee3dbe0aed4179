/*
 * The outer keys that volume keys are wrapped under: in key files, KMIP servers and PKCS#11 tokens.
 * A reference may come from an MDS, so it only chooses among the places that the keyring names.
 * Calls block, each for at most key_timeout_sec at a server or token.
 */
#pragma once

#include "client/crypto/secret.h"
#include "client/settings.h"

/* What this host and its user can reach. One thread uses it at a time. */
struct bh_keyring {
    const struct bh_settings *settings;
    const char *key_file;        /* one that the user named, or NULL */
    const char *passphrase_file; /* in place of the settings'; "-" is the terminal; may be NULL */
    bool typed;                  /* the references are the user's own words, and not the MDS's */
    /* Asks a person for a key file's passphrase; -ENOTTY if there is none. May be NULL. */
    int (*ask)(const char *path, bool is_new, struct bh_secret **secret, struct bh_error *error);

    /* Private: a passphrase is read once, since it may come from a person or a pipe. */
    struct bh_secret *passphrase;
    char *asked_for;
};

void bh_keyring_clear(struct bh_keyring *ring);
typedef struct bh_keyring bh_keyring_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_keyring_t, bh_keyring_clear)

/*
 * Makes a key, and gives its reference for g_free. `place` is `file`, `kmip` or `pkcs11`; or
 * `kmip:NAME` or `pkcs11:token=LABEL`, to choose among several; or `file:NAME` or `file:/PATH`.
 * `hint` becomes part of the key's name.
 */
int bh_provider_create(struct bh_keyring *ring, const char *place, const char *hint,
                       char **reference, struct bh_error *error);

enum bh_key_state {
    BH_KEY_PRESENT, /* usable or not */
    BH_KEY_GONE,    /* the provider itself says that it has no such key, or has destroyed it */
};

/* Whether the key wraps and unwraps. */
int bh_provider_try(struct bh_keyring *ring, const char *reference, struct bh_error *error);

/* A failure means that there is no telling. Needs no passphrase. */
int bh_provider_check(struct bh_keyring *ring, const char *reference, enum bh_key_state *state,
                      struct bh_error *error);

/*
 * For g_free: the spelling that creating this key would have given, if that names it too, and else
 * a copy of `reference`. That is the one to store, since the realm compares references as text.
 */
char *bh_provider_plain(struct bh_keyring *ring, const char *reference);

/*
 * 1 if `other`, however it is spelt, names here the key that bh_provider_plain gave `plain` for; 0
 * if it names another, or none. It visits no server or token but that key's own.
 */
int bh_provider_same(struct bh_keyring *ring, const char *plain, const char *other,
                     struct bh_error *error);

/*
 * Succeeds too if the key is gone already. The realm keeps volumes from sharing a reference, so
 * unless that was typed, -EPERM for any but the one spelling that creating the key would give. A
 * file must thus be file:NAME, or the ring's key_file. It is overwritten before it is removed.
 */
int bh_provider_destroy(struct bh_keyring *ring, const char *reference, struct bh_error *error);
