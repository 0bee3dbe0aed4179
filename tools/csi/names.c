#include "tools/csi/names.h"

#include "mds/realm/name.h"

#include <glib.h>
#include <string.h>

/* Kubernetes' own fit: "snapshot-" and a UUID. Two leave a tenant 36 of an id's 128 bytes. */
#define KEPT_MAX_BYTES 45
#define DIGEST_DIGITS 32
#define KEPT_CHARACTERS G_CSET_a_2_z G_CSET_DIGITS "-"
#define BRIDGE_PREFIX "csi.clone."

static void end_with_digest(const char *start, const char *text, bh_csi_name_t name)
{
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    g_snprintf(name, sizeof(bh_csi_name_t), "%s%.*s", start, DIGEST_DIGITS, digest);
}

/* A name that is kept has no '_', so none can equal one that was changed. */
void bh_csi_name_fit(const char *given, bh_csi_name_t name)
{
    size_t length = strspn(given, KEPT_CHARACTERS);
    if (!given[length] && length <= KEPT_MAX_BYTES && g_ascii_isalnum(*given)) {
        g_strlcpy(name, given, sizeof(bh_csi_name_t));
        return;
    }
    g_autofree char *lower = g_ascii_strdown(given, -1);
    g_strcanon(lower, KEPT_CHARACTERS, '-');
    g_autofree char *start = g_strdup_printf("%.*s_", KEPT_MAX_BYTES - DIGEST_DIGITS - 1,
                                             g_ascii_isalnum(*lower) ? lower : "csi");
    end_with_digest(start, given, name);
}

void bh_csi_name_bridge(const char *clone, bh_csi_name_t name)
{
    end_with_digest(BRIDGE_PREFIX, clone, name);
}

bool bh_csi_name_is_bridge(const char *snapshot)
{
    return g_str_has_prefix(snapshot, BRIDGE_PREFIX);
}

static bool is_valid(const struct bh_volume_name *name)
{
    return bh_name_check("tenant", name->tenant, NULL) == 0 &&
           bh_name_check("volume", name->volume, NULL) == 0 &&
           (!*name->snapshot || bh_name_check("snapshot", name->snapshot, NULL) == 0);
}

int bh_csi_volume_id_parse(const char *id, struct bh_volume_name *name, struct bh_error *error)
{
    *name = (struct bh_volume_name){0};
    if (bh_spelling_volume(id, name, error) < 0 || !is_valid(name))
        return bh_fail(error, -ENOENT, "there is no volume '%.200s': an id is TENANT/VOLUME", id);
    return 0;
}

int bh_csi_snapshot_id_parse(const char *id, struct bh_volume_name *name, struct bh_error *error)
{
    *name = (struct bh_volume_name){0};
    if (bh_spelling_snapshot(id, name, error) < 0 || !is_valid(name))
        return bh_fail(error, -ENOENT, "there is no snapshot '%.200s': an id is TENANT/VOLUME@NAME",
                       id);
    return 0;
}

char *bh_csi_id_format(const struct bh_volume_name *name)
{
    return g_strconcat(name->tenant, "/", name->volume, *name->snapshot ? "@" : "", name->snapshot,
                       NULL);
}

struct bh_volume_name bh_csi_volume_of(const struct bh_volume_name *snapshot)
{
    struct bh_volume_name volume = *snapshot;
    *volume.snapshot = '\0';
    return volume;
}
