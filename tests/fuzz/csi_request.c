/*
 * The input as each method's request, and its lines as names, ids, parameters and a Secret. The
 * driver's directories cannot exist, so no call reaches a realm or a mounter.
 */
#include "mds/realm/name.h"
#include "tools/csi/service.h"
#include "tools/csi/settings.h"

#include <string.h>

#define MAX_PAIRS 16

static const struct bh_csi_driver driver = {
    .node_id = "node", .run_directory = "/dev/null/run", .scratch_directory = "/dev/null/scratch"};

static void serve(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) message = g_bytes_new(data, size);
    for (const struct bh_csi_method *method = bh_csi_methods; method->service; method++) {
        /* Given a path that they accept, these would change it on this host. */
        bool acts_on_path = method->handler == bh_csi_stage || method->handler == bh_csi_unstage ||
                            method->handler == bh_csi_unpublish;
        if (acts_on_path && memchr(data, '/', size))
            continue;
        struct bh_csi_answer answer;
        bh_csi_serve(&driver, method, message, &answer);
        bh_assert(answer.code == BH_GRPC_OK || (*answer.error.text && !answer.reply));
        g_bytes_unref(answer.reply);
    }
}

static void read_names(const char *text)
{
    bh_csi_name_t fitted;
    bh_csi_name_fit(text, fitted);
    bh_assert(bh_name_check("volume", fitted, NULL) == 0 && !bh_csi_name_is_bridge(fitted));
    struct bh_volume_name name;
    if (bh_csi_volume_id_parse(text, &name, NULL) == 0 ||
        bh_csi_snapshot_id_parse(text, &name, NULL) == 0) {
        g_autofree char *id = bh_csi_id_format(&name);
        bh_assert(g_str_equal(id, text));
    }
}

/* Each value goes under a key that the driver knows, which the value's first byte chooses. */
static void read_pairs(const char *text)
{
    static char *const keys[] = {"mds",          "authority",  "token",    "key",
                                 "master_key",   "kmip_name",  "kmip_key", "kmip_server",
                                 "pkcs11_token", "storageset", "cipher",   "owner",
                                 "mode",         "max-iops",   "weight",   "snapshot-schedule"};
    g_auto(GStrv) values = g_strsplit(text, "|", MAX_PAIRS);
    Csi__Pair pairs[MAX_PAIRS];
    Csi__Pair *list[MAX_PAIRS];
    size_t count = 0;
    for (; values[count] && *values[count]; count++) {
        csi__pair__init(&pairs[count]);
        pairs[count].key = keys[(uint8_t)*values[count] % G_N_ELEMENTS(keys)];
        pairs[count].value = values[count] + 1;
        list[count] = &pairs[count];
    }
    struct bh_csi_pairs all = {.items = list, .count = count};
    struct bh_csi_call call = {.driver = &driver};
    g_autoptr(json_t) body = json_object();
    bh_assert(bh_csi_settings_read(&call, all, body) == 0 || *call.error.text);
    struct bh_csi_secret secret;
    if (bh_csi_secret_read(&call, all, &secret) == 0)
        bh_assert(!strchr(secret.mds, '\n') && !(secret.key && secret.master_key));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    serve(data, size);
    read_names(text);
    read_pairs(text);
    return 0;
}
