/* The keys' part in an erasure, which only a caller can do. */
#include "tools/cli/erase.h"

#include "tools/cli/volume_key.h"

bool bh_erase_key_is_due(const struct bh_call *call, const json_t *key)
{
    const char *outcome = bh_text_of(key, "outcome");
    if (strcmp(outcome, "kept") == 0 || strcmp(outcome, "absent") == 0)
        return call->option[BH_OPTION_FORCE] && !call->option[BH_OPTION_KEEP_KEY];
    return strcmp(outcome, "destroyed") != 0;
}

static int check_key(struct bh_keyring *ring, const json_t *key, enum bh_key_state *state,
                     struct bh_error *error)
{
    const char *reference = bh_text_of(key, "reference");
    if (json_is_true(json_object_get(key, "in_use")))
        return bh_fail(error, -EBUSY, "another volume has the key %.200s now", reference);
    return bh_provider_check(ring, reference, state, error);
}

static int check_volume(struct bh_keyring *ring, const char *plain, const json_t *volume,
                        struct bh_error *error)
{
    const json_t *others = json_object_get(volume, "other_key_references");
    for (size_t i = 0; i <= json_array_size(others); i++) {
        const char *other = i ? json_string_value(json_array_get(others, i - 1))
                              : bh_text_of(volume, "key_reference");
        int rc = other ? bh_provider_same(ring, plain, other, error) : 0;
        if (rc > 0)
            return bh_fail(error, -EBUSY, "%.130s is also the key of volume %.130s, as %.130s",
                           plain, bh_text_of(volume, "name"), other);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* The realm compares references as text. Only a host can tell where two spellings lead. */
static int check_unshared(struct bh_keyring *ring, const char *reference, const json_t *erasure,
                          const json_t *volumes, struct bh_error *error)
{
    g_autofree char *plain = bh_provider_plain(ring, reference);
    uint64_t own = g_ascii_strtoull(bh_text_of(erasure, "id"), NULL, 16);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        if ((uint64_t)json_integer_value(json_object_get(volume, "family")) != own)
            rc = check_volume(ring, plain, volume, error);
    }
    return rc;
}

int bh_erase_check_keys(const struct bh_call *call, struct bh_admin *admin, const json_t *erasure,
                        struct bh_error *error)
{
    g_auto(bh_keyring_t) ring = bh_key_ring_of(call, &admin->settings);
    g_autoptr(json_t) volumes = NULL;
    const json_t *keys = json_object_get(erasure, "keys");
    for (size_t i = 0; !call->option[BH_OPTION_KEEP_KEY] && i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        const char *reference = bh_text_of(key, "reference");
        if (!bh_erase_key_is_due(call, key))
            continue;
        int rc = volumes ? 0 : bh_rest_list(admin, "/v1/volumes", &volumes, error);
        if (rc < 0)
            return rc;
        enum bh_key_state state = BH_KEY_GONE;
        rc = check_key(&ring, key, &state, error);
        if (rc == 0 && state != BH_KEY_GONE)
            rc = check_unshared(&ring, reference, erasure, volumes, error);
        if (rc < 0)
            return bh_fail(error, rc,
                           "%.400s; nothing was changed, and --keep-key would leave the key",
                           error->text);
        /* It may be on another host. Nothing tells that from a key that an earlier try destroyed.
         */
        if (state == BH_KEY_GONE && !call->option[BH_OPTION_FORCE])
            return bh_fail(error, -ENOKEY,
                           "the volume's key %.200s is not at its provider: erase from a host that "
                           "has it, add --keep-key or, if it is gone already, add --force",
                           reference);
    }
    return 0;
}

/* Fills `detail`, with the cause if it has failed. */
static const char *settle(const struct bh_call *call, struct bh_keyring *ring, const json_t *key,
                          struct bh_error *detail)
{
    const char *reference = bh_text_of(key, "reference");
    if (call->option[BH_OPTION_KEEP_KEY]) {
        bh_error_set(detail, "by --keep-key");
        return "kept";
    }
    enum bh_key_state before;
    enum bh_key_state after;
    if (check_key(ring, key, &before, detail) < 0 ||
        (before != BH_KEY_GONE && bh_provider_destroy(ring, reference, detail) < 0) ||
        bh_provider_check(ring, reference, &after, detail) < 0)
        return "failed";
    if (after != BH_KEY_GONE) {
        bh_error_set(detail, "its provider still has %.200s: destroy it there", reference);
        return "failed";
    }
    bh_error_set(detail, "asked from the host %s, its provider no longer has it",
                 g_get_host_name());
    return before == BH_KEY_GONE ? "absent" : "destroyed";
}

static int attest(struct bh_admin *admin, const json_t *key, const char *outcome,
                  const char *detail, json_t **erasure, struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/erasures/%s/keys", bh_text_of(*erasure, "id"));
    g_autofree char *valid = g_utf8_make_valid(detail, -1);
    g_autoptr(json_t) body =
        json_pack("{s[{ss ss ss}]}", "keys", "reference", bh_text_of(key, "reference"), "outcome",
                  outcome, "detail", valid);
    return bh_erase_refresh(admin, "POST", path, body, erasure, error);
}

/* One at a time, so that a crash loses word of one at most. */
int bh_erase_destroy_keys(const struct bh_call *call, struct bh_admin *admin, json_t **erasure,
                          struct bh_error *error)
{
    g_auto(bh_keyring_t) ring = bh_key_ring_of(call, &admin->settings);
    struct bh_error failure = {""};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < json_array_size(json_object_get(*erasure, "keys")); i++) {
        const json_t *key = json_array_get(json_object_get(*erasure, "keys"), i);
        if (!bh_erase_key_is_due(call, key))
            continue;
        struct bh_error detail;
        const char *outcome = settle(call, &ring, key, &detail);
        if (strcmp(outcome, "failed") == 0)
            failure = detail;
        rc = attest(admin, key, outcome, detail.text, erasure, error);
    }
    if (rc == 0 && !failure.text[0])
        return 0;
    return bh_fail(error, rc < 0 ? rc : -ENOKEY,
                   "%.380s; the volume is gone, so then run `bulkhead erasure resume %s`",
                   rc < 0 ? error->text : failure.text, bh_text_of(*erasure, "id"));
}
