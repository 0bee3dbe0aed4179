#include "tools/cli/realm.h"

#include "common/credential.h"
#include "tools/cli/files.h"
#include "tools/cli/setup/hosts.h"

#include <glib.h>
#include <stdio.h>

static int write_credentials(const char *directory, struct bh_error *error)
{
    g_autofree char *path = g_build_filename(directory, BH_REALM_MDS, "authority", NULL);
    g_autofree char *mds = g_build_filename(directory, BH_REALM_MDS, "credential", NULL);
    g_autofree char *admin = g_build_filename(directory, "credential", NULL);
    struct bh_authority *authority = NULL;
    int rc = bh_file_exists(path) ? 0 : bh_authority_create(path, error);
    if (rc == 0)
        rc = bh_authority_load(path, &authority, error);
    if (rc < 0)
        return rc;
    if (!bh_file_exists(mds))
        rc = bh_authority_write_credential(authority, BH_ROLE_MDS, BH_REALM_MDS, mds, error);
    if (rc == 0 && !bh_file_exists(admin))
        rc = bh_authority_write_credential(authority, BH_ROLE_ADMIN, "admin", admin, error);
    bh_authority_free(authority);
    return rc;
}

int bh_realm_write_certificate(const char *directory, struct bh_error *error)
{
    g_autofree char *path = g_build_filename(directory, BH_REALM_CERTIFICATE, NULL);
    g_autofree char *credential = g_build_filename(directory, "credential", NULL);
    if (bh_file_exists(path))
        return 0;
    g_autofree char *certificate = NULL;
    int rc = bh_credential_authority(credential, &certificate, error);
    return rc < 0 ? rc : bh_file_replace(path, certificate, error);
}

int bh_realm_write_files(const char *directory, const char *listen, struct bh_error *error)
{
    g_autofree char *home = g_build_filename(directory, BH_REALM_MDS, NULL);
    g_autofree char *mds_path = g_build_filename(home, "config", NULL);
    g_autofree char *mds_text = g_strdup_printf("# For bulkhead-mds. Paths start at this file.\n"
                                                "listen = %s\n"
                                                "data_directory = data\n"
                                                "credential = credential\n"
                                                "authority = authority\n",
                                                listen);
    g_autofree char *address = bh_host_reachable(listen);
    g_autofree char *admin_path = g_build_filename(directory, "config", NULL);
    g_autofree char *admin_text =
        g_strdup_printf("# For bulkhead and its mounts. Paths start at this file.\n"
                        "mds = %s\n"
                        "credential = credential\n"
                        "key_directory = keys\n"
                        "log_directory = logs\n"
                        "allow_unencrypted = yes\n",
                        address);

    int rc = bh_directory_make(directory, 0755, error);
    if (rc == 0)
        rc = bh_directory_make(home, 0700, error);
    if (rc == 0)
        rc = write_credentials(directory, error);
    if (rc == 0 && !bh_file_exists(mds_path))
        rc = bh_file_replace(mds_path, mds_text, error);
    if (rc == 0 && !bh_file_exists(admin_path))
        rc = bh_file_replace(admin_path, admin_text, error);
    return rc;
}

int bh_realm_init_directory(const char *given, const char *listen, struct bh_error *error)
{
    g_autofree char *directory = g_canonicalize_filename(given, NULL);
    static const char *const names[] = {"config", "credential", BH_REALM_MDS, BH_REALM_CERTIFICATE};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(directory, names[i], NULL);
        if (bh_file_exists(path))
            return bh_fail(error, -EEXIST, "%s exists and is kept: choose a new directory", path);
    }
    int rc = bh_realm_write_files(directory, listen, error);
    if (rc == 0)
        rc = bh_realm_write_certificate(directory, error);
    if (rc < 0)
        return rc;

    g_autofree char *quoted = g_shell_quote(directory);
    printf("Wrote a new realm's files. Start its metadata server, then administer it:\n"
           "  bulkhead-mds --config %s/" BH_REALM_MDS "/config\n"
           "  export BULKHEAD_CONFIG=%s/config\n",
           quoted, quoted);
    return 0;
}
