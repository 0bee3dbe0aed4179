/*
 * The files of bulkhead-etcd.service, and an MDS's certificate for it. They have an authority of
 * their own: etcd admits whoever that has signed, and the realm's signs tenants' credentials.
 */
#pragma once

#include "tools/cli/setup/place.h"

#define BH_ETCD_MEMBERS 3
#define BH_ETCD_AUTHORITY BH_ETC_ETCD "/authority"
#define BH_ETCD_TRUSTED BH_ETC_ETCD "/authority.pem"
#define BH_ETCD_CERTIFICATE BH_ETC_ETCD "/certificate.pem"
#define BH_ETCD_KEY BH_ETC_ETCD "/key.pem"
#define BH_ETCD_ENVIRONMENT BH_ETC_ETCD "/environment"

/* Of the MDS in `addresses`, the first BH_ETCD_MEMBERS have a member on their hosts. */

/* The value of the MDS's key `etcd`, for g_free. */
char *bh_etcd_files_urls(char *const *addresses);
/* The other way round, for g_strfreev; NULL unless that is what it was made from. */
char **bh_etcd_files_hosts(const char *urls);
bool bh_etcd_files_is_member(char *const *addresses, const char *own);

/* Writes what is missing for the MDS at `own`. With a NULL `authority` (PEM), it makes one. */
int bh_etcd_files_write(const struct bh_service_user *user, const char *authority,
                        char *const *addresses, const char *own, const char *listen,
                        struct bh_error *error);
