/* Whom the CLI trusts, and what it shows. */
#pragma once

#include "tools/cli/admin.h"

/* The realm's certificate as PEM, for g_free: the credential's, or else the key `authority`. */
int bh_rest_authority(const struct bh_settings *settings, char **certificate,
                      struct bh_error *error);

/* Sets `https`, and `token` if that is what it shows. May be repeated. */
int bh_rest_prepare(struct bh_admin *admin, struct bh_error *error);
