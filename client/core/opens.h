/* Which user opened which file, gathered for the audit log. It travels with the heartbeats. */
#pragma once

#include "client/core/state.h"

void bh_opens_init(struct bh_client *client);
void bh_opens_destroy(struct bh_client *client);

/* Never waits. Does nothing unless the volume's policy asks for it. */
void bh_opens_note(struct bh_client *client, const struct bh_caller *caller, uint64_t ino,
                   int flags);

/* What to send, or NULL. It is the same batch, and stays good, until bh_opens_delivered. */
Bh__Opens *bh_opens_batch(struct bh_client *client);
void bh_opens_delivered(struct bh_client *client);
/* Delivers all but what a Leave can carry, and returns that, or NULL. */
Bh__Opens *bh_opens_last_batch(struct bh_client *client, struct bh_caller *caller);
