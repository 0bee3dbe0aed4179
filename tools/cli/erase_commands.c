#include "tools/cli/erase.h"

#include "common/log.h"
#include "tools/cli/command_table.h"
#include "tools/cli/report.h"

#include <stdio.h>

void bh_erase_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    bh_log_flatten(line);
    puts(line);
}

void bh_erase_report(const struct bh_call *call, const json_t *erasure)
{
    if (call->option[BH_OPTION_JSON]) {
        bh_report_json(erasure);
        return;
    }
    json_int_t verified = json_integer_value(json_object_get(erasure, "verified_places"));
    bh_erase_say("Erasure %s of %s/%s, begun %s, is %s.", bh_text_of(erasure, "id"),
                 bh_text_of(erasure, "tenant"), bh_text_of(erasure, "volume"),
                 bh_text_of(erasure, "started"), bh_text_of(erasure, "state"));
    bh_erase_say("Verified on %lld of %lld targets and MDS.", verified,
                 verified + json_integer_value(json_object_get(erasure, "unverified_places")));
    const json_t *keys = json_object_get(erasure, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        const char *detail = bh_text_of(key, "detail");
        bh_erase_say("Key %s: %s%s%s.", bh_text_of(key, "reference"), bh_text_of(key, "outcome"),
                     detail[0] ? "; " : "", detail);
    }
    const json_t *waits = json_object_get(erasure, "waiting_for");
    for (size_t i = 0; i < json_array_size(waits); i++)
        bh_erase_say("Waiting for %s.", json_string_value(json_array_get(waits, i)) ?: "");
}

static int run_list(const struct bh_call *call, struct bh_error *error)
{
    static const struct bh_column columns[] = {
        {"id", "ID"},       {"tenant", "TENANT"},   {"volume", "VOLUME"},
        {"state", "STATE"}, {"started", "STARTED"}, {"unverified_places", "UNVERIFIED"},
        {NULL, NULL}};
    const char *tenant = bh_call_argument(call, 0);
    g_autofree char *path =
        tenant ? bh_rest_path("/v1/tenants/%s/erasures", tenant) : g_strdup("/v1/erasures");
    g_autoptr(json_t) erasures = NULL;
    int rc = bh_rest_list_once(call, path, &erasures, error);
    if (rc == 0)
        bh_report_list(call, erasures, columns);
    return rc;
}

static int run_show(const struct bh_call *call, struct bh_error *error)
{
    const char *id = bh_call_argument(call, 0);
    g_autofree char *path = bh_rest_path("/v1/erasures/%s", id);
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) erasure = NULL;
    int rc = bh_erase_check_out(call, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_rest_call(&admin, "GET", path, NULL, &erasure, error);
    if (rc == 0)
        rc = bh_erase_save_certificate(call, &admin, id, error);
    if (rc == 0)
        bh_erase_report(call, erasure);
    return rc;
}

#define ERASING                                                                                    \
    (WITH(CONFIRM) | WITH(KEEP_KEY) | WITH(KEY_FILE) | WITH(FORCE) | WITH(WAIT) | WITH(TIMEOUT) |  \
     WITH(OUT) | REPORTS)

const struct bh_command bh_erase_commands[] = {
    {"volume", "erase", "TENANT/VOLUME", 1, 1, 0, ERASING, bh_run_volume_erase,
     "Destroy a volume and its keys, even if it is mounted; --out gets a certificate"},
    {"erasure", "list", "[TENANT]", 0, 1, 0, REPORTS, run_list, "List the erasures"},
    {"erasure", "show", "ID", 1, 1, 0, WITH(OUT) | REPORTS, run_show,
     "Show an erasure and what it waits for; --out gets its certificate"},
    {"erasure", "resume", "ID", 1, 1, 0, ERASING, bh_run_erasure_resume,
     "Go on with an erasure, even if its volume's name is in use again"},
    {"erasure", "verify", "FILE", 1, 1, 0, WITH(PUBLIC_KEY) | REPORTS, bh_run_erasure_verify,
     "Check a certificate's signature, offline; fails if it is pending"},
    {0},
};
