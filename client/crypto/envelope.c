#include "client/crypto/envelope.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

static EVP_CIPHER_CTX *begin(const struct bh_envelope *envelope, const uint8_t *outer,
                             struct bh_bound bound, bool encrypt)
{
    int length;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    bool ok =
        context &&
        EVP_CipherInit_ex2(context, EVP_aes_256_gcm(), outer, envelope->nonce, encrypt, NULL) &&
        EVP_CipherUpdate(context, NULL, &length, bound.data, (int)bound.length);
    bh_assert(ok);
    return context;
}

void bh_envelope_close(struct bh_envelope *envelope, const uint8_t outer[BH_KEY_BYTES],
                       struct bh_bound bound, const uint8_t inner[BH_KEY_BYTES])
{
    EVP_CIPHER_CTX *context = begin(envelope, outer, bound, true);
    int length;
    bool ok = EVP_EncryptUpdate(context, envelope->key, &length, inner, BH_KEY_BYTES) &&
              EVP_EncryptFinal_ex(context, envelope->key, &length) &&
              EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, sizeof envelope->tag,
                                  envelope->tag) > 0;
    bh_assert(ok);
    EVP_CIPHER_CTX_free(context);
}

bool bh_envelope_open(const struct bh_envelope *envelope, const uint8_t outer[BH_KEY_BYTES],
                      struct bh_bound bound, uint8_t inner[BH_KEY_BYTES])
{
    EVP_CIPHER_CTX *context = begin(envelope, outer, bound, false);
    int length;
    bool ok = EVP_DecryptUpdate(context, inner, &length, envelope->key, BH_KEY_BYTES) &&
              EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, sizeof envelope->tag,
                                  (void *)envelope->tag) > 0 &&
              EVP_DecryptFinal_ex(context, inner, &length) > 0;
    EVP_CIPHER_CTX_free(context);
    return ok;
}

void bh_key_expand(const uint8_t key[BH_KEY_BYTES], const void *info, size_t info_bytes,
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
