#include "client/crypto/cipher.h"

#include "client/crypto/derive.h"
#include "client/crypto/secret.h"

#include <endian.h>
#include <limits.h>
#include <openssl/evp.h>
#include <sodium.h>
#include <string.h>

#define CACHED_KEYS 8
#define REMEMBERED_KEYS 1024 /* an overwritten file's units take turns among many salts */
#define DERIVED_BYTES MAX(BH_CHUNK_KEY_MAX_BYTES, BH_SEAL_KEY_BYTES)
#define PREFETCH_BYTES 1024
#define CACHE_LINE_BYTES 64
#define TAG_BYTES 16
#define GCM_PAYLOAD_BYTES (BH_UNIT_BYTES - TAG_BYTES)

/* A sealed value is a version byte, SIV's tag, then the plaintext, PAD_MARK and zeros. */
#define SEAL_VERSION 1
#define SEAL_HEADER_BYTES (1 + TAG_BYTES)
#define PAD_BYTES 16
#define PAD_MARK 0x80

struct seal_binding {
    uint8_t version;
    uint8_t purpose;
    __le64 ino;
} __attribute__((packed));

_Static_assert(sizeof(struct seal_binding) == 10, "stored format");
_Static_assert(SEAL_HEADER_BYTES + PAD_BYTES <= BH_SEAL_OVERHEAD_BYTES, "the promised overhead");

/* XTS has a key schedule for each direction. */
struct chunk_key {
    EVP_CIPHER_CTX *context; /* NULL until first used */
    uint8_t salt[BH_SALT_BYTES];
    bool encrypt;
    uint64_t last_use;
};

struct remembered_key {
    bool filled;
    uint8_t salt[BH_SALT_BYTES];
    uint8_t key[BH_CHUNK_KEY_MAX_BYTES];
};

struct bh_cipher {
    const struct bh_keys *keys;
    Bh__Cipher kind;
    EVP_CIPHER *unit_cipher;
    struct chunk_key cache[CACHED_KEYS];
    uint64_t uses;
    uint64_t derivations;
    uint8_t *derived; /* guarded, for a key on its way; if NULL, the stack must do */
    struct remembered_key *remembered; /* by salt; NULL until enough were derived to decrypt */
    /* A SIV context serves once, and copying a keyed one is cheaper than keying another. */
    EVP_CIPHER_CTX *keyed_siv[2]; /* to decrypt and to encrypt; NULL until first used */
    EVP_CIPHER_CTX *siv;
};

struct bh_cipher *bh_cipher_new(const struct bh_keys *keys)
{
    struct bh_cipher *cipher = g_new0(struct bh_cipher, 1);
    cipher->keys = keys;
    cipher->kind = bh_keys_cipher(keys);
    if (cipher->kind != BH__CIPHER__NO_CIPHER) {
        const char *name = cipher->kind == BH__CIPHER__AES_256_GCM ? "AES-256-GCM" : "AES-256-XTS";
        cipher->unit_cipher = EVP_CIPHER_fetch(NULL, name, NULL);
        cipher->derived = bh_guarded_try_new(DERIVED_BYTES);
        cipher->siv = EVP_CIPHER_CTX_new();
        bh_assert(cipher->unit_cipher && cipher->siv);
    }
    return cipher;
}

void bh_cipher_free(struct bh_cipher *cipher)
{
    if (!cipher)
        return;
    for (size_t i = 0; i < CACHED_KEYS; i++)
        EVP_CIPHER_CTX_free(cipher->cache[i].context);
    EVP_CIPHER_CTX_free(cipher->keyed_siv[0]);
    EVP_CIPHER_CTX_free(cipher->keyed_siv[1]);
    EVP_CIPHER_CTX_free(cipher->siv);
    EVP_CIPHER_free(cipher->unit_cipher);
    bh_guarded_free(cipher->remembered);
    bh_guarded_free(cipher->derived);
    g_free(cipher);
}

uint32_t bh_cipher_payload_bytes(const struct bh_cipher *cipher)
{
    return bh_unit_payload(cipher->kind);
}

static const uint8_t *find_key(struct bh_cipher *cipher, const uint8_t *salt, bool encrypt,
                               uint8_t *room)
{
    size_t key_bytes = (size_t)EVP_CIPHER_get_key_length(cipher->unit_cipher);
    if (!encrypt && ++cipher->derivations == CACHED_KEYS)
        cipher->remembered = bh_guarded_try_new(REMEMBERED_KEYS * sizeof *cipher->remembered);
    if (encrypt || !cipher->remembered) {
        bh_keys_derive_chunk_key(cipher->keys, salt, room, key_bytes);
        return room;
    }
    struct remembered_key *place = &cipher->remembered[(salt[0] | salt[1] << 8) % REMEMBERED_KEYS];
    if (!place->filled || memcmp(place->salt, salt, BH_SALT_BYTES) != 0) {
        bh_keys_derive_chunk_key(cipher->keys, salt, place->key, key_bytes);
        memcpy(place->salt, salt, BH_SALT_BYTES);
        place->filled = true;
    }
    return place->key;
}

/* A unit's number, little-endian, is XTS's 16-byte tweak and GCM's 12-byte nonce. */
#define IV_OF(number) ((const uint8_t *)(const uint64_t[2]){htole64(number), 0})

static void start_unit(EVP_CIPHER_CTX *context, uint64_t number)
{
    bool ok = EVP_CipherInit_ex2(context, NULL, NULL, IV_OF(number), -1, NULL);
    bh_assert(ok);
}

/* With the unit of that number started. */
static EVP_CIPHER_CTX *chunk_context(struct bh_cipher *cipher, const uint8_t *salt, bool encrypt,
                                     uint64_t number)
{
    struct chunk_key *oldest = cipher->cache;
    for (struct chunk_key *entry = cipher->cache; entry < cipher->cache + CACHED_KEYS; entry++) {
        if (entry->context && entry->encrypt == encrypt &&
            !memcmp(entry->salt, salt, BH_SALT_BYTES)) {
            entry->last_use = ++cipher->uses;
            start_unit(entry->context, number);
            return entry->context;
        }
        if (entry->last_use < oldest->last_use)
            oldest = entry;
    }

    const EVP_CIPHER *algorithm = NULL; /* keeps that of a used context */
    if (!oldest->context) {
        oldest->context = EVP_CIPHER_CTX_new();
        algorithm = cipher->unit_cipher;
    }
    uint8_t spare[DERIVED_BYTES];
    const uint8_t *key = find_key(cipher, salt, encrypt, cipher->derived ? cipher->derived : spare);
    bool ok = oldest->context &&
              EVP_CipherInit_ex2(oldest->context, algorithm, key, IV_OF(number), encrypt, NULL);
    sodium_memzero(spare, sizeof(spare));
    bh_secret_wipe_stack();
    bh_assert(ok);
    memcpy(oldest->salt, salt, BH_SALT_BYTES);
    oldest->encrypt = encrypt;
    oldest->last_use = ++cipher->uses;
    return oldest->context;
}

static void transform_unit(EVP_CIPHER_CTX *context, const uint8_t *input, uint8_t *output,
                           size_t length_bytes)
{
    int length;
    bool ok = EVP_CipherUpdate(context, output, &length, input, (int)length_bytes);
    bh_assert(ok);
}

/* The processor's own prefetching starts afresh on each page, and so on each unit. */
static void prefetch(const uint8_t *unit)
{
    for (size_t at = 0; at < PREFETCH_BYTES; at += CACHE_LINE_BYTES)
        __builtin_prefetch(unit + at, 0, 2);
}

static void take_tag(EVP_CIPHER_CTX *context, uint8_t tag[TAG_BYTES])
{
    int length;
    bool ok = EVP_EncryptFinal_ex(context, tag, &length) &&
              EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag) > 0;
    bh_assert(ok);
}

static void expect_tag(EVP_CIPHER_CTX *context, const uint8_t tag[TAG_BYTES])
{
    bool ok = EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, (void *)tag) > 0;
    bh_assert(ok);
}

void bh_cipher_encrypt(struct bh_cipher *cipher, const uint8_t salt[BH_SALT_BYTES],
                       uint32_t first_number, uint32_t count, const void *plaintext, void *units)
{
    size_t payload_bytes = bh_unit_payload(cipher->kind);
    if (cipher->kind == BH__CIPHER__NO_CIPHER) {
        memcpy(units, plaintext, count * payload_bytes);
        return;
    }
    EVP_CIPHER_CTX *context = chunk_context(cipher, salt, true, first_number);
    for (size_t i = 0; i < count; i++) {
        uint8_t *unit = (uint8_t *)units + i * BH_UNIT_BYTES;
        if (i > 0)
            start_unit(context, (uint64_t)first_number + i);
        transform_unit(context, (const uint8_t *)plaintext + i * payload_bytes, unit,
                       payload_bytes);
        if (cipher->kind == BH__CIPHER__AES_256_GCM)
            take_tag(context, unit + GCM_PAYLOAD_BYTES);
    }
}

int bh_cipher_decrypt(struct bh_cipher *cipher, const uint8_t salt[BH_SALT_BYTES],
                      uint32_t first_number, uint32_t count, const void *units, void *plaintext)
{
    size_t payload_bytes = bh_unit_payload(cipher->kind);
    if (cipher->kind == BH__CIPHER__NO_CIPHER) {
        memcpy(plaintext, units, count * payload_bytes);
        return 0;
    }
    EVP_CIPHER_CTX *context = chunk_context(cipher, salt, false, first_number);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *unit = (const uint8_t *)units + i * BH_UNIT_BYTES;
        uint8_t *payload = (uint8_t *)plaintext + i * payload_bytes;
        if (i + 1 < count)
            prefetch(unit + BH_UNIT_BYTES);
        if (i > 0)
            start_unit(context, (uint64_t)first_number + i);
        transform_unit(context, unit, payload, payload_bytes);
        if (cipher->kind != BH__CIPHER__AES_256_GCM)
            continue;
        int length;
        expect_tag(context, unit + GCM_PAYLOAD_BYTES);
        if (EVP_DecryptFinal_ex(context, payload, &length) <= 0) {
            memset(payload, 0, payload_bytes);
            return -EBADMSG;
        }
    }
    return 0;
}

bool bh_cipher_is_xts(const struct bh_keys *keys)
{
    return bh_keys_cipher(keys) == BH__CIPHER__AES_256_XTS;
}

void bh_cipher_xts_key(const struct bh_keys *keys, const uint8_t salt[BH_SALT_BYTES],
                       uint8_t key[BH_XTS_KEY_BYTES])
{
    bh_assert(bh_cipher_is_xts(keys));
    bh_keys_derive_chunk_key(keys, salt, key, BH_XTS_KEY_BYTES);
    bh_secret_wipe_stack();
}

static EVP_CIPHER_CTX *new_keyed_siv(struct bh_cipher *cipher, bool encrypt)
{
    uint8_t spare[DERIVED_BYTES];
    uint8_t *key = cipher->derived ? cipher->derived : spare;
    bh_keys_derive_seal_key(cipher->keys, key);
    EVP_CIPHER *algorithm = EVP_CIPHER_fetch(NULL, "AES-256-SIV", NULL);
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    bool ok =
        algorithm && context && EVP_CipherInit_ex2(context, algorithm, key, NULL, encrypt, NULL);
    sodium_memzero(spare, sizeof(spare));
    bh_secret_wipe_stack();
    bh_assert(ok);
    EVP_CIPHER_free(algorithm);
    return context;
}

static EVP_CIPHER_CTX *begin_siv(struct bh_cipher *cipher, enum bh_seal_purpose purpose,
                                 uint64_t ino, bool encrypt)
{
    if (!cipher->keyed_siv[encrypt])
        cipher->keyed_siv[encrypt] = new_keyed_siv(cipher, encrypt);
    const struct seal_binding binding = {SEAL_VERSION, (uint8_t)purpose, htole64(ino)};
    int length;
    bool ok =
        EVP_CIPHER_CTX_copy(cipher->siv, cipher->keyed_siv[encrypt]) &&
        EVP_CipherUpdate(cipher->siv, NULL, &length, (const uint8_t *)&binding, sizeof(binding));
    bh_assert(ok);
    return cipher->siv;
}

ProtobufCBinaryData bh_cipher_seal(struct bh_cipher *cipher, enum bh_seal_purpose purpose,
                                   uint64_t ino, const void *plaintext, size_t length)
{
    bh_assert(length <= INT_MAX - BH_SEAL_OVERHEAD_BYTES);
    bool clear = cipher->kind == BH__CIPHER__NO_CIPHER;
    size_t header_bytes = clear ? 1 : SEAL_HEADER_BYTES;
    size_t body_bytes = clear ? length : (length / PAD_BYTES + 1) * PAD_BYTES;
    ProtobufCBinaryData sealed = {.len = header_bytes + body_bytes};
    sealed.data = g_malloc0(sealed.len);
    sealed.data[0] = SEAL_VERSION;
    uint8_t *body = sealed.data + header_bytes;
    if (length)
        memcpy(body, plaintext, length);
    if (clear)
        return sealed;

    body[length] = PAD_MARK;
    EVP_CIPHER_CTX *context = begin_siv(cipher, purpose, ino, true);
    int written;
    bool ok = EVP_EncryptUpdate(context, body, &written, body, (int)body_bytes);
    bh_assert(ok);
    take_tag(context, sealed.data + 1);
    return sealed;
}

int bh_cipher_unseal(struct bh_cipher *cipher, enum bh_seal_purpose purpose, uint64_t ino,
                     ProtobufCBinaryData sealed, char **plaintext, size_t *length)
{
    if (!sealed.len || sealed.len > INT_MAX || sealed.data[0] != SEAL_VERSION)
        return -EBADMSG;
    if (cipher->kind == BH__CIPHER__NO_CIPHER) {
        *length = sealed.len - 1;
        *plaintext = memcpy(g_malloc0(sealed.len), sealed.data + 1, *length);
        return 0;
    }
    if (sealed.len <= SEAL_HEADER_BYTES || (sealed.len - SEAL_HEADER_BYTES) % PAD_BYTES)
        return -EBADMSG;

    size_t end = sealed.len - SEAL_HEADER_BYTES;
    g_autofree uint8_t *body = g_malloc(end);
    EVP_CIPHER_CTX *context = begin_siv(cipher, purpose, ino, false);
    expect_tag(context, sealed.data + 1);
    int written;
    if (!EVP_DecryptUpdate(context, body, &written, sealed.data + SEAL_HEADER_BYTES, (int)end) ||
        EVP_DecryptFinal_ex(context, body, &written) <= 0)
        return -EBADMSG;

    size_t last_block = end - PAD_BYTES;
    do
        end--;
    while (end > last_block && !body[end]);
    if (body[end] != PAD_MARK)
        return -EBADMSG;
    body[end] = '\0';
    *length = end;
    *plaintext = (char *)g_steal_pointer(&body);
    return 0;
}
