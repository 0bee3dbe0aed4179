/* `bulkhead status`. */
#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/fleet.h"
#include "tools/cli/fleet_commands.h"
#include "tools/cli/mds.h"
#include "tools/cli/volume.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define SETTLE_MS 5000
#define SETTLE_POLL_MS 100

static const struct bh_column mds_columns[] = {
    {"address", "MDS"},         {"state", "STATE"},   {"duty", "DUTY"},
    {"primaries", "PRIMARIES"}, {"copies", "COPIES"}, {0},
};

static char *text_at(const json_t *object, const char *key)
{
    return bh_report_text(key, json_object_get(object, key));
}

static char *progress_text(const json_t *set)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%" PRIu64 " slots are being rebuilt",
                    bh_number_of(set, "rebuilding_slots"));
    if (bh_number_of(set, "waiting_slots"))
        g_string_append_printf(text, " and %" PRIu64 " wait", bh_number_of(set, "waiting_slots"));
    g_autofree char *done = text_at(set, "rebuilt_bytes");
    g_autofree char *total = text_at(set, "rebuild_total_bytes");
    if (bh_number_of(set, "rebuild_total_bytes"))
        g_string_append_printf(text, "; %s of about %s done", done, total);
    uint64_t left_sec = bh_number_of(set, "rebuild_left_sec");
    if (left_sec >= 120)
        g_string_append_printf(text, ", %" PRIu64 " min left", left_sec / 60);
    else if (left_sec)
        g_string_append_printf(text, ", %" PRIu64 " s left", left_sec);
    return g_string_free(text, FALSE);
}

char *bh_fleet_repair_state(const json_t *set)
{
    if (*bh_text_of(set, "obstacle"))
        return text_at(set, "obstacle");
    if (bh_number_of(set, "rebuilding_slots"))
        return progress_text(set);
    return g_strdup("start the nodes that `bulkhead status` shows as down");
}

static int check_damage(const json_t *set, struct bh_error *error)
{
    if (!bh_number_of(set, "damaged_shards"))
        return 0;
    return bh_fail(error, -EIO,
                   "the StorageSet %s has %" PRIu64 " shards that cannot be mended: `bulkhead "
                   "fsck` lists the damaged files",
                   bh_text_of(set, "name"), bh_number_of(set, "damaged_shards"));
}

static int check_settled(const json_t *set, struct bh_error *error)
{
    if (!bh_number_of(set, "unsettled_targets"))
        return 0;
    return bh_fail(error, -EAGAIN,
                   "%" PRIu64
                   " targets of the StorageSet %s are still comparing or mending shards: "
                   "if that lasts, see whether they have room, and their servers' logs",
                   bh_number_of(set, "unsettled_targets"), bh_text_of(set, "name"));
}

static int check_mds(const json_t *report, struct bh_error *error)
{
    if (*bh_text_of(report, "etcd_fault"))
        return bh_fail(error, -EAGAIN, "no MDS can take over from another: %s",
                       bh_text_of(report, "etcd_fault"));
    if (bh_number_of(report, "short_families"))
        return bh_fail(error, -EAGAIN,
                       "%" PRIu64 " sets of metadata lack a copy: start or replace each MDS that "
                       "`bulkhead mds list` shows as down",
                       bh_number_of(report, "short_families"));
    return 0;
}

/* 0 if all data is protected, -EAGAIN if it may become so, and -EIO if it cannot. */
static int check_protection(const json_t *report, struct bh_error *error)
{
    const json_t *stopped = json_array_get(json_object_get(report, "volumes"), 0);
    if (stopped)
        return bh_fail(error, -EIO, "the volume %s is stopped: %s", bh_text_of(stopped, "name"),
                       bh_text_of(stopped, "cause"));
    const json_t *sets = json_object_get(report, "storagesets");
    for (size_t i = 0; i < json_array_size(sets); i++) {
        const json_t *set = json_array_get(sets, i);
        g_autofree char *state = bh_fleet_repair_state(set);
        if (strcmp(bh_text_of(set, "state"), "protected") != 0)
            return bh_fail(error, -EAGAIN, "the StorageSet %s is still %s: %s",
                           bh_text_of(set, "name"), bh_text_of(set, "state"), state);
        if (check_settled(set, error) < 0)
            return -EAGAIN;
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < json_array_size(sets); i++)
        rc = check_damage(json_array_get(sets, i), error);
    return rc < 0 ? rc : check_mds(report, error);
}

/* An MDS or a node that has just started gets a moment to find out how things stand. */
static int query_realm(struct bh_admin *admin, json_t **report, struct bh_error *error)
{
    for (uint64_t deadline_ms = bh_now_ms() + SETTLE_MS;;) {
        g_clear_pointer(report, json_decref);
        int rc = bh_rest_pages(admin, "/v1/status", report, error);
        if (rc < 0 || !bh_flag_of(*report, "settling") || bh_now_ms() >= deadline_ms)
            return rc;
        g_usleep(SETTLE_POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
}

static json_t *describe_member(const json_t *member)
{
    return json_pack("{ss ss ss sI sI}", "address", bh_text_of(member, "address"), "state",
                     bh_flag_of(member, "up") ? "up" : "down", "duty", bh_text_of(member, "state"),
                     "primaries", (json_int_t)bh_number_of(member, "primaries"), "copies",
                     (json_int_t)bh_number_of(member, "copies"));
}

static int query(struct bh_admin *admin, json_t **report, struct bh_error *error)
{
    int rc = query_realm(admin, report, error);
    if (rc < 0)
        return rc;
    g_autoptr(json_t) survey = NULL;
    rc = bh_mds_survey(admin, &survey, error);
    if (rc < 0)
        return rc;
    json_t *rows = json_array();
    const json_t *members = bh_mds_is_alone(survey) ? NULL : json_object_get(survey, "mds");
    for (size_t i = 0; i < json_array_size(members); i++)
        json_array_append_new(rows, describe_member(json_array_get(members, i)));
    json_object_set_new(*report, "mds", rows);
    json_object_set_new(*report, "short_families",
                        json_integer((json_int_t)bh_number_of(survey, "short_families")));
    const char *fault = bh_text_of(survey, "etcd_fault");
    json_object_set_new(*report, "etcd_fault", *fault ? json_string(fault) : json_null());
    return 0;
}

static void print_notes(const json_t *report)
{
    struct bh_error fault;
    g_autofree char *mds_fault = text_at(report, "mds_fault");
    if (*bh_text_of(report, "mds_fault"))
        printf("WARNING: %s\n", mds_fault);
    if (check_mds(report, &fault) < 0)
        printf("WARNING: %s\n", fault.text);
    const json_t *sets = json_object_get(report, "storagesets");
    for (size_t i = 0; i < json_array_size(sets); i++) {
        const json_t *set = json_array_get(sets, i);
        g_autofree char *name = text_at(set, "name");
        g_autofree char *progress = progress_text(set);
        g_autofree char *obstacle = text_at(set, "obstacle");
        if (bh_number_of(set, "rebuilding_slots"))
            printf("StorageSet %s: %s\n", name, progress);
        if (*bh_text_of(set, "obstacle"))
            printf("StorageSet %s: %s\n", name, obstacle);
        if (strcmp(bh_text_of(set, "state"), "protected") == 0 && check_settled(set, &fault) < 0)
            printf("WARNING: %s\n", fault.text);
        if (check_damage(set, &fault) < 0)
            printf("WARNING: %s\n", fault.text);
    }
}

/* By the connections that the nodes have open, from clients and from each other. */
static void print_transports(const json_t *nodes)
{
    uint64_t tcp = 0;
    uint64_t rdma = 0;
    size_t offering = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        tcp += bh_number_of(node, "tcp_connections");
        rdma += bh_number_of(node, "rdma_connections");
        offering += *bh_text_of(node, "rdma_addresses") != '\0';
    }
    if (offering == 0)
        printf("Transport: TCP, since no node offers RDMA\n");
    else
        printf("Transport: %" PRIu64 " connections over RDMA and %" PRIu64
               " over TCP; %zu of %zu nodes offer RDMA\n",
               rdma, tcp, offering, json_array_size(nodes));
}

static void print_status(const struct bh_call *call, const char *mds, json_t *report)
{
    bool protected = check_protection(report, NULL) == 0;
    json_t *stopped = json_object_get(report, "volumes");
    if (call->option[BH_OPTION_JSON]) {
        static const char *const keys[] = {"realm", "storagesets",    "nodes",
                                           "mds",   "short_families", "etcd_fault"};
        g_autoptr(json_t) shown = json_object();
        for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
            json_object_set(shown, keys[i], json_object_get(report, keys[i]));
        json_object_set(shown, "stopped_volumes", stopped);
        json_object_set(shown, "mds_fault", json_object_get(report, "mds_fault"));
        json_object_set_new(shown, "protected", json_boolean(protected));
        bh_report_json(shown);
        return;
    }
    const char *verdict =
        protected ? "all data is fully protected" : "some data is NOT fully protected";
    printf("Realm %s at %s: %s\n", bh_text_of(report, "realm"), mds,
           json_array_size(stopped) ? "some volumes are STOPPED" : verdict);
    print_transports(json_object_get(report, "nodes"));
    print_notes(report);
    putchar('\n');
    bh_report_table(json_object_get(report, "storagesets"), bh_storageset_columns);
    putchar('\n');
    bh_report_table(json_object_get(report, "nodes"), bh_node_columns);
    if (json_array_size(json_object_get(report, "mds"))) {
        putchar('\n');
        bh_report_table(json_object_get(report, "mds"), mds_columns);
    }
    bh_volume_print_stopped(stopped);
}

int bh_run_status(const struct bh_call *call, struct bh_error *error)
{
    struct bh_wait wait;
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_wait_open(call, &wait, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc < 0)
        return rc;
    g_autoptr(json_t) report = NULL;
    do {
        rc = query(&admin, &report, error);
        if (rc == 0 && call->option[BH_OPTION_WAIT])
            rc = check_protection(report, error);
    } while (call->option[BH_OPTION_WAIT] && bh_wait_again(&wait, rc, error));
    if (rc == 0)
        print_status(call, admin.settings.mds, report);
    return rc;
}
