/*
 * Who is who in a realm. Its authority signs a certificate for each role and name. A credential is
 * a PEM file: a private key, its certificate, and the authority's certificate.
 * Strings and byte arrays that these return are for g_free. Any thread may call.
 */
#pragma once

#include "common/error.h"

#include <openssl/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BH_NAME_MAX_BYTES 63
#define BH_JOIN_MAX_DAYS 30

enum bh_role {
    BH_ROLE_MDS = 1,
    BH_ROLE_ADMIN,
    BH_ROLE_NODE,  /* named as the node is */
    BH_ROLE_MOUNT, /* named FAMILY.ID, in decimal */
    BH_ROLE_JOIN,  /* named by its join token's id */
};

struct bh_identity {
    enum bh_role role;
    char name[BH_NAME_MAX_BYTES + 1];
    int64_t expires_sec; /* Unix time */
};

const char *bh_role_name(enum bh_role role);

/* What a mount's certificate is named for. Neither is ever 0. */
struct bh_mount_name {
    uint64_t family;
    uint64_t credential;
};

char *bh_mount_name_format(struct bh_mount_name name);
/* Takes FAMILY.ID. Anything else gives false, and zeros. */
bool bh_mount_name_parse(const char *text, struct bh_mount_name *name);
/* Takes an actor's ROLE:NAME. Zeros unless that is a mount's. */
struct bh_mount_name bh_mount_name_of_actor(const char *actor_name);

/* The realm's CA key and certificate, kept in one PEM file. */
struct bh_authority;

/* Makes a new authority in a 0600 file, durably. -EEXIST rather than replace one. */
int bh_authority_create(const char *path, struct bh_error *error);
int bh_authority_load(const char *path, struct bh_authority **authority, struct bh_error *error);
void bh_authority_free(struct bh_authority *authority);
/* PEM. */
char *bh_authority_certificate(const struct bh_authority *authority);
/* A secret that only its holder can make: HMAC-SHA-256 of the context under its private key. */
void bh_authority_derive(const struct bh_authority *authority, const void *context, size_t length,
                         uint8_t secret[32]);
/* `public_key` is a DER SubjectPublicKeyInfo on P-256, or -EINVAL. `certificate` is PEM. */
int bh_authority_issue(const struct bh_authority *authority, enum bh_role role, const char *name,
                       const uint8_t *public_key, size_t length, char **certificate,
                       struct bh_error *error);
/* The same, but good for only `life_sec`, unless that is 0. */
int bh_authority_issue_for(const struct bh_authority *authority, enum bh_role role,
                           const char *name, uint32_t life_sec, const uint8_t *public_key,
                           size_t length, char **certificate, struct bh_error *error);
int bh_public_key_check(const uint8_t *public_key, size_t length, struct bh_error *error);
/* A new key and an HTTPS certificate, both PEM, for names and IP addresses. It has no role. */
void bh_authority_issue_web(const struct bh_authority *authority, const char *const *hosts,
                            char **key, char **certificate);
/* The same, good for a client too. etcd trusts all that its authority signs: give it its own. */
void bh_authority_issue_etcd(const struct bh_authority *authority, const char *const *hosts,
                             char **key, char **certificate);
/* For whoever holds the authority: makes a key pair, certifies it and writes the credential. */
int bh_authority_write_credential(const struct bh_authority *authority, enum bh_role role,
                                  const char *name, const char *path, struct bh_error *error);

struct bh_key_pair;

struct bh_key_pair *bh_key_pair_new(void);
void bh_key_pair_free(struct bh_key_pair *pair);
/* DER SubjectPublicKeyInfo. */
uint8_t *bh_key_pair_public(const struct bh_key_pair *pair, size_t *length);

/*
 * Writes a 0600 file atomically and durably, in place of any that is there. Both certificates are
 * PEM; -EINVAL unless the first is for this key pair and signed by the second.
 */
int bh_credential_write(const char *path, const struct bh_key_pair *pair, const char *certificate,
                        const char *authority_certificate, struct bh_error *error);
/* The same contents, as text. */
int bh_credential_format(const struct bh_key_pair *pair, const char *certificate,
                         const char *authority_certificate, char **text, struct bh_error *error);
/* The authority's certificate in a credential, as PEM. */
int bh_credential_authority(const char *path, char **certificate, struct bh_error *error);
/* Whose credential this is. */
int bh_credential_identity(const char *path, struct bh_identity *identity, struct bh_error *error);

struct bh_credential {
    EVP_PKEY *key;
    X509 *certificate;
    X509 *authority;
    struct bh_identity identity;
};

/* Checks that the three parts belong together. Clear it after a success. */
int bh_credential_load(const char *path, struct bh_credential *credential, struct bh_error *error);
/* In Unix time. */
void bh_credential_life(const struct bh_credential *credential, int64_t *issued_sec,
                        int64_t *expires_sec);
void bh_credential_clear(struct bh_credential *credential);

/* A peer's identity, from a certificate that is already verified. -EINVAL if it has none. */
int bh_certificate_identity(const X509 *certificate, struct bh_identity *identity);
