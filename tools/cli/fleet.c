/* The commands about StorageSets, and what all commands about the fleet share. */
#include "tools/cli/fleet.h"

#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/fleet_commands.h"
#include "tools/cli/qos_settings.h"

#include <stdio.h>
#include <unistd.h>

#define WAIT_FIRST_POLL_MS 50
#define WAIT_LAST_POLL_MS 1000
#define WAIT_MAX_SEC UINT32_MAX
#define WAIT_NOTE_MS 5000

const struct bh_column bh_storageset_columns[] = {
    {"name", "STORAGESET"},           {"state", "STATE"},         {"ec", "EC"},
    {"capacity_bytes", "CAPACITY"},   {"free_bytes", "FREE"},     {"volumes", "VOLUMES"},
    {"lost_targets", "LOST-TARGETS"}, {"last_scrub", "SCRUBBED"}, {0},
};

int bh_wait_open(const struct bh_call *call, struct bh_wait *wait, struct bh_error *error)
{
    const char *timeout = call->option[BH_OPTION_TIMEOUT];
    uint64_t timeout_sec = WAIT_MAX_SEC;
    if (timeout && !call->option[BH_OPTION_WAIT])
        return bh_fail(error, -EINVAL, "--timeout limits --wait: give both");
    if (timeout && bh_spelling_number("--timeout", timeout, 0, WAIT_MAX_SEC, &timeout_sec, error))
        return -EINVAL;
    uint64_t now_ms = bh_now_ms();
    *wait = (struct bh_wait){now_ms, now_ms + timeout_sec * 1000, now_ms + WAIT_NOTE_MS};
    return 0;
}

bool bh_wait_again(struct bh_wait *wait, int rc, const struct bh_error *error)
{
    uint64_t now_ms = bh_now_ms();
    if ((rc != -EAGAIN && rc != -EHOSTUNREACH) || now_ms >= wait->deadline_ms)
        return false;
    if (now_ms >= wait->note_ms && isatty(STDERR_FILENO)) {
        fprintf(stderr, "Waiting: %s\n", error->text);
        wait->note_ms = now_ms + WAIT_NOTE_MS;
    }
    uint64_t pause_ms = (now_ms - wait->started_ms) / 20;
    g_usleep(CLAMP(pause_ms, WAIT_FIRST_POLL_MS, WAIT_LAST_POLL_MS) * G_TIME_SPAN_MILLISECOND);
    return true;
}

int bh_fleet_change(const struct bh_call *call, const char *method, const char *path, json_t *body,
                    bh_fleet_test *done, struct bh_error *error)
{
    g_autofree char *step =
        bh_rest_path("%s", call->arguments->len ? bh_call_argument(call, 0) : "");
    g_auto(GStrv) around = g_strsplit(path, "%s", 2);
    g_autofree char *resource = g_strjoinv(step, around);
    g_autoptr(json_t) sent = json_incref(body);
    if (call->option[BH_OPTION_FORCE] && g_str_equal(method, "DELETE")) {
        bh_rest_path_add(&resource, "force", "true");
    } else if (call->option[BH_OPTION_FORCE]) {
        sent = sent ? sent : json_object();
        json_object_set_new(sent, "force", json_true());
    }
    struct bh_wait wait;
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_wait_open(call, &wait, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_rest_call(&admin, method, resource, sent, NULL, error);
    if (rc < 0 || !call->option[BH_OPTION_WAIT])
        return rc;
    do {
        g_autoptr(json_t) report = NULL;
        rc = bh_rest_pages(&admin, "/v1/status", &report, error);
        if (rc == 0)
            rc = done(report, call, error);
    } while (bh_wait_again(&wait, rc, error));
    return rc;
}

const json_t *bh_fleet_find(const json_t *report, const char *key, const char *name)
{
    return bh_row_with(json_object_get(report, key), "name", name);
}

/* For a command whose arguments are a name and then nodes. */
static json_t *with_nodes(const struct bh_call *call)
{
    json_t *nodes = json_array();
    for (unsigned i = 1; i < call->arguments->len; i++)
        json_array_append_new(nodes, bh_describe_text(bh_call_argument(call, i)));
    return json_pack("{so}", "nodes", nodes);
}

int bh_run_storageset_add(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) body = with_nodes(call);
    return bh_fleet_change(call, "POST", "/v1/storagesets/%s/add", body, NULL, error);
}

static int have_left(const json_t *report, const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    const json_t *set = bh_fleet_find(report, "storagesets", name);
    if (json_array_size(json_object_get(set, "leaving_nodes")) == 0)
        return 0;
    g_autofree char *state = bh_fleet_repair_state(set);
    return bh_fail(error, -EAGAIN, "nodes are still leaving the StorageSet %s: %s", name, state);
}

int bh_run_storageset_remove(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) body = with_nodes(call);
    return bh_fleet_change(call, "POST", "/v1/storagesets/%s/remove", body, have_left, error);
}

static int read_setting(const char *text, json_t *body, struct bh_error *error)
{
    static const char *const keys[] = {"grace_sec", "rebuilds_per_target", "spare_targets", NULL};
    static const char *const rates[] = {"bandwidth", "iops", "metadata_ops", NULL};
    g_auto(GStrv) parts = g_strsplit(text, "=", 2);
    if (g_strv_length(parts) == 2 && g_strv_contains(rates, parts[0]))
        return bh_qos_read_setting(parts[0], parts[0], parts[1], body, error);
    if (g_strv_length(parts) != 2 || !g_strv_contains(keys, parts[0]))
        return bh_fail(
            error, -EINVAL,
            "'%.80s' is not a setting: write one of %s=N, %s=N, %s=N, %s=SIZE, %s=N, %s=N", text,
            keys[0], keys[1], keys[2], rates[0], rates[1], rates[2]);
    guint64 value;
    if (!g_ascii_string_to_unsigned(parts[1], 10, 0, UINT32_MAX, &value, NULL))
        value = UINT32_MAX; /* the realm refuses it, and names the range */
    json_object_set_new(body, parts[0], json_integer((json_int_t)value));
    return 0;
}

int bh_run_storageset_set(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) body = json_object();
    int rc = bh_qos_read_options(call, body, error);
    for (unsigned i = 1; rc == 0 && i < call->arguments->len; i++)
        rc = read_setting(bh_call_argument(call, i), body, error);
    if (rc == 0 && json_object_size(body) == 0)
        return bh_fail(error, -EINVAL,
                       "there is nothing to set: give KEY=VALUE, or an option that 'bulkhead "
                       "storageset set --help' lists");
    return rc < 0 ? rc : bh_fleet_change(call, "PATCH", "/v1/storagesets/%s", body, NULL, error);
}

int bh_run_storageset_create(const struct bh_call *call, struct bh_error *error)
{
    uint32_t data_shards;
    uint32_t parity_shards;
    int rc = bh_spelling_code(call->option[BH_OPTION_EC], &data_shards, &parity_shards, error);
    if (rc != 0)
        return rc;
    g_autoptr(json_t) body = with_nodes(call);
    bh_put_text(body, "name", bh_call_argument(call, 0));
    json_object_set_new(body, "data_shards", json_integer(data_shards));
    json_object_set_new(body, "parity_shards", json_integer(parity_shards));
    rc = bh_qos_read_options(call, body, error);
    return rc < 0 ? rc : bh_rest_call_once(call, "POST", "/v1/storagesets", body, NULL, error);
}

int bh_run_storageset_list(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    if (!name)
        return bh_admin_list(call, "/v1/storagesets", bh_storageset_columns, error);
    g_autofree char *path = bh_rest_path("/v1/storagesets/%s", name);
    return bh_admin_show(call, path, error);
}

int bh_run_storageset_delete(const struct bh_call *call, struct bh_error *error)
{
    return bh_fleet_change(call, "DELETE", "/v1/storagesets/%s", NULL, NULL, error);
}
