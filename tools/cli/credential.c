/* The commands about mount credentials, and renewing any certificate. */
#include "tools/cli/credential.h"

#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct bh_column columns[] = {
    {"id", "CREDENTIAL"},
    {"label", "LABEL"},
    {"read_only", "READ-ONLY"},
    {"root_squash", "ROOT-SQUASH"},
    {"life_sec", "LIFE-SEC"},
    {"created", "CREATED"},
    {0},
};

int bh_credential_request(const struct bh_call *call, json_t **body, struct bh_error *error)
{
    const char *expires = call->option[BH_OPTION_EXPIRES];
    uint64_t life_sec = 0;
    if (expires && bh_spelling_number("--expires", expires, 1, UINT32_MAX, &life_sec, error) != 0)
        return -EINVAL;
    *body = json_pack("{sb sb}", "root_squash", call->option[BH_OPTION_ROOT_SQUASH] != NULL,
                      "read_only", call->option[BH_OPTION_READ_ONLY] != NULL);
    bh_put_text(*body, "label", call->option[BH_OPTION_LABEL]);
    if (expires)
        json_object_set_new(*body, "life_sec", json_integer((json_int_t)life_sec));
    return 0;
}

int bh_run_volume_credential(const struct bh_call *call, struct bh_error *error)
{
    const char *volume = bh_call_argument(call, 0);
    g_autofree char *path = NULL;
    g_autoptr(json_t) body = NULL;
    int rc = bh_admin_volume_path(volume, "/credentials", &path, error);
    if (rc == 0)
        rc = bh_credential_request(call, &body, error);
    if (rc == 0)
        rc = bh_admin_certify_once(call, path, body, error);
    if (rc == 0)
        printf("Wrote %s. With it and the volume's key, a host can mount %s and no other.\n",
               call->option[BH_OPTION_OUT], volume);
    return rc;
}

int bh_run_credential_list(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = NULL;
    int rc = bh_admin_volume_path(bh_call_argument(call, 0), "/credentials", &path, error);
    return rc < 0 ? rc : bh_admin_list(call, path, columns, error);
}

static int credential_path(const struct bh_call *call, char **path, struct bh_error *error)
{
    uint64_t id;
    int rc = bh_spelling_number("a credential's ID", bh_call_argument(call, 1), 1, INT64_MAX, &id,
                                error);
    if (rc != 0)
        return rc;
    g_autofree char *rest = g_strdup_printf("/credentials/%" PRIu64, id);
    return bh_admin_volume_path(bh_call_argument(call, 0), rest, path, error);
}

int bh_run_credential_show(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = NULL;
    int rc = credential_path(call, &path, error);
    return rc < 0 ? rc : bh_admin_show(call, path, error);
}

int bh_run_credential_revoke(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = NULL;
    int rc = credential_path(call, &path, error);
    return rc < 0 ? rc : bh_rest_call_once(call, "DELETE", path, NULL, NULL, error);
}

static int print_renewal(const char *file, struct bh_error *error)
{
    struct bh_identity identity;
    int rc = bh_credential_identity(file, &identity, error);
    if (rc < 0)
        return rc;
    g_autoptr(GDateTime) end = g_date_time_new_from_unix_utc(identity.expires_sec);
    g_autofree char *date = g_date_time_format_iso8601(end);
    printf("Renewed %s, which is now good until %s.\n", file, date);
    return 0;
}

int bh_run_credential_renew(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc < 0)
        return rc;
    const char *given = bh_call_argument(call, 0);
    const char *named = given ? given : admin.settings.credential;
    if (!named)
        return bh_fail(error, -EINVAL, "%s names no credential: give the file to renew",
                       admin.settings.path);
    /* What a link leads to is replaced, so that all who read it get the new one. */
    g_autofree char *file = realpath(named, NULL);
    struct stat old;
    if (!file || stat(file, &old) < 0)
        return bh_fail(error, -ENOENT, "cannot read %s: %m; name a credential's file", named);
    g_free(admin.settings.credential);
    admin.settings.credential = g_strdup(file);

    g_autoptr(json_t) body = json_object();
    rc = bh_admin_certify(&admin, "/v1/renew", body, file, error);
    if (rc < 0)
        return rc;
    if (chown(file, old.st_uid, old.st_gid) < 0 || chmod(file, old.st_mode & ACCESSPERMS) < 0)
        bh_report_warning("%s is now private to this user (%m): set its owner and mode again",
                          file);
    return print_renewal(file, error);
}
