/* The commands about StorageSets, and what all commands about the fleet share. */
#include "tools/cli/fleet.h"

#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/fleet_commands.h"

#include <stdio.h>
#include <string.h>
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

int bh_fleet_change(const struct bh_call *call, Bh__AdminRequest request, bh_fleet_test *done,
                    struct bh_error *error)
{
    request.force = call->option[BH_OPTION_FORCE] != NULL;
    struct bh_wait wait;
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_wait_open(call, &wait, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_admin_change(&admin, request, NULL, error);
    if (rc < 0 || !call->option[BH_OPTION_WAIT])
        return rc;
    do {
        g_autoptr(json_t) report = NULL;
        rc = bh_admin_query(&admin, bh_admin_request(BH_VERB(STATUS), NULL, NULL), &report, error);
        if (rc == 0)
            rc = done(report, &request, error);
    } while (bh_wait_again(&wait, rc, error));
    return rc;
}

const json_t *bh_fleet_find(const json_t *report, const char *key, const char *name)
{
    const json_t *rows = json_object_get(report, key);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (strcmp(bh_text_of(json_array_get(rows, i), "name"), name) == 0)
            return json_array_get(rows, i);
    }
    return NULL;
}

/* For a command whose arguments are a name and then nodes. */
static Bh__AdminRequest with_nodes(const struct bh_call *call, Bh__AdminRequest__Verb verb)
{
    Bh__AdminRequest request = bh_admin_request(verb, NULL, bh_call_argument(call, 0));
    request.nodes = (char **)call->arguments->pdata + 1;
    request.n_nodes = call->arguments->len - 1;
    return request;
}

int bh_run_storageset_add(const struct bh_call *call, struct bh_error *error)
{
    return bh_admin_change_once(call, with_nodes(call, BH_VERB(STORAGESET_ADD)), error);
}

static int have_left(const json_t *report, const Bh__AdminRequest *request, struct bh_error *error)
{
    const json_t *set = bh_fleet_find(report, "storagesets", request->name);
    if (json_array_size(json_object_get(set, "leaving_nodes")) == 0)
        return 0;
    g_autofree char *state = bh_fleet_repair_state(set);
    return bh_fail(error, -EAGAIN, "nodes are still leaving the StorageSet %s: %s", request->name,
                   state);
}

int bh_run_storageset_remove(const struct bh_call *call, struct bh_error *error)
{
    return bh_fleet_change(call, with_nodes(call, BH_VERB(STORAGESET_REMOVE)), have_left, error);
}

int bh_run_storageset_set(const struct bh_call *call, struct bh_error *error)
{
    Bh__AdminRequest request =
        bh_admin_request(BH_VERB(STORAGESET_SET), NULL, bh_call_argument(call, 0));
    request.settings = (char **)call->arguments->pdata + 1;
    request.n_settings = call->arguments->len - 1;
    return bh_admin_change_once(call, request, error);
}

int bh_run_storageset_create(const struct bh_call *call, struct bh_error *error)
{
    Bh__AdminRequest request = with_nodes(call, BH_VERB(STORAGESET_CREATE));
    int rc = bh_spelling_code(call->option[BH_OPTION_EC], &request.data_shards,
                              &request.parity_shards, error);
    return rc < 0 ? rc : bh_admin_change_once(call, request, error);
}

int bh_run_storageset_list(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query_once(call, bh_admin_request(BH_VERB(STORAGESET_LIST), NULL, name),
                                 &report, error);
    if (rc < 0)
        return rc;
    const json_t *sets = json_object_get(report, "storagesets");
    if (name)
        bh_report_object(call, json_array_get(sets, 0));
    else
        bh_report_list(call, sets, bh_storageset_columns);
    return 0;
}

int bh_run_storageset_delete(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    return bh_admin_change_once(call, bh_admin_request(BH_VERB(STORAGESET_DELETE), NULL, name),
                                error);
}
