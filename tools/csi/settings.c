#include "tools/csi/settings.h"

#include "tools/cli/describe.h"
#include "tools/cli/volume.h"

#include <inttypes.h>

/* The parameters are these options of `bulkhead volume create`. */
static const enum bh_option options[] = {
    BH_OPTION_STORAGESET,
    BH_OPTION_CIPHER,
    BH_OPTION_OWNER,
    BH_OPTION_MODE,
    BH_OPTION_QUOTA_INODES,
    BH_OPTION_WEIGHT,
    BH_OPTION_MAX_BANDWIDTH,
    BH_OPTION_MAX_IOPS,
    BH_OPTION_MAX_METADATA_OPS,
    BH_OPTION_AUDIT_OPENS,
    BH_OPTION_SNAPSHOT_SCHEDULE,
};

static int take_parameter(const Csi__Pair *pair, struct bh_call *command, struct bh_error *error)
{
    if (!g_utf8_validate(pair->key, -1, NULL) || !g_utf8_validate(pair->value, -1, NULL))
        return bh_fail(error, -EINVAL, "a parameter is not UTF-8: write it as text");
    if (bh_csi_is_foreign_parameter(pair->key))
        return 0;
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++) {
        g_string_append_printf(known, "%s%s", i ? ", " : "", bh_options[options[i]].name);
        if (g_str_equal(pair->key, bh_options[options[i]].name)) {
            command->option[options[i]] = pair->value;
            return *pair->value ? 0
                                : bh_fail(error, -EINVAL,
                                          "the parameter %s is empty: give a value, or remove it",
                                          pair->key);
        }
    }
    return bh_fail(error, -EINVAL, "there is no parameter '%.100s': choose from %s", pair->key,
                   known->str);
}

int bh_csi_settings_read(struct bh_csi_call *call, struct bh_csi_pairs parameters, json_t *body)
{
    struct bh_error *error = &call->error;
    struct bh_call command = {0};
    for (size_t i = 0; i < parameters.count; i++)
        if (take_parameter(parameters.items[i], &command, error) < 0)
            return -EINVAL;
    Bh__Cipher cipher = BH__CIPHER__AES_256_XTS;
    const char *cipher_name = command.option[BH_OPTION_CIPHER];
    if ((cipher_name && bh_spelling_cipher(cipher_name, &cipher, error) < 0) ||
        bh_volume_read_settings(&command, body, error) < 0)
        return bh_fail(error, -EINVAL, "in the class's parameters: %s", error->text);
    bh_put_text(body, "cipher", cipher_name ? bh_spelling_cipher_name(cipher) : NULL);
    bh_put_text(body, "storageset", command.option[BH_OPTION_STORAGESET]);
    return 0;
}

int bh_csi_settings_compare(struct bh_csi_call *call, json_t *body, const json_t *volume)
{
    const char *key;
    json_t *wanted;
    json_object_foreach(body, key, wanted)
    {
        const json_t *shown = json_object_get(volume, key);
        if (shown && !json_is_null(wanted) && !json_equal(wanted, shown))
            return bh_fail(&call->error, -EEXIST,
                           "the volume %s has another %s: ask for the same, or another volume",
                           bh_text_of(volume, "name"), key);
    }
    return 0;
}

int bh_csi_capacity_check(struct bh_csi_call *call, const Csi__CapacityRange *range)
{
    if (range && (range->required_bytes < 0 || range->limit_bytes < 0 ||
                  (range->limit_bytes && range->limit_bytes < range->required_bytes)))
        return bh_fail(
            &call->error, -EINVAL,
            "no size lies in the capacity range: give 0 <= required_bytes <= limit_bytes");
    return 0;
}

uint64_t bh_csi_capacity_wanted(const Csi__CapacityRange *range)
{
    return range ? (uint64_t)(range->required_bytes ?: range->limit_bytes) : 0;
}

static bool is_within_limit(const Csi__CapacityRange *range, uint64_t quota_bytes)
{
    return !range || !range->limit_bytes ||
           (quota_bytes && quota_bytes <= (uint64_t)range->limit_bytes);
}

static bool is_enough(const Csi__CapacityRange *range, uint64_t quota_bytes)
{
    return !range || !quota_bytes || quota_bytes >= (uint64_t)range->required_bytes;
}

bool bh_csi_capacity_fits(const Csi__CapacityRange *range, uint64_t quota_bytes)
{
    return is_within_limit(range, quota_bytes) && is_enough(range, quota_bytes);
}

int bh_csi_capacity_raise(struct bh_csi_session *session, const struct bh_volume_name *name,
                          const Csi__CapacityRange *range, uint64_t *quota_bytes)
{
    g_autoptr(json_t) volume = NULL;
    int rc = bh_csi_session_find_volume(session, name, &volume);
    if (rc < 0)
        return rc;
    if (!is_enough(range, bh_number_of(volume, "quota_bytes"))) {
        /* It is read again, or this could undo a larger raise through one of its relatives. */
        g_autofree char *family = g_strdup_printf("the quota of family %" PRIu64 " of tenant %s",
                                                  bh_number_of(volume, "family"), name->tenant);
        g_clear_pointer(&volume, json_decref);
        rc = bh_csi_claim(session->call, family)
                 ?: bh_csi_session_find_volume(session, name, &volume);
    }
    *quota_bytes = bh_number_of(volume, "quota_bytes");
    if (rc < 0 || bh_csi_capacity_fits(range, *quota_bytes))
        return rc;
    if (!is_within_limit(range, *quota_bytes))
        return bh_fail(&session->call->error, -ERANGE,
                       "%s/%s is larger than limit_bytes, and does not shrink: raise the limit",
                       name->tenant, name->volume);
    *quota_bytes = bh_csi_capacity_wanted(range);
    g_autoptr(json_t) body = json_pack("{sI}", "quota_bytes", (json_int_t)*quota_bytes);
    return bh_csi_session_ask(session, "PATCH", name, "", body, NULL);
}
