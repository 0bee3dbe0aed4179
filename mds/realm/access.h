/* Users and tokens. */
#pragma once

#include "mds/realm/office.h"

/* Adds to the pending change the removal of those of a tenant, or of one volume unless NULL. */
void bh_realm_access_forget(struct bh_realm *realm, const char *tenant, const char *volume);

/* The office's `serve` and `advance`, at a given Unix time. The second gives INT64_MAX for never.
 */
int bh_realm_access_serve(struct bh_office_call *call, int64_t now_sec);
int64_t bh_realm_access_advance(struct bh_realm *realm, int64_t now_sec);
