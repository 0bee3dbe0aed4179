#pragma once

#include "tools/cli/command.h"

#define BH_REALM_MDS "mds-0"
#define BH_REALM_CERTIFICATE "authority.pem"

/*
 * Writes those of a realm's files that `directory` lacks: mds-0/authority, mds-0/credential and
 * mds-0/config for the MDS, then the administrator's credential and, last, config.
 */
int bh_realm_write_files(const char *directory, const char *listen, struct bh_error *error);
/* Writes the realm's certificate beside the administrator's credential, unless it is there. */
int bh_realm_write_certificate(const char *directory, struct bh_error *error);

bh_command_function bh_run_realm_init;
