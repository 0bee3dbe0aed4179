/* Carries out a change: in the cache and the journal under exclusive leases, else at the MDS. */
#pragma once

#include "client/core/change.h"

/* Fills in a fresh change, or fails. May wait. Returns 1 if there is nothing to do. */
typedef int bh_prepare_fn(struct bh_client *client, struct bh_caller *caller,
                          struct bh_change *change, void *context);

/* Prepares the change again whenever what it was based on has changed meanwhile. */
int bh_submit(struct bh_client *client, struct bh_caller *caller, Bh__Op__Kind kind,
              bh_prepare_fn *prepare, void *context);
