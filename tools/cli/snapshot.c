/* The commands for snapshots, and rolling back to one. */
#include "tools/cli/command_table.h"
#include "tools/cli/describe.h"
#include "tools/cli/member.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_SEC 120
#define MAX_TIMEOUT_SEC 3600

static const struct bh_column columns[] = {
    {"name", "SNAPSHOT"},       {"created", "CREATED"},
    {"scheduled", "SCHEDULED"}, {"used_bytes", "SIZE"},
    {"own_bytes", "OWN"},       {"inodes", "INODES"},
    {"clients", "CLIENTS"},     {0},
};

/* With `body`, the request will wait for the volume's clients, as long as --timeout allows. */
static int begin(const struct bh_call *call, struct bh_volume_name *name, struct bh_admin *admin,
                 json_t *body, struct bh_error *error)
{
    const char *timeout = call->option[BH_OPTION_TIMEOUT];
    uint64_t timeout_sec = DEFAULT_TIMEOUT_SEC;
    int rc = bh_spelling_snapshot(bh_call_argument(call, 0), name, error);
    if (rc == 0 && timeout)
        rc = bh_spelling_number("--timeout", timeout, 1, MAX_TIMEOUT_SEC, &timeout_sec, error);
    if (body)
        json_object_set_new(body, "timeout_sec", json_integer((json_int_t)timeout_sec));
    return rc < 0 ? rc : bh_admin_open(admin, call->option[BH_OPTION_CONFIG], error);
}

static int post_and_wait(struct bh_admin *admin, const char *path, const json_t *body,
                         json_t **reply, struct bh_error *error)
{
    admin->slack_ms = bh_number_of(body, "timeout_sec") * 1000;
    return bh_rest_call(admin, "POST", path, body, reply, error);
}

static int create(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) body = json_object();
    g_autoptr(json_t) snapshot = NULL;
    int rc = begin(call, &name, &admin, body, error);
    if (rc < 0)
        return rc;
    g_autofree char *path =
        bh_rest_path("/v1/tenants/%s/volumes/%s/snapshots", name.tenant, name.volume);
    bh_put_text(body, "name", name.snapshot);
    rc = post_and_wait(&admin, path, body, &snapshot, error);
    if (rc < 0)
        return rc;
    g_autofree char *size = bh_report_text("used_bytes", json_object_get(snapshot, "used_bytes"));
    if (call->option[BH_OPTION_JSON])
        bh_report_json(snapshot);
    else
        printf("Created the snapshot %s at %s. Its size is %s.\n", bh_call_argument(call, 0),
               bh_text_of(snapshot, "created"), size);
    return 0;
}

static int list_volume(struct bh_admin *admin, const char *volume, uint64_t *deadline_ms,
                       json_t *snapshots, struct bh_error *error)
{
    g_autofree char *path = NULL;
    g_autoptr(json_t) found = NULL;
    int rc = bh_admin_volume_path(volume, "/snapshots", &path, error);
    if (rc == 0)
        rc = bh_member_fetch_settled(admin, path, deadline_ms, &found, error);
    json_array_extend(snapshots, json_object_get(found, "snapshots"));
    return rc;
}

/* The realm's count of a volume's snapshots lags, so every volume is asked. */
static int list_volumes(struct bh_admin *admin, const char *tenant, uint64_t *deadline_ms,
                        json_t *snapshots, struct bh_error *error)
{
    g_autofree char *path = tenant ? bh_rest_path("/v1/tenants/%s/volumes?all=true", tenant)
                                   : g_strdup("/v1/volumes?all=true");
    g_autoptr(json_t) volumes = NULL;
    int rc = bh_rest_list(admin, path, &volumes, error);
    for (size_t i = 0; rc == 0 && i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        const char *name = bh_text_of(volume, "name");
        if (*bh_text_of(volume, "cause"))
            bh_report_warning("%s is stopped, so its snapshots are left out: see 'bulkhead status'",
                              name);
        else
            rc = list_volume(admin, name, deadline_ms, snapshots, error);
        if (rc == -ENOENT) /* deleted since it was listed */
            rc = 0;
    }
    return rc;
}

static int list(const struct bh_call *call, struct bh_error *error)
{
    const char *scope = bh_call_argument(call, 0);
    if (scope && strchr(scope, '@'))
        return bh_fail(error, -EINVAL, "'%s' names one snapshot: use 'bulkhead snapshot show'",
                       scope);
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) snapshots = json_array();
    uint64_t deadline_ms = 0;
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc < 0)
        return rc;
    rc = scope && strchr(scope, '/') ? list_volume(&admin, scope, &deadline_ms, snapshots, error)
                                     : list_volumes(&admin, scope, &deadline_ms, snapshots, error);
    if (rc < 0)
        return rc;
    bh_report_list(call, snapshots, columns);
    bh_member_warn_if_settling(snapshots);
    return 0;
}

static int show(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) snapshot = NULL;
    int rc = begin(call, &name, &admin, NULL, error);
    g_autofree char *path = bh_member_path(&name, "");
    if (rc == 0)
        rc = bh_member_fetch_settled(&admin, path, &(uint64_t){0}, &snapshot, error);
    if (rc < 0)
        return rc;
    bh_report_object(call, snapshot);
    bh_member_warn_if_settling(snapshot);
    return 0;
}

static int destroy(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) reply = NULL;
    int rc = begin(call, &name, &admin, NULL, error);
    if (rc < 0)
        return rc;
    bh_member_await_unmount(&admin, &name, BH_CLIENTS_OF_MEMBER);
    g_autofree char *path = bh_member_path(&name, "");
    rc = bh_rest_call(&admin, "DELETE", path, NULL, &reply, error);
    /* The first attempt may have taken a deleted volume along, and so its receipt. */
    if (rc < 0 && !(rc == -ENOENT && admin.reply_lost))
        return rc;
    printf("Deleted the snapshot %s.\n", bh_call_argument(call, 0));
    return 0;
}

static int confirm_rollback(const struct bh_volume_name *name, const char *created,
                            struct bh_error *error)
{
    fprintf(stderr,
            "This discards every change to %s/%s since %s that no snapshot holds.\n"
            "Type yes to go on: ",
            name->tenant, name->volume, created);
    char line[16];
    if (fgets(line, sizeof line, stdin) && g_ascii_strcasecmp(g_strstrip(line), "yes") == 0)
        return 0;
    return bh_fail(error, -ECANCELED, "nothing was rolled back: answer yes, or add --force");
}

static int roll_back(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) body = json_object();
    g_autoptr(json_t) snapshot = NULL;
    int rc = begin(call, &name, &admin, body, error);
    if (rc == 0 && !call->option[BH_OPTION_FORCE] && isatty(STDIN_FILENO) &&
        isatty(STDERR_FILENO)) {
        g_autofree char *resource = bh_member_path(&name, "");
        rc = bh_rest_call(&admin, "GET", resource, NULL, &snapshot, error);
        if (rc == 0)
            rc = confirm_rollback(&name, bh_text_of(snapshot, "created"), error);
    }
    if (rc < 0)
        return rc;
    bh_member_await_unmount(&admin, &name, BH_CLIENTS_WRITING);
    g_autofree char *path = bh_member_path(&name, "/rollback");
    rc = post_and_wait(&admin, path, body, NULL, error);
    if (rc == 0)
        printf("Rolled %s/%s back to the snapshot %s. All its snapshots are kept.\n", name.tenant,
               name.volume, name.snapshot);
    return rc;
}

const struct bh_command bh_snapshot_commands[] = {
    {"volume", "rollback", "TENANT/VOLUME@NAME", 1, 1, 0, WITH(FORCE) | WITH(TIMEOUT), roll_back,
     "Put a volume that has no writers back as it was at a snapshot"},
    {"snapshot", "create", "TENANT/VOLUME@NAME", 1, 1, 0, WITH(TIMEOUT) | REPORTS, create,
     "Take a snapshot, which holds every write that has returned on any host"},
    {"snapshot", "list", "[TENANT[/VOLUME]]", 0, 1, 0, REPORTS, list,
     "List the snapshots, with the space that only each holds"},
    {"snapshot", "show", "TENANT/VOLUME@NAME", 1, 1, 0, REPORTS, show, "Show a snapshot"},
    {"snapshot", "delete", "TENANT/VOLUME@NAME", 1, 1, 0, 0, destroy,
     "Delete a snapshot that is not mounted; its clones stay"},
    {"snapshot", "rollback", "TENANT/VOLUME@NAME", 1, 1, 0, WITH(FORCE) | WITH(TIMEOUT), roll_back,
     "The same as 'volume rollback'"},
    {0},
};
