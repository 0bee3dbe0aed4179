#include "tools/csi/session.h"

#include "common/address.h"
#include "tools/cli/describe.h"
#include "tools/cli/member.h"
#include "tools/cli/rest_identity.h"
#include "tools/csi/system.h"

#include <string.h>

#define SNAPSHOT_TIMEOUT_SEC 120

int bh_csi_session_open(struct bh_csi_session *session, struct bh_csi_call *call,
                        struct bh_csi_pairs secrets)
{
    const struct bh_csi_secret *secret = &session->secret;
    struct bh_error *error = &call->error;
    session->call = call;
    int rc = bh_csi_secret_read(call, secrets, &session->secret);
    if (rc < 0 || (rc = bh_address_check_mds("the Secret", secret->mds, error)) < 0)
        return rc;
    g_autofree char *directory =
        g_build_filename(call->driver->scratch_directory, "call-XXXXXX", NULL);
    if (!g_mkdtemp(directory))
        return bh_fail(error, -EIO, "cannot make %s: %m; check its free space", directory);
    session->directory = g_strdup(directory);
    g_autofree char *config = g_build_filename(directory, "config", NULL);
    return bh_csi_file_write(directory, "authority", secret->authority, error)
        ?: bh_csi_file_write(directory, "token", secret->token, error)
        ?: bh_csi_secret_write_config(call, secret, directory,
                                      "authority = authority\ntoken_file = token")
        ?: bh_admin_open(&session->admin, config, error)
        ?: bh_rest_prepare(&session->admin, error);
}

void bh_csi_session_clear(struct bh_csi_session *session)
{
    if (session->admin.token)
        explicit_bzero(session->admin.token, strlen(session->admin.token));
    bh_admin_clear(&session->admin);
    if (session->directory)
        bh_csi_directory_remove(session->directory, NULL);
    g_clear_pointer(&session->directory, g_free);
}

int bh_csi_session_tenant(struct bh_csi_session *session, bh_csi_name_t tenant)
{
    struct bh_error *error = &session->call->error;
    g_autoptr(json_t) caller = NULL;
    int rc = bh_rest_call(&session->admin, "GET", "/v1/whoami", NULL, &caller, error);
    if (rc == 0 && !g_strlcpy(tenant, bh_text_of(caller, "tenant"), sizeof(bh_csi_name_t)))
        return bh_fail(error, -EACCES,
                       "the Secret's token belongs to no tenant: make one with 'bulkhead token "
                       "create --role tenant-admin --tenant TENANT'");
    return rc;
}

int bh_csi_session_ask(struct bh_csi_session *session, const char *method,
                       const struct bh_volume_name *name, const char *rest, const json_t *body,
                       json_t **reply)
{
    g_autofree char *path = bh_member_path(name, rest);
    return bh_rest_call(&session->admin, method, path, body, reply, &session->call->error);
}

bool bh_csi_volume_is(const json_t *volume, const char *state)
{
    return g_str_equal(bh_text_of(volume, "state"), state);
}

int bh_csi_session_find_volume(struct bh_csi_session *session, const struct bh_volume_name *name,
                               json_t **volume)
{
    int rc = bh_csi_session_ask(session, "GET", name, "", NULL, volume);
    if (rc == 0 && bh_csi_volume_is(*volume, "deleted"))
        return bh_fail(&session->call->error, -ENOENT,
                       "the volume %s/%s is deleted: restore one of its snapshots", name->tenant,
                       name->volume);
    return rc;
}

int bh_csi_session_take_snapshot(struct bh_csi_session *session, const struct bh_volume_name *name,
                                 json_t **shown)
{
    int rc = bh_csi_session_ask(session, "GET", name, "", NULL, shown);
    if (rc != -ENOENT)
        return rc;
    struct bh_volume_name volume = bh_csi_volume_of(name);
    g_autoptr(json_t) body =
        json_pack("{ss si}", "name", name->snapshot, "timeout_sec", SNAPSHOT_TIMEOUT_SEC);
    session->admin.slack_ms = SNAPSHOT_TIMEOUT_SEC * 1000;
    rc = bh_csi_session_ask(session, "POST", &volume, "/snapshots", body, shown);
    session->admin.slack_ms = 0;
    /* The request of a driver that was killed may have been waiting for the same clients. */
    return rc == -EEXIST ? bh_csi_session_ask(session, "GET", name, "", NULL, shown) : rc;
}

int bh_csi_session_drop_snapshot(struct bh_csi_session *session, const struct bh_volume_name *name)
{
    int rc = bh_csi_session_ask(session, "DELETE", name, "", NULL, NULL);
    return rc == -ENOENT ? 0 : rc;
}

int bh_csi_session_list_snapshots(struct bh_csi_session *session, const struct bh_volume_name *name,
                                  json_t **snapshots)
{
    g_autofree char *path = bh_member_path(name, "/snapshots");
    return bh_rest_list(&session->admin, path, snapshots, &session->call->error);
}
