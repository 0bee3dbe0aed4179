/* Each step looks at what exists and does only the rest, so a run may be cut off anywhere. */
#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/local.h"
#include "tools/cli/mount.h"
#include "tools/cli/realm.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/volume.h"

#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#define STORAGESET "default"
#define START_TIMEOUT_MS 30000
#define POLL_MS 20

static int check_etcd(const struct bh_local_plan *plan, struct bh_error *error)
{
    g_autofree char *path = NULL;
    return plan->mds > 1 ? bh_local_etcd_find(&path, error) : 0;
}

static int check_machine(struct bh_error *error)
{
    int rc = bh_mount_check_device(error);
    for (enum bh_local_kind kind = BH_LOCAL_MDS; rc == 0 && kind <= BH_LOCAL_CLIENT; kind++) {
        g_autofree char *path = NULL;
        rc = bh_launch_find(bh_local_daemon(NULL, kind, 0).program, &path, error);
    }
    return rc;
}

static int open_realm(const struct bh_call *call, struct bh_local *local, struct bh_error *error)
{
    const char *directory = bh_call_argument(call, 0);
    g_autofree char *plan_path = g_build_filename(directory, BH_LOCAL_PLAN_FILE, NULL);
    int rc = bh_file_exists(plan_path) ? 0 : bh_local_plan_new(call, &local->plan, error);
    if (rc == 0)
        rc = bh_local_transport_check(call->option[BH_OPTION_TRANSPORT], error);
    if (rc == 0)
        rc = check_machine(error);
    if (rc == 0)
        rc = check_etcd(&local->plan, error);
    if (rc == 0)
        rc = bh_directory_make(directory, 0755, error);
    if (rc == 0)
        rc = bh_local_open(local, directory, error);
    if (rc < 0)
        return rc;

    if (local->plan.servers > 0 && !bh_file_exists(plan_path)) {
        if (!bh_directory_is_empty(directory, BH_LOCAL_PLAN_FILE "."))
            return bh_fail(error, -ENOTEMPTY,
                           "%s holds files but no local realm: name a new or empty directory",
                           directory);
        return bh_local_plan_store(directory, &local->plan, error);
    }
    rc = bh_local_load_plan(local, error);
    struct bh_local_plan old = local->plan;
    if (rc == 0)
        rc = bh_local_plan_amend(call, &local->plan, error);
    if (rc == 0)
        rc = check_etcd(&local->plan, error);
    if (rc == 0 && (local->plan.servers != old.servers || local->plan.mds != old.mds))
        rc = bh_local_plan_store(directory, &local->plan, error);
    return rc;
}

static const json_t *find_named(const json_t *report, const char *list, const char *name)
{
    const json_t *rows = json_object_get(report, list);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (strcmp(bh_text_of(json_array_get(rows, i), "name"), name) == 0)
            return json_array_get(rows, i);
    return NULL;
}

static int write_server_config(const struct bh_local_daemon *server, const char *mds,
                               struct bh_error *error)
{
    g_autofree char *path = bh_local_path(server, "config");
    if (bh_file_exists(path))
        return 0;
    g_autofree char *address = NULL;
    int rc = bh_local_port_choose(server->local, &address, error);
    if (rc < 0)
        return rc;
    g_autofree char *text = g_strdup_printf("# For bulkhead-server. Paths start at this file.\n"
                                            "listen = %s\n"
                                            "mds = %s\n"
                                            "credential = credential\n"
                                            "target = data\n",
                                            address, mds);
    return bh_file_replace(path, text, error);
}

static int admit_server(struct bh_admin *admin, const struct bh_local_daemon *server, bool known,
                        struct bh_error *error)
{
    g_autofree char *home = bh_local_path(server, NULL);
    g_autofree char *credential = bh_local_path(server, "credential");
    if (known && bh_file_exists(credential))
        return 0;

    int rc = bh_local_stop(server, 1, error);
    if (rc == 0)
        rc = bh_directory_make(home, 0700, error);
    if (rc < 0)
        return rc;
    if (unlink(credential) == 0)
        bh_report_warning("the node %s was deleted, and is added again", server->name);
    g_autoptr(json_t) body = json_pack("{ss}", "name", server->name);
    return bh_admin_certify(admin, "/v1/nodes", body, credential, error);
}

static int fetch_status(struct bh_admin *admin, json_t **status, struct bh_error *error)
{
    g_clear_pointer(status, json_decref);
    return bh_rest_pages(admin, "/v1/status", status, error);
}

/* Servers that outlived the MDS take a moment to report to the new one. */
static int await_servers(const struct bh_local *local, struct bh_admin *admin, json_t **status,
                         struct bh_error *error)
{
    uint64_t deadline_ms = bh_now_ms() + START_TIMEOUT_MS;
    for (;;) {
        int rc = bh_local_start_all(local, BH_LOCAL_SERVER, error);
        if (rc == 0)
            rc = fetch_status(admin, status, error);
        for (unsigned i = 0; rc == 0 && i < local->plan.servers; i++) {
            struct bh_local_daemon server = bh_local_daemon(local, BH_LOCAL_SERVER, i);
            if (strcmp(bh_text_of(find_named(*status, "nodes", server.name), "state"), "up") != 0)
                rc = bh_fail(error, -EAGAIN, "%s does not report to the MDS: see why in %s/%s/log",
                             server.name, local->directory, server.name);
        }
        if (rc != -EAGAIN || bh_now_ms() >= deadline_ms)
            return rc;
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
}

static int start_servers(const struct bh_local *local, const char *transport,
                         struct bh_admin *admin, json_t **status, struct bh_error *error)
{
    int rc = fetch_status(admin, status, error);
    for (unsigned i = 0; rc == 0 && i < local->plan.servers; i++) {
        struct bh_local_daemon server = bh_local_daemon(local, BH_LOCAL_SERVER, i);
        rc = admit_server(admin, &server, find_named(*status, "nodes", server.name), error);
        if (rc == 0)
            rc = write_server_config(&server, admin->settings.mds, error);
    }
    if (rc == 0)
        rc = bh_local_transport_set(local, transport, error);
    return rc < 0 ? rc : await_servers(local, admin, status, error);
}

static int create_storageset(const struct bh_local *local, struct bh_admin *admin,
                             struct bh_error *error)
{
    json_t *nodes = json_array();
    for (unsigned i = 0; i < local->plan.members; i++)
        json_array_append_new(nodes, json_string(bh_local_daemon(local, BH_LOCAL_SERVER, i).name));
    g_autoptr(json_t) body =
        json_pack("{ss si si so}", "name", STORAGESET, "data_shards", (int)local->plan.data_shards,
                  "parity_shards", (int)local->plan.parity_shards, "nodes", nodes);
    return bh_rest_call(admin, "POST", "/v1/storagesets", body, NULL, error);
}

/* The client would only be refused, and a new volume cannot have the name. */
static int check_mountable(const struct bh_local *local, const json_t *volume,
                           struct bh_error *error)
{
    if (!*bh_text_of(volume, "advice"))
        return 0;
    return bh_fail(error, -EBUSY,
                   "the realm is up (BULKHEAD_CONFIG=%s), but " BH_LOCAL_TENANT "/" BH_LOCAL_VOLUME
                   " cannot be mounted, since %s; then run this again",
                   local->config, bh_text_of(volume, "advice"));
}

static int provide_volume(const struct bh_local *local, struct bh_admin *admin,
                          const json_t *status, struct bh_error *error)
{
    g_autoptr(json_t) found = NULL;
    int rc = bh_rest_call(admin, "GET", "/v1/tenants/" BH_LOCAL_TENANT "/volumes/" BH_LOCAL_VOLUME,
                          NULL, &found, error);
    if (rc != -ENOENT)
        return rc < 0 ? rc : check_mountable(local, found, error);
    if (local->plan.complete)
        bh_report_warning("the volume " BH_LOCAL_TENANT "/" BH_LOCAL_VOLUME
                          " was deleted; a new, empty one takes its place");

    rc = find_named(status, "storagesets", STORAGESET) ? 0 : create_storageset(local, admin, error);
    g_autoptr(json_t) tenant = json_pack("{ss}", "name", BH_LOCAL_TENANT);
    if (rc == 0)
        rc = bh_rest_call(admin, "POST", "/v1/tenants", tenant, NULL, error);
    if (rc < 0 && rc != -EEXIST)
        return rc;
    const struct bh_volume_name name = {BH_LOCAL_TENANT, BH_LOCAL_VOLUME, ""};
    g_autoptr(json_t) volume = json_pack("{ss}", "storageset", STORAGESET);
    return bh_volume_create(admin, NULL, &name, local->plan.cipher, volume, error);
}

/* -EAGAIN if it is serving. Its daemon is found first, and then its supervisor. */
static int await_old_client(const struct bh_local_daemon *client, const char *path,
                            struct bh_error *error)
{
    struct bh_error loss = {""};
    for (;;) {
        g_autoptr(bh_process_t) process = bh_local_find(client);
        if (process && process->stopped)
            return bh_fail(error, -EBUSY, "the client is stopped by a signal: run 'kill -CONT %d'",
                           process->pid);
        int rc = bh_mount_clear_dead(path, error);
        if (rc == 0 && !process && *loss.text)
            bh_report_warning("%s", loss.text);
        if (rc < 0 || !process)
            return rc;
        if (bh_mount_is_listed(path))
            return -EAGAIN;
        rc = bh_local_await_drain(process, path, error);
        if (rc == -ECANCELED)
            loss = *error;
        else if (rc < 0 && rc != -EAGAIN)
            return rc;
    }
}

static int start_client(const struct bh_local *local, struct bh_error *error)
{
    struct bh_local_daemon client = bh_local_daemon(local, BH_LOCAL_CLIENT, 0);
    const char *path = local->mount_point;
    int rc = await_old_client(&client, path, error);
    if (rc < 0)
        return rc == -EAGAIN ? 0 : rc;
    if (bh_mount_is_listed(path))
        return bh_fail(error, -EBUSY, "another client is mounted at %s: unmount it first", path);
    rc = bh_directory_make(path, 0755, error);
    if (rc == 0 && !bh_directory_is_empty(path, NULL))
        bh_report_warning("%s holds files that were written while it was not mounted; they are "
                          "not in the volume, and the mount hides them",
                          path);
    return rc < 0 ? rc : bh_local_start(&client, 1, error);
}

static int announce(const struct bh_local *local, const char *mds, const json_t *status,
                    struct bh_error *error)
{
    struct statfs space;
    if (statfs(local->mount_point, &space) < 0)
        return bh_fail(error, -EIO, "%s does not answer: %m; see why in %s/client/log",
                       local->mount_point, local->directory);
    const json_t *set = find_named(status, "storagesets", STORAGESET);
    if (set && strcmp(bh_text_of(set, "state"), "protected") != 0)
        bh_report_warning("the StorageSet " STORAGESET " is %s: see 'bulkhead status'",
                          bh_text_of(set, "state"));
    g_autofree char *config = g_shell_quote(local->config);
    printf(BH_LOCAL_TENANT
           "/" BH_LOCAL_VOLUME " is mounted at %s\n"
           "To administer the realm: export BULKHEAD_CONFIG=%s\n"
           "Its REST API is at https://%s/v1, and %s/" BH_REALM_CERTIFICATE " vouches for it\n"
           "Its portal is at https://%s/\n"
           "For Prometheus, %s/" BH_LOCAL_METRICS_FILE " lists the addresses of its metrics\n",
           local->mount_point, config, mds, local->directory, mds, local->directory);
    return 0;
}

int bh_run_local_up(const struct bh_call *call, struct bh_error *error)
{
    struct bh_local local = {0};
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) status = NULL;
    int rc = open_realm(call, &local, error);
    if (rc == 0)
        rc = bh_local_mds_start(&local, error);
    if (rc == 0)
        rc = bh_realm_write_certificate(local.directory, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, local.config, error);
    admin.patience_ms = START_TIMEOUT_MS; /* a run that was cut off may have left it starting */
    if (rc == 0)
        rc = start_servers(&local, call->option[BH_OPTION_TRANSPORT], &admin, &status, error);
    if (rc == 0)
        rc = provide_volume(&local, &admin, status, error);
    if (rc == 0 && !local.plan.complete) {
        local.plan.complete = true;
        rc = bh_local_plan_store(local.directory, &local.plan, error);
    }
    if (rc == 0)
        rc = bh_local_mds_await_sync(&local, &admin, error);
    if (rc == 0)
        rc = start_client(&local, error);
    if (status) /* daemons are running, whatever has failed since */
        bh_local_metrics_publish(&local);
    if (rc == 0)
        rc = announce(&local, bh_rest_latest(&admin), status, error);
    bh_local_close(&local);
    return rc;
}
