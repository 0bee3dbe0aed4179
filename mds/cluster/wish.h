/* Where each family ought to be. Every MDS works this out alone, and they come to agree. */
#pragma once

#include "mds/replica/roster.h"

#include <stddef.h>

#define BH_COPIES 3

/* One MDS, as another sees it. */
struct bh_candidate {
    uint64_t id;
    bool alive;
    bool keeps;    /* it should hold copies: not leaving, and not gone for long */
    bool may_lead; /* active */
    bool steady;   /* alive for a while */
};

/* `primary` is 0 for no preference. */
void bh_wish_for(uint64_t family, const struct bh_candidate *candidates, size_t count,
                 struct bh_members *members, uint64_t *primary);
