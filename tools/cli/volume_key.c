#include "tools/cli/volume_key.h"

#include "client/crypto/keys.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <stdio.h>
#include <string.h>

#define KEY_PATH "/v1/tenants/%s/volumes/%s/key"

/* What the volume's family has stored. `info` borrows from `reply`, and owns its bytes. */
typedef struct stored_key {
    json_t *reply;
    Bh__VolumeInfo info;
} stored_key_t;

static void clear_stored(struct stored_key *stored)
{
    json_decref(stored->reply);
    g_free(stored->info.realm.data);
    g_free(stored->info.wrapped_key.data);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(stored_key_t, clear_stored)

static int fetch_stored(struct bh_admin *admin, const char *path, struct stored_key *stored,
                        struct bh_error *error)
{
    int rc = bh_rest_call(admin, "GET", path, NULL, &stored->reply, error);
    if (rc < 0)
        return rc;
    Bh__VolumeInfo *info = &stored->info;
    bh__volume_info__init(info);
    info->realm.data = g_base64_decode(bh_text_of(stored->reply, "realm"), &info->realm.len);
    info->wrapped_key.data =
        g_base64_decode(bh_text_of(stored->reply, "wrapped_key"), &info->wrapped_key.len);
    info->family = g_ascii_strtoull(bh_text_of(stored->reply, "family"), NULL, 10);
    info->key_reference = (char *)bh_text_of(stored->reply, "key_reference");
    return bh_spelling_cipher(bh_text_of(stored->reply, "cipher"), &info->cipher, error);
}

static json_t *describe_wrapped(const char *reference, GBytes *wrapped)
{
    g_autofree char *text =
        g_base64_encode(g_bytes_get_data(wrapped, NULL), g_bytes_get_size(wrapped));
    return json_pack("{so ss}", "key_reference", bh_describe_text(reference), "wrapped_key", text);
}

/* A key file's path, or else the reference; for g_free. */
static char *place_of(const struct bh_volume_key *key)
{
    char *path;
    int rc = bh_key_reference_path(key->reference, key->ring.settings->key_directory, &path, NULL);
    return rc < 0 ? g_strdup(key->reference) : path;
}

int bh_volume_key_choose(struct bh_volume_key *key, const struct bh_call *call,
                         const struct bh_admin *admin, const char *tenant, const char *volume,
                         struct bh_error *error)
{
    const char *reference = call ? call->option[BH_OPTION_KEY] : NULL;
    key->ring = bh_key_ring_of(call, &admin->settings);
    if (reference && key->ring.key_file)
        return bh_fail(error, -EINVAL, "a volume has one key: give --key or --key-file, not both");
    if (!reference && !key->ring.key_file) {
        g_autofree char *hint = g_strconcat(tenant, "-", volume, NULL);
        key->made = true;
        return bh_provider_create(&key->ring, "file", hint, &key->reference, error);
    }
    g_autofree char *path = reference ? NULL : g_canonicalize_filename(key->ring.key_file, NULL);
    g_autofree char *given = reference ? g_strdup(reference) : g_strconcat("file:", path, NULL);
    key->reference = bh_provider_plain(&key->ring, given);
    return bh_provider_try(&key->ring, key->reference, error);
}

int bh_volume_key_wrap_first(struct bh_volume_key *key, struct bh_admin *admin, const char *tenant,
                             const char *volume, struct bh_error *error)
{
    g_autofree char *path = bh_rest_path(KEY_PATH, tenant, volume);
    g_auto(stored_key_t) stored = {0};
    g_autoptr(GBytes) wrapped = NULL;
    int rc = fetch_stored(admin, path, &stored, error);
    if (rc < 0 || stored.info.wrapped_key.len)
        return rc;
    if (strcmp(stored.info.key_reference, key->reference) != 0)
        return bh_fail(error, -ESTALE, "the volume was replaced meanwhile");
    rc = bh_keys_wrap(&stored.info, NULL, &key->ring, key->reference, &wrapped, error);
    if (rc < 0)
        return rc;
    g_autoptr(json_t) body = describe_wrapped(key->reference, wrapped);
    return bh_rest_call(admin, "PUT", path, body, NULL, error);
}

void bh_volume_key_bind(struct bh_volume_key *key, struct bh_admin *admin, const char *tenant,
                        const char *volume)
{
    g_autofree char *place = place_of(key);
    struct bh_error cause;
    if (bh_volume_key_wrap_first(key, admin, tenant, volume, &cause) < 0)
        bh_report_warning("the first mount will bind the volume to its key: %s", cause.text);
    printf("Created the volume %s/%s. Its key is %s\n"
           "Back that %s up: if it is lost, so is all the data in the volume.\n",
           tenant, volume, place, g_str_has_prefix(key->reference, "file:") ? "file" : "key");
}

bool bh_volume_was_refused(const struct bh_admin *admin, int rc)
{
    static const int refusals[] = {EHOSTUNREACH, EEXIST, ENOENT,       EINVAL,
                                   EACCES,       EPERM,  EKEYREJECTED, EDQUOT};
    for (size_t i = 0; i < G_N_ELEMENTS(refusals); i++)
        if (rc == -refusals[i])
            return !admin->reply_lost;
    return false;
}

void bh_volume_key_abandon(struct bh_volume_key *key, bool refused, struct bh_error *error)
{
    if (!key->made || !key->reference)
        return;
    g_autofree char *place = place_of(key);
    if (!refused || bh_provider_destroy(&key->ring, key->reference, NULL) < 0)
        bh_error_set(error, "%s; its key is kept in %s", error->text, place);
}

void bh_volume_key_clear(struct bh_volume_key *key)
{
    bh_keyring_clear(&key->ring);
    g_clear_pointer(&key->reference, g_free);
}

int bh_volume_key_open(const struct bh_call *call, struct bh_admin *admin,
                       const struct bh_volume_name *name, struct bh_keys **keys,
                       struct bh_error *error)
{
    g_auto(stored_key_t) stored = {0};
    g_autofree char *path = bh_rest_path(KEY_PATH, name->tenant, name->volume);
    int rc = fetch_stored(admin, path, &stored, error);
    if (rc < 0)
        return rc;
    if (stored.info.cipher != BH__CIPHER__NO_CIPHER && !stored.info.wrapped_key.len)
        return bh_fail(error, -ENOKEY, "the volume has no key until it is first mounted");
    g_auto(bh_keyring_t) ring = bh_key_ring_of(call, &admin->settings);
    return bh_keys_unlock(&stored.info, &ring, keys, error);
}

/* For g_free. The volume's own spelling is kept, so that a repeat adds no second one. */
static char *choose_spelling(const struct bh_call *call, const struct bh_settings *settings,
                             const Bh__VolumeInfo *info)
{
    const char *given = call->option[BH_OPTION_KEY];
    g_auto(bh_keyring_t) ring = bh_key_ring_of(call, settings);
    return strcmp(given, info->key_reference) == 0 ? g_strdup(given)
                                                   : bh_provider_plain(&ring, given);
}

static int wrap_again(const struct bh_call *call, const struct bh_settings *settings,
                      const Bh__VolumeInfo *info, const char *reference, GBytes **wrapped,
                      struct bh_error *error)
{
    g_auto(bh_keyring_t) ring = bh_key_ring_of(call, settings);
    /* After a rewrap that was cut short, the family is done and only the realm is behind. */
    if (info->wrapped_key.len && strcmp(info->key_reference, reference) == 0 && !ring.key_file) {
        *wrapped = g_bytes_new(info->wrapped_key.data, info->wrapped_key.len);
        return 0;
    }
    struct bh_keys *keys = NULL;
    int rc = info->wrapped_key.len ? bh_keys_unlock(info, &ring, &keys, error) : 0;
    if (call->option[BH_OPTION_NEW_PASSPHRASE_FILE]) {
        bh_keyring_clear(&ring);
        ring.passphrase_file = call->option[BH_OPTION_NEW_PASSPHRASE_FILE];
    }
    if (rc == 0)
        rc = bh_keys_wrap(info, keys, &ring, reference, wrapped, error);
    bh_keys_free(keys);
    return rc;
}

int bh_run_volume_rewrap(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    g_auto(bh_admin_t) admin = {0};
    g_auto(stored_key_t) stored = {0};
    g_autoptr(GBytes) wrapped = NULL;
    if (!g_utf8_validate(call->option[BH_OPTION_KEY], -1, NULL))
        return bh_fail(error, -EINVAL, "a key reference is UTF-8 text: rename the key");
    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    if (rc < 0 || (rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error)) < 0)
        return rc;
    g_autofree char *path = bh_rest_path(KEY_PATH, name.tenant, name.volume);
    rc = fetch_stored(&admin, path, &stored, error);
    if (rc < 0)
        return rc;
    g_autofree char *reference = choose_spelling(call, &admin.settings, &stored.info);
    rc = wrap_again(call, &admin.settings, &stored.info, reference, &wrapped, error);
    if (rc < 0)
        return rc;

    g_autofree char *rewrap_path = g_strconcat(path, "/rewrap", NULL);
    g_autoptr(json_t) body = describe_wrapped(reference, wrapped);
    json_object_set_new(body, "replaces", json_string(bh_text_of(stored.reply, "wrapped_key")));
    rc = bh_rest_call(&admin, "POST", rewrap_path, body, NULL, error);
    if (rc < 0)
        return bh_fail(error, rc, "%s; keep both keys until a rewrap succeeds", error->text);
    printf("The key of %s/%s is wrapped under %s\n", name.tenant, name.volume, reference);
    if (strcmp(stored.info.key_reference, reference) != 0)
        puts(
            "The old key is left in place. Backups of the metadata made before now still need it.");
    return 0;
}
