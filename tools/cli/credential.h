/* Asking the realm for credentials. */
#pragma once

#include "tools/cli/admin.h"

/* What the API is asked for a mount credential: --label, --root-squash, --read-only, --expires. */
int bh_credential_request(const struct bh_call *call, json_t **body, struct bh_error *error);
