/* Who holds a family. etcd keeps one roster for each, and changes it only by compare-and-swap. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BH_MEMBERS_MAX 8

/* A member is one MDS with one disk, known by a random number that is not 0. */
struct bh_members {
    uint32_t count;
    uint64_t ids[BH_MEMBERS_MAX];
};

struct bh_roster {
    uint64_t epoch;  /* rises with each promotion; 0 for no roster */
    uint64_t change; /* rises with each change of the set within an epoch */
    uint64_t primary;
    struct bh_members in_sync; /* the primary among them */
};

bool bh_members_have(const struct bh_members *members, uint64_t id);
/* False if there is no room. Adding one twice does nothing. */
bool bh_members_add(struct bh_members *members, uint64_t id);
void bh_members_remove(struct bh_members *members, uint64_t id);
bool bh_members_same(const struct bh_members *a, const struct bh_members *b);

bool bh_roster_valid(const struct bh_roster *roster);
bool bh_roster_newer(const struct bh_roster *a, const struct bh_roster *than);
