#pragma once

#include "common/error.h"

#define BH_REALM_MDS "mds-0"
#define BH_REALM_CERTIFICATE "authority.pem"

/*
 * Writes those of a realm's files that `directory` lacks: mds-0/authority, mds-0/credential and
 * mds-0/config for the MDS, then the administrator's credential and, last, config.
 */
int bh_realm_write_files(const char *directory, const char *listen, struct bh_error *error);
/* Writes the realm's certificate beside the administrator's credential, unless it is there. */
int bh_realm_write_certificate(const char *directory, struct bh_error *error);

/* `realm init DIR`: all of those files, in a directory that has none of them. */
int bh_realm_init_directory(const char *given, const char *listen, struct bh_error *error);
