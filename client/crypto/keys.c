#include "client/crypto/keys.h"

#include "client/crypto/derive.h"
#include "client/crypto/key_file.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <sodium.h>
#include <string.h>

#define WRAP_VERSION 1
#define REALM_BYTES 16

/* Part of the stored format. None is a prefix of another. */
#define WRAP_LABEL "bulkhead wrap 1"
#define SEAL_LABEL "bulkhead seal 1"
#define CHUNK_LABEL "bulkhead chunk 1"

struct bh_keys {
    uint8_t volume_key[BH_KEY_BYTES];
    Bh__Cipher cipher;
};

/* As the MDS stores it: AES-256-GCM, with a struct binding as associated data. */
struct wrapped_key {
    uint8_t version;
    uint8_t nonce[12];
    uint8_t key[BH_KEY_BYTES];
    uint8_t tag[16];
};

struct binding {
    uint8_t version;
    uint8_t realm[REALM_BYTES];
    __le64 family;
    __le32 cipher;
} __attribute__((packed));

_Static_assert(sizeof(struct wrapped_key) == 61, "stored format");
_Static_assert(sizeof(struct binding) == 29, "stored format");

/* HKDF-Expand with SHA-256. Every input key is uniformly random, so there is nothing to extract. */
static void expand(const uint8_t key[BH_KEY_BYTES], const void *info, size_t info_bytes,
                   uint8_t *output, size_t output_bytes)
{
    static EVP_KDF *hkdf;
    static gsize fetched;
    if (g_once_init_enter(&fetched)) {
        hkdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
        g_once_init_leave(&fetched, 1);
    }

    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)"SHA256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)key, BH_KEY_BYTES),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, (void *)info, info_bytes),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(hkdf);
    bool ok = context && EVP_KDF_derive(context, output, output_bytes, parameters) == 1;
    bh_assert(ok);
    EVP_KDF_CTX_free(context);
}

Bh__Cipher bh_keys_cipher(const struct bh_keys *keys)
{
    return keys->cipher;
}

void bh_keys_derive_seal_key(const struct bh_keys *keys, uint8_t key[BH_SEAL_KEY_BYTES])
{
    expand(keys->volume_key, SEAL_LABEL, strlen(SEAL_LABEL), key, BH_SEAL_KEY_BYTES);
}

void bh_keys_derive_chunk_key(const struct bh_keys *keys, const uint8_t salt[BH_SALT_BYTES],
                              uint8_t *key, size_t key_bytes)
{
    uint8_t info[sizeof(CHUNK_LABEL) - 1 + BH_SALT_BYTES] = CHUNK_LABEL;
    memcpy(info + strlen(CHUNK_LABEL), salt, BH_SALT_BYTES);
    expand(keys->volume_key, info, sizeof(info), key, key_bytes);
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

/* Starts AES-256-GCM under the key file's wrapping key, and feeds it the associated data. */
static int begin_wrapping(const Bh__VolumeInfo *volume, const char *key_path,
                          const struct wrapped_key *wrapped, bool encrypt, EVP_CIPHER_CTX **context,
                          struct bh_error *error)
{
    struct {
        uint8_t file_key[BH_KEY_BYTES];
        uint8_t wrapping_key[BH_KEY_BYTES];
    } *secret = bh_guarded_new(sizeof(*secret));
    int rc = bh_key_file_read(key_path, secret->file_key, error);
    if (!rc) {
        expand(secret->file_key, WRAP_LABEL, strlen(WRAP_LABEL), secret->wrapping_key,
               BH_KEY_BYTES);
        struct binding binding = {
            .version = wrapped->version,
            .family = htole64(volume->family),
            .cipher = htole32(volume->cipher),
        };
        memcpy(binding.realm, volume->realm.data, REALM_BYTES);
        int length;
        *context = EVP_CIPHER_CTX_new();
        bool ok = *context &&
                  EVP_CipherInit_ex2(*context, EVP_aes_256_gcm(), secret->wrapping_key,
                                     wrapped->nonce, encrypt, NULL) &&
                  EVP_CipherUpdate(*context, NULL, &length, (uint8_t *)&binding, sizeof(binding));
        bh_assert(ok);
    }
    sodium_free(secret);
    return rc;
}

int bh_keys_wrap_new(const Bh__VolumeInfo *volume, const char *key_path, GBytes **wrapped,
                     struct bh_error *error)
{
    int rc = check_volume(volume, error);
    if (rc)
        return rc;
    if (volume->cipher == BH__CIPHER__NO_CIPHER)
        return bh_fail(error, -EINVAL, "the volume is not encrypted; use it without a key");

    uint8_t *volume_key = bh_guarded_new(BH_KEY_BYTES);
    struct wrapped_key stored = {.version = WRAP_VERSION};
    randombytes_buf(volume_key, BH_KEY_BYTES);
    randombytes_buf(stored.nonce, sizeof(stored.nonce));

    EVP_CIPHER_CTX *context;
    rc = begin_wrapping(volume, key_path, &stored, true, &context, error);
    if (!rc) {
        int length;
        bool ok =
            EVP_EncryptUpdate(context, stored.key, &length, volume_key, BH_KEY_BYTES) &&
            EVP_EncryptFinal_ex(context, stored.key, &length) &&
            EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, sizeof(stored.tag), stored.tag) > 0;
        bh_assert(ok);
        EVP_CIPHER_CTX_free(context);
        *wrapped = g_bytes_new(&stored, sizeof(stored));
    }
    sodium_free(volume_key);
    return rc;
}

static int unwrap(const Bh__VolumeInfo *volume, const char *key_path,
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

    EVP_CIPHER_CTX *context;
    int rc = begin_wrapping(volume, key_path, &stored, false, &context, error);
    if (rc)
        return rc;
    int length;
    bool ok =
        EVP_DecryptUpdate(context, volume_key, &length, stored.key, BH_KEY_BYTES) &&
        EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, sizeof(stored.tag), stored.tag) > 0 &&
        EVP_DecryptFinal_ex(context, volume_key, &length) > 0;
    EVP_CIPHER_CTX_free(context);
    if (!ok)
        return bh_fail(error, -EKEYREJECTED,
                       "%s holds the wrong key for this volume; use the key file that the volume "
                       "was first mounted with",
                       key_path);
    return 0;
}

int bh_keys_open(const Bh__VolumeInfo *volume, const char *key_path, struct bh_keys **keys,
                 struct bh_error *error)
{
    int rc = check_volume(volume, error);
    if (rc)
        return rc;

    struct bh_keys *opened = bh_guarded_new(sizeof(*opened));
    *opened = (struct bh_keys){.cipher = volume->cipher};
    if (volume->cipher != BH__CIPHER__NO_CIPHER)
        rc = unwrap(volume, key_path, opened->volume_key, error);
    if (rc) {
        sodium_free(opened);
        return rc;
    }
    sodium_mprotect_readonly(opened);
    *keys = opened;
    return 0;
}

void bh_keys_free(struct bh_keys *keys)
{
    sodium_free(keys);
}
