/* Takes a family's requests through its worker's desk. See mds/turns/desk.h. */
#pragma once

#include "mds/family/state.h"

/* Runs the request, now or when its turn comes. Takes it, and a reference to the peer. */
void bh_waiting_admit(struct bh_family *family, struct bh_peer *peer, Bh__Request *request);
