#include "client/crypto/provider_table.h"
#include "common/config.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define REFERENCE_MAX_BYTES 4096

static const struct bh_provider *const providers[] = {&bh_file_provider, &bh_kmip_provider,
                                                      &bh_pkcs11_provider};

void bh_keyring_clear(struct bh_keyring *ring)
{
    g_clear_pointer(&ring->passphrase, bh_guarded_free);
    g_clear_pointer(&ring->asked_for, g_free);
}

static const struct bh_provider *find(const char *text)
{
    size_t length = strcspn(text, ":");
    for (size_t i = 0; i < G_N_ELEMENTS(providers); i++)
        if (strlen(providers[i]->scheme) == length && !memcmp(providers[i]->scheme, text, length))
            return strlen(text) <= REFERENCE_MAX_BYTES ? providers[i] : NULL;
    return NULL;
}

static const struct bh_provider *provider_of(const char *reference, struct bh_error *error)
{
    const struct bh_provider *provider = strchr(reference, ':') ? find(reference) : NULL;
    if (!provider)
        bh_error_set(error,
                     "'%.200s' is not a key reference: write file:NAME, file:/PATH, kmip:SERVER/ID "
                     "or pkcs11:token=LABEL;object=LABEL",
                     reference);
    return provider;
}

/* The name is random so that a volume never gets the key of a deleted one of the same name. */
int bh_provider_create(struct bh_keyring *ring, const char *place, const char *hint,
                       char **reference, struct bh_error *error)
{
    const struct bh_provider *provider = find(place);
    if (!provider)
        return bh_fail(error, -EINVAL, "'%.200s' is no place for a key: write file, kmip or pkcs11",
                       place);
    uint64_t unique;
    bh_assert(sodium_init() >= 0);
    randombytes_buf(&unique, sizeof unique);
    g_autofree char *name = g_strdup_printf("%.160s-%016" PRIx64, hint, unique);
    g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.", '_');
    const char *colon = strchr(place, ':');
    int rc = provider->create(ring, colon ? colon + 1 : "", name, reference, error);
    bh_secret_wipe_stack();
    return rc;
}

int bh_provider_check(struct bh_keyring *ring, const char *reference, enum bh_key_state *state,
                      struct bh_error *error)
{
    const struct bh_provider *provider = provider_of(reference, error);
    return provider ? provider->check(ring, reference, state, error) : -EINVAL;
}

char *bh_provider_plain(struct bh_keyring *ring, const char *reference)
{
    const struct bh_provider *provider = provider_of(reference, NULL);
    return (provider ? provider->plain(ring, reference) : NULL) ?: g_strdup(reference);
}

int bh_provider_same(struct bh_keyring *ring, const char *plain, const char *other,
                     struct bh_error *error)
{
    const struct bh_provider *provider = provider_of(plain, error);
    if (!provider)
        return -EINVAL;
    if (provider != provider_of(other, NULL))
        return 0;
    return strcmp(plain, other) == 0 ? 1 : provider->same(ring, plain, other, error);
}

int bh_provider_destroy(struct bh_keyring *ring, const char *reference, struct bh_error *error)
{
    const struct bh_provider *provider = provider_of(reference, error);
    return provider ? provider->destroy(ring, reference, error) : -EINVAL;
}

static int transform(struct bh_keyring *ring, const char *reference, struct bh_bound bound,
                     struct bh_wrapping *wrapping, struct bh_error *error)
{
    bh_assert(bound.length <= sizeof wrapping->bound);
    memcpy(wrapping->bound, bound.data, bound.length);
    wrapping->bound_bytes = bound.length;
    const struct bh_provider *provider = provider_of(reference, error);
    return provider ? provider->transform(ring, reference, wrapping, error) : -EINVAL;
}

int bh_provider_wrap(struct bh_keyring *ring, const char *reference, struct bh_bound bound,
                     const uint8_t key[BH_KEY_BYTES], struct bh_envelope *envelope,
                     struct bh_error *error)
{
    struct bh_wrapping *wrapping = bh_guarded_new(sizeof *wrapping);
    wrapping->wrap = true;
    memcpy(wrapping->key, key, BH_KEY_BYTES);
    randombytes_buf(wrapping->envelope.nonce, sizeof wrapping->envelope.nonce);
    int rc = transform(ring, reference, bound, wrapping, error);
    if (rc == 0 && (sodium_memcmp(wrapping->opened, key, BH_KEY_BYTES) != 0 ||
                    sodium_memcmp(wrapping->envelope.key, key, BH_KEY_BYTES) == 0))
        rc = bh_fail(error, -EPROTO,
                     "%s does not encrypt and decrypt as AES-GCM does: use another provider",
                     reference);
    if (rc == 0)
        *envelope = wrapping->envelope;
    bh_guarded_free(wrapping);
    bh_secret_wipe_stack();
    return rc;
}

int bh_provider_unwrap(struct bh_keyring *ring, const char *reference, struct bh_bound bound,
                       const struct bh_envelope *envelope, uint8_t key[BH_KEY_BYTES],
                       struct bh_error *error)
{
    struct bh_wrapping *wrapping = bh_guarded_new(sizeof *wrapping);
    wrapping->envelope = *envelope;
    int rc = transform(ring, reference, bound, wrapping, error);
    if (rc == 0)
        memcpy(key, wrapping->opened, BH_KEY_BYTES);
    bh_guarded_free(wrapping);
    bh_secret_wipe_stack();
    return rc;
}

int bh_provider_try(struct bh_keyring *ring, const char *reference, struct bh_error *error)
{
    static const uint8_t trial[BH_KEY_BYTES] = "bulkhead trial";
    struct bh_envelope envelope;
    return bh_provider_wrap(ring, reference, (struct bh_bound){trial, sizeof trial}, trial,
                            &envelope, error);
}

int bh_provider_fail_gone(const char *reference, struct bh_error *error)
{
    return bh_fail(error, -ENOKEY,
                   "the key %s was destroyed or never existed: check the reference, or restore the "
                   "key from a copy",
                   reference);
}

int bh_provider_fail_wrong_key(const char *reference, struct bh_error *error)
{
    return bh_fail(error, -EKEYREJECTED,
                   "%s holds the wrong key for this volume; use the key that the volume's was last "
                   "wrapped under",
                   reference);
}

int bh_provider_fail_alias(const char *reference, struct bh_error *error)
{
    return bh_fail(error, -EPERM,
                   "%s is not that key's plain spelling, so another volume may use it: if it is "
                   "the key to destroy, give it to 'bulkhead key delete'",
                   reference);
}

int bh_provider_choose(const GPtrArray *paths, const char *scheme, const char *key,
                       const char *wanted, const char **path, struct bh_error *error)
{
    if (!paths)
        return bh_fail(error, -ENOKEY,
                       "this host's config names no %s provider: add a line '%s = FILE' "
                       "(docs/reference/keys.md)",
                       scheme, scheme);
    if (!*wanted && paths->len > 1)
        return bh_fail(error, -EINVAL,
                       "this host's config names several %s providers: add the %s of one", scheme,
                       key);
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *found = bh_config_peek(paths->pdata[i], key);
        *path = paths->pdata[i];
        if (!*wanted || g_strcmp0(found, wanted) == 0)
            return 0;
    }
    for (guint i = 0; i < paths->len; i++)
        if (bh_config_check_form(paths->pdata[i], error) == -EINVAL)
            return -ENOKEY;
    return bh_fail(error, -ENOKEY,
                   "no readable %s file of this host's config has '%s = %.100s': add a line '%s = "
                   "FILE' for that provider",
                   scheme, key, wanted, scheme);
}
