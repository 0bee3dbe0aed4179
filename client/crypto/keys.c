#include "client/crypto/keys.h"

#include "client/crypto/derive.h"
#include "client/crypto/expander.h"
#include "client/crypto/provider_table.h"

#include <endian.h>
#include <sodium.h>
#include <string.h>

#define WRAP_VERSION 1
#define REALM_BYTES 16

/* Part of the stored format. None is a prefix of another, or of provider_file.c's. */
#define SEAL_LABEL "bulkhead seal 1"
#define CHUNK_LABEL "bulkhead chunk 1"

struct bh_keys {
    uint8_t volume_key[BH_KEY_BYTES];
    Bh__Cipher cipher;
    struct bh_expander expander; /* of the volume key */
};

/* As the MDS stores it, with a struct binding as associated data. */
struct wrapped_key {
    uint8_t version;
    struct bh_envelope envelope;
};

struct binding {
    uint8_t version;
    uint8_t realm[REALM_BYTES];
    __le64 family;
    __le32 cipher;
} __attribute__((packed));

_Static_assert(sizeof(struct wrapped_key) == 61, "stored format");
_Static_assert(sizeof(struct binding) == 29, "stored format");

Bh__Cipher bh_keys_cipher(const struct bh_keys *keys)
{
    return keys->cipher;
}

void bh_keys_derive_seal_key(const struct bh_keys *keys, uint8_t key[BH_SEAL_KEY_BYTES])
{
    bh_key_expand(keys->volume_key, SEAL_LABEL, strlen(SEAL_LABEL), key, BH_SEAL_KEY_BYTES);
}

/* The same as bh_key_expand, which takes longer than decrypting a unit does. */
void bh_keys_derive_chunk_key(const struct bh_keys *keys, const uint8_t salt[BH_SALT_BYTES],
                              uint8_t *key, size_t key_bytes)
{
    uint8_t info[sizeof CHUNK_LABEL - 1 + BH_SALT_BYTES];
    memcpy(mempcpy(info, CHUNK_LABEL, sizeof CHUNK_LABEL - 1), salt, BH_SALT_BYTES);
    bh_expander_expand(&keys->expander, info, sizeof info, key, key_bytes);
}

static int check_volume(const Bh__VolumeInfo *volume, struct bh_error *error)
{
    if (!protobuf_c_enum_descriptor_get_value(&bh__cipher__descriptor, (int)volume->cipher))
        return bh_fail(error, -EPROTONOSUPPORT,
                       "the volume uses cipher %d, which this version does not know; upgrade "
                       "Bulkhead on this host",
                       (int)volume->cipher);
    if (volume->cipher != BH__CIPHER__NO_CIPHER && volume->realm.len != REALM_BYTES)
        return bh_fail(error, -EPROTO,
                       "the MDS sent a malformed realm id; check that it runs this version of "
                       "Bulkhead");
    return 0;
}

static struct binding binding_of(const Bh__VolumeInfo *volume)
{
    struct binding binding = {.version = WRAP_VERSION,
                              .family = htole64(volume->family),
                              .cipher = htole32(volume->cipher)};
    memcpy(binding.realm, volume->realm.data, REALM_BYTES);
    return binding;
}

static int unwrap(const Bh__VolumeInfo *volume, struct bh_keyring *ring,
                  uint8_t volume_key[BH_KEY_BYTES], struct bh_error *error)
{
    const ProtobufCBinaryData *bytes = &volume->wrapped_key;
    struct wrapped_key stored;
    if (!bytes->len)
        return bh_fail(error, -ENOKEY, "the volume has no key yet; mount it for writing first");
    if (bytes->data[0] > WRAP_VERSION)
        return bh_fail(error, -EPROTONOSUPPORT,
                       "the volume's key is stored in format %u, newer than this version's %u; "
                       "upgrade Bulkhead on this host",
                       bytes->data[0], WRAP_VERSION);
    if (bytes->data[0] != WRAP_VERSION || bytes->len != sizeof(stored))
        return bh_fail(error, -EBADMSG,
                       "the volume's stored key is damaged; restore the MDS's data from a copy");
    memcpy(&stored, bytes->data, sizeof(stored));

    g_autofree char *named = ring->key_file ? g_canonicalize_filename(ring->key_file, NULL) : NULL;
    g_autofree char *reference =
        named ? g_strconcat("file:", named, NULL) : g_strdup(volume->key_reference);
    struct binding binding = binding_of(volume);
    return bh_provider_unwrap(ring, reference, (struct bh_bound){&binding, sizeof binding},
                              &stored.envelope, volume_key, error);
}

int bh_keys_unlock(const Bh__VolumeInfo *volume, struct bh_keyring *ring, struct bh_keys **keys,
                   struct bh_error *error)
{
    int rc = check_volume(volume, error);
    if (rc)
        return rc;

    struct bh_keys *opened = bh_guarded_new(sizeof(*opened));
    opened->cipher = volume->cipher;
    if (volume->cipher != BH__CIPHER__NO_CIPHER)
        rc = unwrap(volume, ring, opened->volume_key, error);
    if (rc) {
        bh_guarded_free(opened);
        return rc;
    }
    bh_expander_init(&opened->expander, opened->volume_key);
    bh_secret_wipe_stack();
    sodium_mprotect_readonly(opened);
    *keys = opened;
    return 0;
}

void bh_keys_free(struct bh_keys *keys)
{
    bh_guarded_free(keys);
}

int bh_keys_wrap(const Bh__VolumeInfo *volume, const struct bh_keys *keys, struct bh_keyring *ring,
                 const char *reference, GBytes **wrapped, struct bh_error *error)
{
    int rc = check_volume(volume, error);
    if (rc)
        return rc;
    if (volume->cipher == BH__CIPHER__NO_CIPHER)
        return bh_fail(error, -EINVAL, "the volume is not encrypted; use it without a key");

    uint8_t *fresh = bh_guarded_new(BH_KEY_BYTES);
    randombytes_buf(fresh, BH_KEY_BYTES);
    struct wrapped_key stored = {.version = WRAP_VERSION};
    struct binding binding = binding_of(volume);
    rc = bh_provider_wrap(ring, reference, (struct bh_bound){&binding, sizeof binding},
                          keys ? keys->volume_key : fresh, &stored.envelope, error);
    bh_guarded_free(fresh);
    if (rc == 0)
        *wrapped = g_bytes_new(&stored, sizeof(stored));
    return rc;
}
