/* Users and tokens. */
#pragma once

#include "mds/realm/office.h"

/* Adds to the pending change the removal of those of a tenant, or of one volume unless NULL. */
void bh_realm_access_forget(struct bh_realm *realm, const char *tenant, const char *volume);
