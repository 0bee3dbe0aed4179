/* Backups and checks of the family of support_family.h. */
#pragma once

#include "mds/upkeep/check.h"
#include "tests/unit/mds/support_family.h"

#define RIG_UPKEEP(peer, name, ...)                                                                \
    rig_reply((peer),                                                                              \
              rig_send((peer), BH__REQUEST__BODY_UPKEEP,                                           \
                       RIG_MESSAGE(UpkeepRequest, upkeep_request,                                  \
                                   .verb = BH__UPKEEP_REQUEST__VERB__##name, __VA_ARGS__)))

/* The bytes of the image that this reply opened. */
GBytes *rig_download(struct bh_peer *peer, const Bh__Reply *opened);
/* A bit for each kind of flaw that the image has. */
uint32_t rig_flaws(GBytes *bytes);
