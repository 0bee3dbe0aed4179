/* Staging: one client for each volume on a node, which the mounter runs. */
#include "common/log.h"
#include "common/text.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/csi/keys.h"
#include "tools/csi/mounter.h"
#include "tools/csi/mounts.h"
#include "tools/csi/record.h"
#include "tools/csi/system.h"

/* All nodes share a credential, by its label: an unstaging has no Secret to revoke one with. */
static int fetch_credential(struct bh_csi_session *session, const struct bh_volume_name *name,
                            const struct bh_csi_record *record)
{
    bool read_only = record->access.options & BH_CSI_READ_ONLY;
    bool root_squash = record->access.options & BH_CSI_ROOT_SQUASH;
    g_autofree char *label =
        g_strconcat("csi", read_only ? "-ro" : "", root_squash ? "-root-squash" : "", NULL);
    g_autoptr(json_t) body =
        json_pack("{ss sb sb}", "label", label, "read_only", read_only, "root_squash", root_squash);
    g_autofree char *path =
        bh_rest_path("/v1/tenants/%s/volumes/%s/credentials", name->tenant, name->volume);
    g_autofree char *file = g_build_filename(record->home, "credential", NULL);
    return bh_admin_certify(&session->admin, path, body, file, &session->call->error);
}

static int write_config(struct bh_csi_session *session, const char *home)
{
    const struct bh_csi_driver *driver = session->call->driver;
    g_autofree char *own = NULL;
    g_autoptr(GError) problem = NULL;
    if (driver->client_config && !g_file_get_contents(driver->client_config, &own, NULL, &problem))
        return bh_fail(&session->call->error, -EIO, "%s; check --client-config", problem->message);
    const char *start =
        own && g_str_has_prefix(own, BH_UTF8_MARK) ? own + strlen(BH_UTF8_MARK) : own;
    g_autofree char *more = g_strconcat("credential = credential\n", start, NULL);
    return bh_csi_secret_write_config(session->call, &session->secret, home, more);
}

/* The token stays out of the home: a mount needs only its credential. */
static int furnish_home(struct bh_csi_call *call, struct bh_csi_record *record)
{
    const Csi__NodeStageVolumeRequest *request = call->request;
    g_auto(GStrv) staged = bh_csi_record_volumes(call->driver->run_directory);
    if (g_strv_length(staged) >= BH_CSI_MAX_VOLUMES && !bh_file_exists(record->home))
        return bh_fail(&call->error, -ENOSPC, "this node has %d volumes: use another node",
                       BH_CSI_MAX_VOLUMES);
    struct bh_volume_name name;
    g_auto(bh_csi_session_t) session = {0};
    g_autoptr(json_t) volume = NULL;
    return bh_csi_volume_id_parse(record->volume, &name, &call->error)
        ?: bh_csi_session_open(&session, call, BH_CSI_PAIRS(request, secrets))
        ?: bh_csi_session_find_volume(&session, &name, &volume)
        ?: bh_directory_make(record->home, 0700, &call->error)
        ?: bh_csi_key_write(&session, volume, record->home, &record->key_file)
        ?: fetch_credential(&session, &name, record)
        ?: write_config(&session, record->home)
        ?: bh_csi_record_save(record, &call->error);
}

/* The client needs its home until it has drained. Without a mounter, there is no client. */
static int take_down(const char *run_directory, const struct bh_csi_record *record,
                     const char *path, struct bh_error *error)
{
    bh_csi_record_withdraw(record);
    int rc = bh_csi_mounter_ask(run_directory, BH_CSI_MOUNTER_UNMOUNT, record->volume, error);
    if (rc < 0 && rc != -ECONNREFUSED)
        return rc;
    return bh_csi_mount_detach(path, record->volume, error)
               ?: bh_csi_directory_remove(record->home, error);
}

static int mount_anew(struct bh_csi_call *call, struct bh_csi_record *record)
{
    const char *run_directory = call->driver->run_directory;
    int rc = bh_csi_mount_point_prepare(record->path, record->volume, &call->error)
          ?: furnish_home(call, record)
          ?: bh_csi_mounter_ask(run_directory, BH_CSI_MOUNTER_MOUNT, record->volume, &call->error);
    if (rc == 0)
        bh_log_info("staged %s at %s", record->volume, record->path);
    /* After a plain failure no unstaging will come, and the key would stay. */
    else if (rc != -EAGAIN && json_object_size(record->targets) == 0)
        take_down(run_directory, record, record->path, NULL);
    return rc;
}

int bh_csi_stage(struct bh_csi_call *call)
{
    const Csi__NodeStageVolumeRequest *request = call->request;
    struct bh_csi_access access = {0};
    g_autofree char *path = NULL;
    g_auto(bh_csi_record_t) record = {0};
    int rc = bh_csi_require(call, "volume_id", *request->volume_id)
          ?: bh_csi_require(call, "staging_target_path", *request->staging_target_path)
          ?: bh_csi_access_read(call, request->volume_capability, &access)
          ?: bh_csi_path_resolve(request->staging_target_path, &path, &call->error)
          ?: bh_csi_claim(call, request->volume_id)
          ?: bh_csi_record_load(call->driver->run_directory, request->volume_id, &record,
                                &call->error);
    if (rc != 0)
        return rc;
    if (record.path && !g_str_equal(record.path, path))
        return bh_fail(&call->error, -EPERM, "%s is staged at %s: unstage it there first",
                       record.volume, record.path);
    if (record.path && !bh_csi_access_equal(record.access, access))
        return bh_fail(&call->error, -EEXIST,
                       "%s is staged with another mode or options: ask for the same, or unstage it",
                       record.volume);
    if (record.path && bh_csi_mount_is_alive(path, record.volume))
        return 0;
    /* An unstaging was cut short, and its client may have other options. */
    if (!record.path && bh_file_exists(record.home) &&
        (rc = take_down(call->driver->run_directory, &record, path, &call->error)) < 0)
        return rc;
    record.path = record.path ?: g_strdup(path);
    record.access = access;
    bh_csi_record_prune(&record);
    return mount_anew(call, &record);
}

int bh_csi_unstage(struct bh_csi_call *call)
{
    const Csi__NodeUnstageVolumeRequest *request = call->request;
    const char *run_directory = call->driver->run_directory;
    g_autofree char *path = NULL;
    g_auto(bh_csi_record_t) record = {0};
    int rc = bh_csi_require(call, "volume_id", *request->volume_id)
          ?: bh_csi_require(call, "staging_target_path", *request->staging_target_path)
          ?: bh_csi_path_resolve(request->staging_target_path, &path, &call->error)
          ?: bh_csi_claim(call, request->volume_id)
          ?: bh_csi_record_load(run_directory, request->volume_id, &record, &call->error);
    if (rc != 0 || (record.path && !g_str_equal(record.path, path)))
        return rc;
    bh_csi_record_prune(&record);
    if (json_object_size(record.targets))
        return bh_fail(&call->error, -EBUSY, "%s is published at %s: unpublish it first",
                       record.volume, json_object_iter_key(json_object_iter(record.targets)));
    rc = take_down(run_directory, &record, path, &call->error);
    if (rc == 0 && record.path)
        bh_log_info("unstaged %s", record.volume);
    return rc;
}
