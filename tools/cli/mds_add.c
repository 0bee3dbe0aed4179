/* The files of one more MDS. Only an MDS has the authority's key, so they come from one's own. */
#include "common/address.h"
#include "common/config.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/mds.h"
#include "tools/cli/realm.h"

#include <sodium.h>
#include <stdio.h>

static int copy_secret(const char *from, const char *to, struct bh_error *error)
{
    g_autofree char *data = NULL;
    gsize length = 0;
    g_autoptr(GError) problem = NULL;
    if (!g_file_get_contents(from, &data, &length, &problem))
        return bh_fail(error, -EIO, "%s; run this where that MDS's files are, as their owner",
                       problem->message);
    bool written = g_file_set_contents_full(
        to, data, (gssize)length, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
        0600, &problem);
    sodium_memzero(data, length);
    return written ? 0
                   : bh_fail(error, -EIO, "%s; check the directory's owner and free space",
                             problem->message);
}

static int check_model(const char *model, struct bh_error *error)
{
    g_autofree char *authority = bh_config_peek(model, "authority");
    g_autofree char *etcd = bh_config_peek(model, "etcd");
    if (!authority)
        return bh_fail(error, -ENOENT,
                       "%s is not the readable config file of an MDS: name one, on its host",
                       model);
    if (!etcd)
        return bh_fail(error, -EINVAL,
                       "that MDS runs alone: first set `etcd` in %s, and start it again", model);
    return 0;
}

int bh_mds_write_files(const char *model, const char *listen, const char *directory,
                       struct bh_error *error)
{
    static const char *const files[] = {"credential", "authority", "etcd_authority",
                                        "etcd_certificate", "etcd_key"};
    static const char *const values[] = {"etcd", "lease_ms", "client_timeout_ms", "failover_ms"};
    g_autofree char *absolute = g_canonicalize_filename(model, NULL);
    g_autofree char *base = g_path_get_dirname(absolute);
    g_autoptr(GString) text = g_string_new("# For bulkhead-mds. Paths start at this file.\n");
    g_string_append_printf(text, "listen = %s\ndata_directory = data\n", listen);
    int rc = check_model(model, error);
    if (rc == 0)
        rc = bh_directory_make(directory, 0700, error);
    for (size_t i = 0; rc == 0 && i < G_N_ELEMENTS(files); i++) {
        g_autofree char *path = bh_config_peek(model, files[i]);
        if (!path)
            continue;
        g_autofree char *from = g_canonicalize_filename(path, base);
        g_autofree char *to = g_build_filename(directory, files[i], NULL);
        rc = copy_secret(from, to, error);
        g_string_append_printf(text, "%s = %s\n", files[i], files[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(values); i++) {
        g_autofree char *value = bh_config_peek(model, values[i]);
        if (value)
            g_string_append_printf(text, "%s = %s\n", values[i], value);
    }
    g_autofree char *config = g_build_filename(directory, "config", NULL);
    return rc < 0 ? rc : bh_file_replace(config, text->str, error);
}

/* A new MDS takes the place of any other at its address, which is meant only for a dead one. */
static int check_vacant(struct bh_admin *admin, const char *listen, struct bh_error *error)
{
    g_autoptr(json_t) survey = NULL;
    if (bh_mds_survey(admin, &survey, error) != 0 || bh_mds_is_alone(survey))
        return 0;
    if (bh_flag_of(bh_mds_find(survey, listen), "up"))
        return bh_fail(error, -EADDRINUSE, "an MDS is running at %s: give --listen another address",
                       listen);
    return 0;
}

int bh_run_mds_add(const struct bh_call *call, struct bh_error *error)
{
    const char *listen = call->option[BH_OPTION_LISTEN];
    g_autofree char *directory = g_canonicalize_filename(call->option[BH_OPTION_OUT], NULL);
    if (!bh_address_valid(listen) || g_str_has_prefix(listen, "0.0.0.0:") ||
        g_str_has_prefix(listen, "[::]:") || g_str_has_suffix(listen, ":0"))
        return bh_fail(error, -EINVAL,
                       "'%.262s' is not an address that others can reach: write HOST:PORT, as in "
                       "mds2:7400",
                       listen);
    if (bh_file_exists(directory))
        return bh_fail(error, -EEXIST, "%s exists: give --out a new directory", directory);

    /* An MDS's host may have no admin's config, which is needed only to find the model. */
    g_autofree char *model = g_strdup(bh_call_argument(call, 0));
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0 && !model) {
        g_autofree char *realm = g_path_get_dirname(admin.settings.path);
        model = g_build_filename(realm, BH_REALM_MDS, "config", NULL);
    }
    if (rc == 0)
        rc = check_vacant(&admin, listen, error);
    else if (model)
        rc = 0;
    if (rc == 0)
        rc = bh_mds_write_files(model, listen, directory, error);
    if (rc < 0)
        return rc;
    g_autofree char *quoted = g_shell_quote(directory);
    printf("Wrote %s, which holds the realm's signing key: move it safely to the new host. Then:\n"
           "  bulkhead-mds --config %s/config\n"
           "and add %s to 'mds' in the config files of the nodes, clients and admins.\n",
           directory, quoted, listen);
    return 0;
}
