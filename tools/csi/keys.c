#include "tools/csi/keys.h"

#include "client/crypto/keys.h"
#include "tools/cli/describe.h"
#include "tools/csi/system.h"

#include <sodium.h>
#include <string.h>
#include <unistd.h>

#define FILE_SCHEME "file:"
#define DERIVED_PREFIX FILE_SCHEME "csi-derived-"
#define NAME_BYTES 16

static int authenticate(const char *key_text, const char *text, char digits[BH_CSI_KEY_TEXT_BYTES])
{
    struct {
        uint8_t key[BH_KEY_BYTES];
        uint8_t result[crypto_auth_hmacsha256_BYTES];
    } *work = bh_guarded_new(sizeof *work);
    size_t length = 0;
    int rc =
        sodium_hex2bin(work->key, BH_KEY_BYTES, key_text, strlen(key_text), " \t\r", &length, NULL);
    crypto_auth_hmacsha256(work->result, (const uint8_t *)text, strlen(text), work->key);
    sodium_bin2hex(digits, BH_CSI_KEY_TEXT_BYTES, work->result, sizeof work->result);
    bh_guarded_free(work);
    bh_secret_wipe_stack();
    return rc == 0 && length == BH_KEY_BYTES ? 0 : -EINVAL;
}

static bool is_derived(const char *reference)
{
    return g_regex_match_simple("^" DERIVED_PREFIX "[0-9a-f]{32}\\.key\\z", reference, G_REGEX_RAW,
                                0);
}

int bh_csi_key_derive(const char *master_key, const char *reference,
                      char key[BH_CSI_KEY_TEXT_BYTES], struct bh_error *error)
{
    if (!is_derived(reference))
        return bh_fail(error, -ENOKEY,
                       "the key '%.200s' does not come from a master key: use the key itself",
                       reference);
    if (authenticate(master_key, reference, key) < 0)
        return bh_fail(error, -EINVAL, "that is no master key: give 64 hexadecimal digits");
    return 0;
}

static char *reference_of_given(const char *key)
{
    char digits[BH_CSI_KEY_TEXT_BYTES];
    bh_assert(authenticate(key, "bulkhead csi fingerprint", digits) == 0);
    return g_strdup_printf(FILE_SCHEME "csi-%.*s.key", 2 * NAME_BYTES, digits);
}

static char *random_name(const char *prefix)
{
    uint8_t salt[NAME_BYTES];
    char digits[2 * NAME_BYTES + 1];
    randombytes_buf(salt, sizeof salt);
    return g_strconcat(prefix, sodium_bin2hex(digits, sizeof digits, salt, sizeof salt), ".key",
                       NULL);
}

static int lack_key(struct bh_error *error)
{
    return bh_fail(error, -ENOKEY,
                   "the volume is encrypted, but the Secret has no key: add key, master_key, "
                   "kmip_* or pkcs11_*");
}

int bh_csi_key_choose(struct bh_csi_session *session, const struct bh_volume_name *name,
                      struct bh_volume_key *key)
{
    enum bh_csi_key_source source = session->secret.key_source;
    key->ring = bh_key_ring_of(NULL, &session->admin.settings);
    if (source == BH_CSI_KEY_NONE)
        return lack_key(&session->call->error);
    if (source == BH_CSI_KEY_GIVEN || source == BH_CSI_KEY_DERIVED) {
        /* Random, so that a volume never gets the key of a deleted one of the same name. */
        key->reference = source == BH_CSI_KEY_GIVEN ? reference_of_given(session->secret.key)
                                                    : random_name(DERIVED_PREFIX);
        return 0;
    }
    g_autofree char *hint = g_strconcat(name->tenant, "-", name->volume, NULL);
    key->made = true;
    return bh_provider_create(&key->ring, source == BH_CSI_KEY_KMIP ? "kmip" : "pkcs11", hint,
                              &key->reference, &session->call->error);
}

static bool is_encrypted(const json_t *volume)
{
    return !g_str_equal(bh_text_of(volume, "cipher"), "none");
}

/* The client would look for a key file on this host, which is not the Secret's to name. */
static int check_source(const struct bh_csi_secret *secret, const json_t *volume,
                        struct bh_error *error)
{
    const char *reference = bh_text_of(volume, "key_reference");
    if (!is_encrypted(volume) && secret->key_source != BH_CSI_KEY_NONE)
        return bh_fail(error, -ENOKEY,
                       "the Secret has a key, but the volume is not encrypted: if it should not "
                       "be, use a Secret with none");
    if (is_encrypted(volume) && secret->key_source == BH_CSI_KEY_NONE)
        return lack_key(error);
    const char *scheme = secret->kmip_server    ? "kmip:"
                         : secret->pkcs11_token ? "pkcs11:"
                                                : FILE_SCHEME;
    if (is_encrypted(volume) && !g_str_has_prefix(reference, scheme))
        return bh_fail(error, -ENOKEY,
                       "the volume's key is %.200s, but the Secret has another kind: use one that "
                       "has that",
                       reference);
    return 0;
}

int bh_csi_key_write(struct bh_csi_session *session, const json_t *volume, const char *directory,
                     char **key_file)
{
    const struct bh_csi_secret *secret = &session->secret;
    struct bh_error *error = &session->call->error;
    int rc = check_source(secret, volume, error);
    if (rc < 0)
        return rc;
    g_autofree char *name = *key_file ? g_path_get_basename(*key_file) : random_name("");
    g_clear_pointer(key_file, g_free);
    if (!secret->key && !secret->master_key)
        return 0;
    char *derived = bh_guarded_new(BH_CSI_KEY_TEXT_BYTES);
    if (secret->master_key)
        rc = bh_csi_key_derive(secret->master_key, bh_text_of(volume, "key_reference"), derived,
                               error);
    rc = rc ?: bh_csi_file_write(directory, name, secret->key ?: derived, error);
    bh_guarded_free(derived);
    if (rc == 0)
        *key_file = g_build_filename(directory, name, NULL);
    return rc;
}

/* Wrapping goes by the reference, so the file needs that name too, if it is the driver's own. */
static int wrap_first(struct bh_csi_session *session, const struct bh_volume_name *name,
                      const char *reference, const char *key_file)
{
    struct bh_error *error = &session->call->error;
    if (key_file) {
        g_autofree char *given =
            session->secret.key ? reference_of_given(session->secret.key) : NULL;
        if (given && !g_str_equal(given, reference))
            return 0;
        g_autofree char *path =
            g_build_filename(session->directory, reference + strlen(FILE_SCHEME), NULL);
        if (link(key_file, path) < 0)
            return bh_fail(error, -EIO, "cannot make %s: %m; check its free space", path);
    }
    g_auto(bh_volume_key_t) key = {.ring = bh_key_ring_of(NULL, &session->admin.settings),
                                   .reference = g_strdup(reference)};
    return bh_volume_key_wrap_first(&key, &session->admin, name->tenant, name->volume, error);
}

int bh_csi_key_settle(struct bh_csi_session *session, const struct bh_volume_name *name,
                      const json_t *volume)
{
    g_autofree char *key_file = NULL;
    int rc = bh_csi_key_write(session, volume, session->directory, &key_file);
    if (rc < 0 || !is_encrypted(volume))
        return rc;
    const struct bh_call options = {.option[BH_OPTION_KEY_FILE] = key_file};
    struct bh_keys *keys = NULL;
    rc = wrap_first(session, name, bh_text_of(volume, "key_reference"), key_file)
             ?: bh_volume_key_open(key_file ? &options : NULL, &session->admin, name, &keys,
                                   &session->call->error);
    bh_keys_free(keys);
    if (rc == -EKEYREJECTED && key_file)
        return bh_fail(&session->call->error, -ENOKEY,
                       "the Secret's key does not open %s/%s: a volume and its clones all need the "
                       "key that it was made with",
                       name->tenant, name->volume);
    return rc;
}
