#include "tools/cli/spelling.h"

#include "common/erasure.h"
#include "common/size.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

static const char *const cipher_names[] = {
    [BH__CIPHER__AES_256_XTS] = "aes-256-xts",
    [BH__CIPHER__AES_256_GCM] = "aes-256-gcm",
    [BH__CIPHER__NO_CIPHER] = "none",
};

int bh_spelling_member(const char *text, struct bh_volume_name *name, struct bh_error *error)
{
    const char *mark = strchrnul(text, '@');
    g_autofree char *volume = g_strndup(text, (size_t)(mark - text));
    g_auto(GStrv) parts = g_strsplit(volume, "/", 3);
    if (g_strv_length(parts) != 2 || !*parts[0] || !*parts[1])
        return bh_fail(error, -EINVAL, "'%s' is not a volume: write TENANT/VOLUME, as in demo/data",
                       volume);
    const char *snapshot = *mark ? mark + 1 : "";
    if (*mark && (!*snapshot || strpbrk(snapshot, "@/")))
        return bh_fail(error, -EINVAL,
                       "'%s' is not a snapshot: write TENANT/VOLUME@NAME, as in demo/data@monday",
                       text);
    if (g_strlcpy(name->tenant, parts[0], sizeof name->tenant) >= sizeof name->tenant ||
        g_strlcpy(name->volume, parts[1], sizeof name->volume) >= sizeof name->volume ||
        g_strlcpy(name->snapshot, snapshot, sizeof name->snapshot) >= sizeof name->snapshot)
        return bh_fail(error, -EINVAL, "a name is too long: keep each within %d bytes",
                       BH_NAME_MAX_BYTES);
    return 0;
}

int bh_spelling_volume(const char *text, struct bh_volume_name *name, struct bh_error *error)
{
    int rc = bh_spelling_member(text, name, error);
    if (rc == 0 && *name->snapshot)
        return bh_fail(error, -EINVAL,
                       "'%s' is a snapshot: leave out @%s, or see 'bulkhead snapshot --help'", text,
                       name->snapshot);
    return rc;
}

int bh_spelling_snapshot(const char *text, struct bh_volume_name *name, struct bh_error *error)
{
    int rc = bh_spelling_member(text, name, error);
    if (rc == 0 && !*name->snapshot)
        return bh_fail(error, -EINVAL,
                       "'%s' names no snapshot: write %s@NAME, with a name that 'bulkhead snapshot "
                       "create' is to make or 'bulkhead snapshot list' shows",
                       text, text);
    return rc;
}

int bh_spelling_code(const char *text, uint32_t *data_shards, uint32_t *parity_shards,
                     struct bh_error *error)
{
    g_auto(GStrv) parts = g_strsplit(text, "+", 3);
    uint64_t k = 0;
    uint64_t m = 0;
    if (g_strv_length(parts) != 2 ||
        !g_ascii_string_to_unsigned(g_strstrip(parts[0]), 10, 0, UINT16_MAX, &k, NULL) ||
        !g_ascii_string_to_unsigned(g_strstrip(parts[1]), 10, 0, UINT16_MAX, &m, NULL))
        return bh_fail(error, -EINVAL, "'%s' is not an erasure code: write K+M, as in 4+2", text);
    *data_shards = k;
    *parity_shards = m;
    return bh_erasure_check(k, m, error);
}

int bh_spelling_cipher(const char *text, Bh__Cipher *cipher, struct bh_error *error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(cipher_names); i++) {
        if (g_ascii_strcasecmp(text, cipher_names[i]) == 0) {
            *cipher = (Bh__Cipher)i;
            return 0;
        }
    }
    return bh_fail(error, -EINVAL, "'%s' is not a cipher: use aes-256-xts, aes-256-gcm or none",
                   text);
}

const char *bh_spelling_cipher_name(Bh__Cipher cipher)
{
    return (size_t)cipher < G_N_ELEMENTS(cipher_names) ? cipher_names[cipher] : "unknown";
}

int bh_spelling_quota(const char *text, uint64_t *bytes, struct bh_error *error)
{
    *bytes = 0;
    return g_ascii_strcasecmp(text, "none") == 0 ? 0 : bh_size_parse(text, bytes, error);
}

int bh_spelling_number(const char *what, const char *text, uint64_t least, uint64_t most,
                       uint64_t *number, struct bh_error *error)
{
    if (!g_ascii_string_to_unsigned(text, 10, least, most, number, NULL))
        return bh_fail(error, -EINVAL,
                       "%s cannot be '%s': give a whole number from %" PRIu64 " to %" PRIu64, what,
                       text, least, most);
    return 0;
}
