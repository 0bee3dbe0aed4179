/* The config, credential and key of a host that mounts or administers. The config comes last. */
#include "common/credential.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/realm.h"
#include "tools/cli/report.h"
#include "tools/cli/setup/commands.h"
#include "tools/cli/setup/invitation.h"
#include "tools/cli/setup/place.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define LOG_LINE "log_directory = /var/log/bulkhead\n"

/* A renewed credential has another key, but the same holder. */
typedef struct holder {
    struct bh_identity identity;
    char *authority;
} holder_t;

static void clear_holder(struct holder *holder)
{
    g_free(holder->authority);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(holder_t, clear_holder)

static int read_holder(const char *path, struct holder *holder, struct bh_error *error)
{
    int rc = bh_credential_identity(path, &holder->identity, error);
    return rc < 0 ? rc : bh_credential_authority(path, &holder->authority, error);
}

static int read_invited(const json_t *invitation, struct holder *holder, struct bh_error *error)
{
    g_auto(bh_memory_file_t) file = {0};
    int rc = bh_memory_file_open(&file, bh_text_of(invitation, "credential"), error);
    if (rc < 0)
        return rc;
    enum bh_role role = json_object_get(invitation, "volume") ? BH_ROLE_MOUNT : BH_ROLE_ADMIN;
    if (read_holder(file.path, holder, NULL) != 0 || holder->identity.role != role)
        return bh_invitation_damaged(BH_INVITATION_CLIENT, error);
    return 0;
}

static int check_vacant(const char *directory, const json_t *invitation,
                        const struct holder *invited, struct bh_error *error)
{
    g_autofree char *config = g_build_filename(directory, "config", NULL);
    g_autofree char *credential = g_build_filename(directory, "credential", NULL);
    if (!bh_file_exists(config) && !bh_file_exists(credential))
        return 0;
    g_auto(holder_t) present = {0};
    if (read_holder(credential, &present, NULL) == 0 &&
        present.identity.role == invited->identity.role &&
        g_str_equal(present.identity.name, invited->identity.name) &&
        g_str_equal(present.authority, invited->authority))
        return 0;
    struct bh_mount_name name;
    g_autofree char *otherwise =
        bh_mount_name_parse(invited->identity.name, &name)
            ? g_strdup_printf(", or revoke the new credential, %" PRIu64 " of %s", name.credential,
                              bh_text_of(invitation, "volume"))
            : NULL;
    return bh_fail(error, -EEXIST,
                   "%s is set up with another credential, and is kept: name a new directory, as in "
                   "'bulkhead client join " BH_ETC "/second'%s",
                   directory, otherwise ?: "");
}

static int write_files(const char *directory, const json_t *invitation, const char *authority,
                       struct bh_error *error)
{
    g_autofree char *keys = g_build_filename(directory, "keys", NULL);
    g_autofree char *key = g_build_filename(keys, bh_text_of(invitation, "key_name"), NULL);
    g_autofree char *certificate = g_build_filename(directory, BH_REALM_CERTIFICATE, NULL);
    g_autofree char *credential = g_build_filename(directory, "credential", NULL);
    g_autofree char *config = g_build_filename(directory, "config", NULL);
    g_autofree char *text =
        g_strdup_printf("# For bulkhead and its mounts. Paths start at this file.\n"
                        "mds = %s\n"
                        "credential = credential\n"
                        "key_directory = keys\n%s",
                        bh_text_of(invitation, "mds"), geteuid() == 0 ? LOG_LINE : "");
    int rc = bh_directory_make(directory, 0755, error);
    if (rc == 0)
        rc = bh_place_keep(certificate, authority, 0644, error);
    if (rc == 0)
        rc = bh_directory_make(keys, 0700, error);
    if (rc == 0 && json_object_get(invitation, "key"))
        rc = bh_place_keep(key, bh_text_of(invitation, "key"), 0600, error);
    if (rc == 0 && !bh_file_exists(credential))
        rc = bh_place_keep(credential, bh_text_of(invitation, "credential"), 0600, error);
    return rc < 0 ? rc : bh_place_keep(config, text, 0644, error);
}

static void print_steps(const char *directory, const char *volume, bool joined)
{
    g_autofree char *config = g_build_filename(directory, "config", NULL);
    g_autofree char *quoted = g_shell_quote(config);
    g_autofree char *option =
        g_str_equal(directory, BH_ETC) ? g_strdup("") : g_strconcat(" --config ", quoted, NULL);
    fputs(joined ? "Nothing to do: this host can already" : "This host can now", stdout);
    if (*volume)
        printf(" mount %s:\n  bulkhead mount%s --guard %s /mnt/%s\n", volume, option, volume,
               strchr(volume, '/') + 1);
    else
        printf(" administer the realm. Wait for its MDS, then add each storage node:\n"
               "  bulkhead%s mds list --wait\n"
               "  bulkhead%s node token NAME | ssh NAME bulkhead node join --targets DIR,...\n",
               option, option);
}

int bh_run_client_join(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *directory = g_canonicalize_filename(bh_call_argument(call, 0) ?: BH_ETC, NULL);
    g_autofree char *config = g_build_filename(directory, "config", NULL);
    g_autoptr(json_t) invitation = NULL;
    g_auto(holder_t) invited = {0};
    int rc = bh_invitation_receive(BH_INVITATION_CLIENT, &invitation, error);
    if (rc == 0)
        rc = read_invited(invitation, &invited, error);
    if (rc == 0)
        rc = check_vacant(directory, invitation, &invited, error);
    bool joined = bh_file_exists(config);
    if (rc == 0 && !joined)
        rc = write_files(directory, invitation, invited.authority, error);
    if (rc == 0 && !joined &&
        (bh_file_exists(BH_ETC_MDS "/config") || bh_file_exists(BH_ETC_NODE "/config")))
        bh_report_warning(
            "this host is also an MDS or a storage node, so whoever takes it over has "
            "the volumes' keys in %s/keys: use another host if you can",
            directory);
    if (rc == 0)
        print_steps(directory, bh_text_of(invitation, "volume"), joined);
    return rc;
}
