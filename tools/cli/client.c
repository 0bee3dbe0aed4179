#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <inttypes.h>
#include <stdio.h>

static const struct bh_column client_columns[] = {
    {"volume", "VOLUME"},
    {"snapshot", "SNAPSHOT"},
    {"id", "CLIENT"},
    {"host", "HOST"},
    {"pid", "PID"},
    {"connected", "CONNECTED"},
    {"read_only", "READ-ONLY"},
    {"lease_count", "LEASES"},
    {"lock_count", "LOCKS"},
    {"request_count", "REQUESTS"},
    {"recall_count", "RECALLS"},
    {"credential", "CREDENTIAL"},
    {"address", "ADDRESS"},
    {"root_squash", "ROOT-SQUASH"},
    {"release", "RELEASE"},
    {"mount_point", "MOUNT"},
    {0},
};

static const struct bh_column lock_columns[] = {
    {"volume", "VOLUME"}, {"id", "CLIENT"}, {"pid", "PID"},
    {"inode", "INODE"},   {"kind", "LOCK"}, {"type", "TYPE"},
    {"start", "START"},   {"last", "LAST"}, {0},
};

static int list_volume(struct bh_admin *admin, const char *volume, json_t *clients,
                       struct bh_error *error)
{
    g_autofree char *path = NULL;
    g_autoptr(json_t) found = NULL;
    int rc = bh_admin_volume_path(volume, "/clients", &path, error);
    if (rc == 0)
        rc = bh_rest_list(admin, path, &found, error);
    json_array_extend(clients, found);
    return rc;
}

static int list_realm(struct bh_admin *admin, json_t *clients, struct bh_error *error)
{
    g_autoptr(json_t) volumes = NULL;
    int rc = bh_rest_list(admin, "/v1/volumes?all=true", &volumes, error);
    for (size_t i = 0; rc == 0 && i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        if (bh_number_of(volume, "clients") > 0)
            rc = list_volume(admin, bh_text_of(volume, "name"), clients, error);
        if (rc == -ENOENT) /* deleted since it was listed */
            rc = 0;
    }
    return rc;
}

static void print_locks(const json_t *clients)
{
    g_autoptr(json_t) rows = json_array();
    for (size_t i = 0; i < json_array_size(clients); i++) {
        json_t *client = json_array_get(clients, i);
        const json_t *locks = json_object_get(client, "locks");
        for (size_t j = 0; j < json_array_size(locks); j++) {
            json_t *row = json_copy(json_array_get(locks, j));
            json_object_update_missing(row, client);
            json_array_append_new(rows, row);
        }
    }
    if (json_array_size(rows) > 0) {
        putchar('\n');
        bh_report_table(rows, lock_columns);
    }
}

int bh_run_client_list(const struct bh_call *call, struct bh_error *error)
{
    const char *volume = bh_call_argument(call, 0);
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) clients = json_array();
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc < 0)
        return rc;
    rc = volume ? list_volume(&admin, volume, clients, error) : list_realm(&admin, clients, error);
    if (rc < 0)
        return rc;
    bh_report_list(call, clients, client_columns);
    if (!call->option[BH_OPTION_JSON])
        print_locks(clients);
    return 0;
}

int bh_run_client_evict(const struct bh_call *call, struct bh_error *error)
{
    uint64_t id;
    int rc =
        bh_spelling_number("a client's ID", bh_call_argument(call, 1), 1, UINT64_MAX, &id, error);
    if (rc != 0)
        return rc;
    g_autofree char *rest = g_strdup_printf("/clients/%" PRIu64, id);
    g_autofree char *path = NULL;
    g_auto(bh_admin_t) admin = {0};
    rc = bh_admin_volume_path(bh_call_argument(call, 0), rest, &path, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_rest_call(&admin, "DELETE", path, NULL, NULL, error);
    return rc == -ENOENT && admin.reply_lost ? 0 : rc;
}
