/* The files of bulkhead-mds.service: what `realm init` and `mds join` share. */
#pragma once

#include "tools/cli/command.h"
#include "tools/cli/setup/place.h"

#define BH_MDS_CONFIG BH_ETC_MDS "/config"
#define BH_MDS_AUTHORITY BH_ETC_MDS "/authority"
#define BH_MDS_CREDENTIAL BH_ETC_MDS "/credential"
#define BH_MDS_DRAFT BH_MDS_CONFIG ".new"
#define BH_MDS_START "  systemctl enable --now bulkhead-mds\n"

/* Where the MDS that others reach at `address` listens, for g_free. Fails on the wrong host. */
int bh_mds_files_listen(const struct bh_call *call, const char *address, char **listen,
                        struct bh_error *error);
/* Fails if an earlier realm's data is here without its secrets, or if etcd is needed and missing.
 */
int bh_mds_files_check_host(bool runs_etcd, struct bh_error *error);
/* Of a host that has a config: fails unless its MDS is the one at `address`. */
int bh_mds_files_check_address(const char *address, struct bh_error *error);

/* Writes all that is missing but the config. With a NULL `authority` (PEM), it makes one. */
int bh_mds_files_write(const struct bh_service_user *user, const char *authority,
                       struct bh_error *error);
/* Writes BH_MDS_DRAFT, for a lone MDS. */
int bh_mds_files_draft(const char *address, const char *listen, struct bh_error *error);
/* Makes the config at `path` that of one of several. */
int bh_mds_files_use_etcd(const char *path, char *const *addresses, struct bh_error *error);
