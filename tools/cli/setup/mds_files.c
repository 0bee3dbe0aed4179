#include "tools/cli/setup/mds_files.h"

#include "common/address.h"
#include "common/config.h"
#include "common/credential.h"
#include "tools/cli/files.h"
#include "tools/cli/setup/etcd_files.h"
#include "tools/cli/setup/hosts.h"

int bh_mds_files_listen(const struct bh_call *call, const char *address, char **listen,
                        struct bh_error *error)
{
    const char *given = call->option[BH_OPTION_LISTEN];
    if (given && !bh_address_valid(given))
        return bh_fail(error, -EINVAL, "'%.262s' is not an address: give --listen HOST:PORT",
                       given);
    int rc = given ? 0 : bh_host_check_own(address, error);
    if (rc == 0)
        *listen = given ? g_strdup(given) : bh_host_listen(address);
    return rc;
}

static int check_orphan(const char *data, const char *authority, struct bh_error *error)
{
    if (bh_directory_is_empty(data, NULL) || bh_file_exists(authority))
        return 0;
    return bh_fail(error, -EEXIST,
                   "%s has an earlier realm's data, which is kept: put its %s back, or move the "
                   "data away",
                   data, authority);
}

int bh_mds_files_check_host(bool runs_etcd, struct bh_error *error)
{
    g_autofree char *etcd = g_find_program_in_path("etcd");
    if (runs_etcd && !etcd)
        return bh_fail(error, -ENOENT,
                       "this host is to run etcd, which it lacks: install the package etcd-server");
    int rc = check_orphan(BH_STATE_MDS, BH_MDS_AUTHORITY, error);
    return rc < 0 || !runs_etcd ? rc : check_orphan(BH_STATE_ETCD, BH_ETCD_AUTHORITY, error);
}

int bh_mds_files_check_address(const char *address, struct bh_error *error)
{
    g_autofree char *own =
        bh_config_peek(BH_MDS_CONFIG, "advertise") ?: bh_config_peek(BH_MDS_CONFIG, "listen");
    if (own && g_ascii_strcasecmp(own, address) == 0)
        return 0;
    return bh_fail(error, -EEXIST,
                   BH_MDS_CONFIG " is for the MDS %s, not %s, and is kept: check the host and the "
                                 "address",
                   own ?: "without an address", address);
}

int bh_mds_files_write(const struct bh_service_user *user, const char *authority,
                       struct bh_error *error)
{
    int rc = bh_place_settings(user, BH_ETC_MDS, error);
    if (rc == 0)
        rc = bh_place_data(user, BH_STATE_MDS, error);
    if (rc == 0 && authority)
        rc = bh_place_keep(BH_MDS_AUTHORITY, authority, 0600, error);
    else if (rc == 0 && !bh_file_exists(BH_MDS_AUTHORITY))
        rc = bh_authority_create(BH_MDS_AUTHORITY, error);
    struct bh_authority *loaded = NULL;
    if (rc == 0)
        rc = bh_authority_load(BH_MDS_AUTHORITY, &loaded, error);
    if (rc == 0 && !bh_file_exists(BH_MDS_CREDENTIAL))
        rc = bh_authority_write_credential(loaded, BH_ROLE_MDS, "mds", BH_MDS_CREDENTIAL, error);
    bh_authority_free(loaded);
    if (rc == 0)
        rc = bh_place_share(user, BH_MDS_AUTHORITY, error);
    return rc < 0 ? rc : bh_place_share(user, BH_MDS_CREDENTIAL, error);
}

int bh_mds_files_draft(const char *address, const char *listen, struct bh_error *error)
{
    g_autofree char *text = g_strdup_printf("# For bulkhead-mds. Paths start at this file.\n"
                                            "listen = %s\n"
                                            "advertise = %s\n"
                                            "data_directory = " BH_STATE_MDS "\n"
                                            "credential = credential\n"
                                            "authority = authority\n",
                                            listen, address);
    return bh_file_replace(BH_MDS_DRAFT, text, error);
}

int bh_mds_files_use_etcd(const char *path, char *const *addresses, struct bh_error *error)
{
    g_autofree char *urls = bh_etcd_files_urls(addresses);
    /* The others mean nothing until the last is set. */
    const char *const keys[][2] = {{"etcd_authority", BH_ETCD_TRUSTED},
                                   {"etcd_certificate", BH_ETCD_CERTIFICATE},
                                   {"etcd_key", BH_ETCD_KEY},
                                   {"etcd", urls}};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < G_N_ELEMENTS(keys); i++)
        rc = bh_file_set_key(path, keys[i][0], keys[i][1], error);
    return rc;
}
