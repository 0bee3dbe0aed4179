/* All that a host needs to mount one volume, or to administer the realm. */
#include "client/crypto/key_file.h"
#include "client/crypto/keys.h"
#include "common/credential.h"
#include "tools/cli/credential.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/setup/commands.h"
#include "tools/cli/setup/invitation.h"
#include "tools/cli/setup/place.h"
#include "tools/cli/volume_key.h"

#include <string.h>

#define KEY_SCHEME "file:"

static int add_admin(const struct bh_admin *admin, json_t *invitation, struct bh_error *error)
{
    const char *path = admin->settings.credential;
    struct bh_identity identity = {0};
    int rc = path ? bh_credential_identity(path, &identity, error) : 0;
    if (rc == 0 && identity.role != BH_ROLE_ADMIN)
        return bh_fail(error, -EPERM,
                       "%s names no administrator's credential: run this where 'realm init' ran",
                       admin->settings.path);
    g_autofree char *text = NULL;
    if (rc == 0)
        rc = bh_place_read(path, &text, error);
    bh_put_text(invitation, "credential", text);
    return rc;
}

/*
 * Whoever made the volume chose its reference, and may have named a key that is not theirs. One
 * under a passphrase is of no use alone, and is not tried.
 */
static int check_key(struct bh_admin *admin, const struct bh_volume_name *volume, const char *path,
                     struct bh_error *error)
{
    g_autoptr(bh_key_file_t) file = NULL;
    int rc = bh_key_file_read(path, &file, error);
    if (rc != 0 || bh_key_file_form(file) == BH_KEY_FILE_LOCKED)
        return rc;
    struct bh_keys *keys = NULL;
    rc = bh_volume_key_open(NULL, admin, volume, &keys, error);
    bh_keys_free(keys);
    return rc;
}

/* The reference is the MDS's word, so it can only choose a file of the key directory. */
static int add_key(struct bh_admin *admin, const struct bh_volume_name *volume_name,
                   const json_t *volume, json_t *invitation, struct bh_error *error)
{
    const char *reference = bh_text_of(volume, "key_reference");
    if (g_str_equal(bh_text_of(volume, "cipher"), "none")) {
        bh_report_warning("the volume is not encrypted: to mount it, add 'allow_unencrypted = yes' "
                          "to that host's config");
        return 0;
    }
    const char *name =
        g_str_has_prefix(reference, KEY_SCHEME) ? reference + strlen(KEY_SCHEME) : "";
    g_autofree char *path = NULL;
    if (!bh_invitation_key_name_valid(name) ||
        bh_key_reference_path(reference, admin->settings.key_directory, &path, NULL) < 0 ||
        !bh_file_exists(path)) {
        bh_report_warning("the volume's key, %s, is no file of this host's key directory: give "
                          "that host its own way to it",
                          reference);
        return 0;
    }
    int rc = check_key(admin, volume_name, path, error);
    if (rc == -ENOKEY) {
        bh_report_warning("%s is left out: %s; give that host its own way to the key", path,
                          error->text);
        return 0;
    }
    g_autofree char *text = NULL;
    if (rc == 0)
        rc = bh_place_read(path, &text, error);
    bh_put_text(invitation, "key_name", name);
    bh_put_text(invitation, "key", text);
    return rc;
}

/* A tenant that has a network is served only at the MDS's addresses in it. */
static int add_network(struct bh_admin *admin, const char *tenant, json_t *invitation,
                       struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/tenants/%s/network", tenant);
    g_autoptr(json_t) network = NULL;
    int rc = bh_rest_call(admin, "GET", path, NULL, &network, error);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    const json_t *addresses = json_object_get(network, "mds");
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(addresses); i++)
        g_string_append_printf(list, "%s%s", i ? ", " : "",
                               json_string_value(json_array_get(addresses, i)) ?: "");
    if (!list->len)
        return bh_fail(error, -EAGAIN,
                       "no MDS is in the tenant's network yet: see 'bulkhead network show %s'",
                       tenant);
    bh_put_text(invitation, "mds", list->str);
    return 0;
}

/* The credential comes last, so that a failure leaves none behind. */
static int add_volume(const struct bh_call *call, struct bh_admin *admin, json_t *invitation,
                      struct bh_error *error)
{
    const char *word = bh_call_argument(call, 0);
    struct bh_volume_name name;
    g_autofree char *path = NULL;
    g_autoptr(json_t) request = NULL;
    g_autoptr(json_t) volume = NULL;
    int rc = bh_spelling_volume(word, &name, error);
    if (rc == 0)
        rc = bh_credential_request(call, &request, error);
    if (rc == 0)
        rc = bh_admin_volume_path(word, "", &path, error);
    if (rc == 0)
        rc = bh_rest_call(admin, "GET", path, NULL, &volume, error);
    if (rc == 0)
        rc = add_network(admin, name.tenant, invitation, error);
    if (rc == 0)
        rc = add_key(admin, &name, volume, invitation, error);
    if (rc != 0)
        return rc;
    g_autofree char *credentials = g_strconcat(path, "/credentials", NULL);
    g_autofree char *text = NULL;
    rc = bh_admin_certify_text(admin, credentials, request, &text, error);
    bh_put_text(invitation, "volume", word);
    bh_put_text(invitation, "credential", text);
    return rc;
}

static int check_use(const struct bh_call *call, struct bh_error *error)
{
    static const enum bh_option limits[] = {BH_OPTION_LABEL, BH_OPTION_ROOT_SQUASH,
                                            BH_OPTION_READ_ONLY, BH_OPTION_EXPIRES};
    bool for_admin = call->option[BH_OPTION_ADMIN];
    if (for_admin == (call->arguments->len > 0))
        return bh_fail(error, -EINVAL, "say what the host is for: give TENANT/VOLUME or --admin");
    for (size_t i = 0; for_admin && i < G_N_ELEMENTS(limits); i++) {
        if (call->option[limits[i]])
            return bh_fail(error, -EINVAL, "--%s does not go with --admin: leave it out",
                           bh_options[limits[i]].name);
    }
    return 0;
}

int bh_run_client_invite(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) invitation = NULL;
    int rc = check_use(call, error);
    if (rc == 0)
        rc = bh_invitation_begin(call, BH_INVITATION_CLIENT, &invitation, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc != 0)
        return rc;
    bh_put_text(invitation, "mds", admin.settings.mds);
    rc = call->option[BH_OPTION_ADMIN] ? add_admin(&admin, invitation, error)
                                       : add_volume(call, &admin, invitation, error);
    return rc < 0 ? rc : bh_invitation_send(call, invitation, error);
}
