#include "tools/cli/admin.h"

#include "tools/cli/describe.h"
#include "tools/cli/https.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/rest_identity.h"

#include <sys/stat.h>
#include <unistd.h>

int bh_admin_open(struct bh_admin *admin, const char *config_path, struct bh_error *error)
{
    *admin = (struct bh_admin){0};
    return bh_settings_load(config_path, &admin->settings, error);
}

void bh_admin_clear(struct bh_admin *admin)
{
    g_clear_pointer(&admin->https, bh_https_free);
    g_clear_pointer(&admin->token, g_free);
    bh_settings_clear(&admin->settings);
}

int bh_admin_volume_path(const char *volume, const char *rest, char **path, struct bh_error *error)
{
    struct bh_volume_name name;
    int rc = bh_spelling_volume(volume, &name, error);
    if (rc != 0)
        return rc;
    g_autofree char *start = bh_rest_path("/v1/tenants/%s/volumes/%s", name.tenant, name.volume);
    *path = g_strconcat(start, rest, NULL);
    return 0;
}

/* Into `file`, or without one into `text`. */
static int certify(struct bh_admin *admin, const char *path, json_t *body, const char *file,
                   char **text, struct bh_error *error)
{
    g_autofree char *authority = NULL;
    int rc = bh_rest_authority(&admin->settings, &authority, error);
    if (rc < 0)
        return rc;

    struct bh_key_pair *pair = bh_key_pair_new();
    size_t length;
    g_autofree uint8_t *public_key = bh_key_pair_public(pair, &length);
    g_autofree char *encoded = g_base64_encode(public_key, length);
    bh_put_text(body, "public_key", encoded);
    g_autoptr(json_t) issue = NULL;
    rc = bh_rest_call(admin, "POST", path, body, &issue, error);
    const char *certificate = bh_text_of(issue, "certificate");
    if (rc == 0)
        rc = file ? bh_credential_write(file, pair, certificate, authority, error)
                  : bh_credential_format(pair, certificate, authority, text, error);
    bh_key_pair_free(pair);
    return rc;
}

int bh_admin_certify(struct bh_admin *admin, const char *path, json_t *body, const char *file,
                     struct bh_error *error)
{
    return certify(admin, path, body, file, NULL, error);
}

int bh_admin_certify_text(struct bh_admin *admin, const char *path, json_t *body, char **text,
                          struct bh_error *error)
{
    return certify(admin, path, body, NULL, text, error);
}

int bh_admin_certify_once(const struct bh_call *call, const char *path, json_t *body,
                          struct bh_error *error)
{
    const char *file = call->option[BH_OPTION_OUT];
    struct stat status;
    if (lstat(file, &status) == 0)
        return bh_fail(error, -EEXIST, "%s exists: give --out a new file", file);
    g_autofree char *directory = g_path_get_dirname(file);
    if (errno != ENOENT || access(directory, W_OK | X_OK) < 0)
        return bh_fail(error, -EIO, "cannot write %s: %m; give --out another path", file);

    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_admin_certify(&admin, path, body, file, error);
}

int bh_admin_show(const struct bh_call *call, const char *path, struct bh_error *error)
{
    g_autoptr(json_t) object = NULL;
    int rc = bh_rest_call_once(call, "GET", path, NULL, &object, error);
    if (rc == 0)
        bh_report_object(call, object);
    return rc;
}

int bh_admin_list(const struct bh_call *call, const char *path, const struct bh_column *columns,
                  struct bh_error *error)
{
    g_autoptr(json_t) rows = NULL;
    int rc = bh_rest_list_once(call, path, &rows, error);
    if (rc == 0)
        bh_report_list(call, rows, columns);
    return rc;
}
