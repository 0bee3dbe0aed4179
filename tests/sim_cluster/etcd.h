/* etcd, and the rebuilding of its rosters after their loss. The list of members is never lost. */
#pragma once

#include "tests/sim_cluster/mds.h"

struct swap {
    struct holding *holding;
    struct bh_roster old;
    struct bh_roster proposed;
    bool late;
    bool over; /* it can no longer take effect */
};

struct etcd {
    struct host host;
    struct bh_roster rosters[FAMILIES];
    struct member members[MAX_MEMBERS];
    uint32_t member_count;
    uint64_t sick_until_ms;
    GPtrArray *swaps;
};

extern struct etcd etcd;

void etcd_start(void);
void etcd_stop(void);
bool etcd_answers(const struct host *host);
/* Enters it, in place of any earlier disk of that machine. */
void etcd_register(struct mds *mds);
/* NULL if it is not entered. */
struct member *etcd_member(const struct mds *mds);
void etcd_swap(struct holding *holding, const struct bh_roster *old,
               const struct bh_roster *proposed);
void etcd_put(enum family family, const struct bh_roster *roster);

/* Whether each set that etcd holds, or may yet hold, has `count` copies outside `mds`. */
bool etcd_can_spare(enum family family, const struct mds *mds, uint32_t count);

/* rebuild.c. An admin soon rebuilds the rosters. */
void etcd_lose(void);
