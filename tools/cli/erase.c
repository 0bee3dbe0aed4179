/* `volume erase` and `erasure resume`. Each step may be repeated. */
#include "tools/cli/erase.h"

#include "common/clock.h"
#include "tools/cli/report.h"

#include <stdio.h>
#include <unistd.h>

#define POLL_FIRST_MS 100
#define POLL_MAX_MS 2000

static bool is_in(const json_t *erasure, const char *state)
{
    return strcmp(bh_text_of(erasure, "state"), state) == 0;
}

static char *name_of(const json_t *erasure)
{
    return g_strconcat(bh_text_of(erasure, "tenant"), "/", bh_text_of(erasure, "volume"), NULL);
}

/* Whoever administers the volume has chosen these references, so the caller must see them. */
static void name_keys(const struct bh_call *call, const json_t *erasure, FILE *out)
{
    const json_t *keys = json_object_get(erasure, "keys");
    for (size_t i = 0; !call->option[BH_OPTION_KEEP_KEY] && i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        g_autofree char *reference = bh_report_text("reference", json_object_get(key, "reference"));
        if (bh_erase_key_is_due(call, key))
            fprintf(out, "This destroys the key %s.\n", reference);
    }
    fflush(out);
}

static int confirm(const struct bh_call *call, const json_t *erasure, struct bh_error *error)
{
    g_autofree char *name = name_of(erasure);
    const char *given = call->option[BH_OPTION_CONFIRM];
    char line[2 * BH_NAME_MAX_BYTES + 8] = "";
    if (!given && !isatty(STDIN_FILENO))
        return bh_fail(error, -EINVAL, "erasing cannot be undone: add --confirm %s", name);
    if (!given) {
        fprintf(stderr, "This destroys all of %s for good, and cuts off its mounts.\n", name);
        name_keys(call, erasure, stderr);
        fprintf(stderr, "Type %s to go on: ", name);
        given = fgets(line, sizeof line, stdin) ? g_strstrip(line) : "";
    }
    if (strcmp(given, name) != 0)
        return bh_fail(error, -EINVAL, "nothing was erased: the confirmation must be exactly %s",
                       name);
    if (call->option[BH_OPTION_CONFIRM])
        name_keys(call, erasure, call->option[BH_OPTION_JSON] ? stderr : stdout);
    return 0;
}

int bh_erase_refresh(struct bh_admin *admin, const char *method, const char *path,
                     const json_t *body, json_t **erasure, struct bh_error *error)
{
    json_t *fresh;
    int rc = bh_rest_call(admin, method, path, body, &fresh, error);
    if (rc == 0) {
        json_decref(*erasure);
        *erasure = fresh;
    }
    return rc;
}

/* Sent for a repeat too: the answer says afresh which keys other volumes have by now. */
static int start(struct bh_admin *admin, json_t **erasure, struct bh_error *error)
{
    g_autofree char *name = name_of(*erasure);
    g_autofree char *path =
        bh_rest_path("/v1/tenants/%s/volumes/%s/erasure", bh_text_of(*erasure, "tenant"),
                     bh_text_of(*erasure, "volume"));
    g_autoptr(json_t) body =
        json_pack("{ss ss}", "confirm", name, "id", bh_text_of(*erasure, "id"));
    return bh_erase_refresh(admin, "POST", path, body, erasure, error);
}

static int await(struct bh_admin *admin, uint64_t until_ms, json_t **erasure,
                 struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/erasures/%s", bh_text_of(*erasure, "id"));
    int rc = 0;
    for (uint64_t pause_ms = POLL_FIRST_MS; rc == 0 && !is_in(*erasure, "complete");
         pause_ms = MIN(pause_ms + pause_ms / 8, POLL_MAX_MS)) {
        uint64_t now_ms = bh_now_ms();
        const char *first =
            json_string_value(json_array_get(json_object_get(*erasure, "waiting_for"), 0));
        if (now_ms >= until_ms)
            return bh_fail(error, -ETIME,
                           "erasure %s is still pending (%.300s): wait on with `bulkhead erasure "
                           "resume %s --wait`",
                           bh_text_of(*erasure, "id"), first ? first : "",
                           bh_text_of(*erasure, "id"));
        g_usleep(MIN(pause_ms, until_ms - now_ms) * 1000);
        rc = bh_erase_refresh(admin, "GET", path, NULL, erasure, error);
    }
    return rc;
}

static int read_deadline(const struct bh_call *call, uint64_t *wait_ms, struct bh_error *error)
{
    const char *text = call->option[BH_OPTION_TIMEOUT];
    uint64_t seconds = UINT32_MAX;
    if (text && !call->option[BH_OPTION_WAIT])
        return bh_fail(error, -EINVAL, "--timeout goes with --wait: add that");
    int rc = text ? bh_spelling_number("--timeout", text, 0, UINT32_MAX, &seconds, error) : 0;
    *wait_ms = seconds * 1000;
    return rc;
}

/* Whether it is about to destroy anything. */
static bool needs_confirmation(const struct bh_call *call, const json_t *erasure)
{
    const json_t *keys = json_object_get(erasure, "keys");
    for (size_t i = 0; !call->option[BH_OPTION_KEEP_KEY] && i < json_array_size(keys); i++) {
        if (bh_erase_key_is_due(call, json_array_get(keys, i)))
            return true;
    }
    return is_in(erasure, "planned") || call->option[BH_OPTION_CONFIRM];
}

static int erase(const struct bh_call *call, const char *path, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) erasure = NULL;
    uint64_t wait_ms = 0;
    int rc = read_deadline(call, &wait_ms, error);
    if (rc == 0)
        rc = bh_erase_check_out(call, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_erase_refresh(&admin, "GET", path, NULL, &erasure, error);
    if (rc == 0)
        rc = bh_erase_check_keys(call, &admin, erasure, error);
    if (rc == 0 && needs_confirmation(call, erasure))
        rc = confirm(call, erasure, error);
    if (rc == 0)
        rc = start(&admin, &erasure, error);
    if (rc == 0)
        rc = bh_erase_destroy_keys(call, &admin, &erasure, error);
    if (rc == 0 && call->option[BH_OPTION_WAIT])
        rc = await(&admin, bh_now_ms() + wait_ms, &erasure, error);
    if (rc == 0)
        rc = bh_erase_save_certificate(call, &admin, bh_text_of(erasure, "id"), error);
    if (rc == 0)
        bh_erase_report(call, erasure);
    return rc;
}

int bh_run_volume_erase(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name;
    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    if (rc < 0)
        return rc;
    g_autofree char *path =
        bh_rest_path("/v1/tenants/%s/volumes/%s/erasure", name.tenant, name.volume);
    return erase(call, path, error);
}

int bh_run_erasure_resume(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/erasures/%s", bh_call_argument(call, 0));
    return erase(call, path, error);
}
