#pragma once

#include "client/core/state.h"

/*
 * Connects to the MDS, joins or resumes, and reasserts what the client holds. The first time, it
 * also opens the volume's keys. Lets go of the lock meanwhile. Sets the session's channel.
 *   -ESHUTDOWN  the client was evicted
 *   -ENOENT     the volume or snapshot does not exist, or is no longer the one that was mounted
 *   -EKEYREVOKED, -EACCES  the MDS refuses the credential, or where it comes from
 */
int bh_join(struct bh_client *client, struct bh_error *error);

/* Without the lock: all that comes before a successor's Join. As bh_client_prepare. */
int bh_join_prepare(struct bh_client *client, struct bh_error *error);
