#include "mds/cluster/wish.h"

#include <stdlib.h>

/* Rendezvous hashing, so that a new or departing MDS moves only its own share. */
static uint64_t affinity(uint64_t family, uint64_t member)
{
    uint64_t mixed = member ^ (family * 0x9e3779b97f4a7c15U);
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
    return mixed ^ mixed >> 31;
}

static const struct bh_candidate *take_best(uint64_t family, const struct bh_candidate *candidates,
                                            size_t count, bool must_lead, struct bh_members *taken)
{
    bool must_live = taken->count >= BH_COPIES;
    const struct bh_candidate *best = NULL;
    for (const struct bh_candidate *next = candidates; next < candidates + count; next++) {
        if (next->keeps && (next->alive || !must_live) && (next->may_lead || !must_lead) &&
            !bh_members_have(taken, next->id) &&
            (!best || affinity(family, next->id) > affinity(family, best->id)))
            best = next;
    }
    if (best)
        bh_members_add(taken, best->id);
    return best;
}

static int by_id(const void *first, const void *second)
{
    uint64_t a = ((const struct bh_candidate *)first)->id;
    uint64_t b = ((const struct bh_candidate *)second)->id;
    return (a > b) - (a < b);
}

void bh_wish_for(uint64_t family, const struct bh_candidate *candidates, size_t count,
                 struct bh_members *members, uint64_t *primary)
{
    *members = (struct bh_members){0};
    struct bh_candidate chosen[BH_MEMBERS_MAX];
    uint32_t living = 0;
    uint32_t leaders = 0;
    /* One that is briefly down keeps its place, but two must be alive to serve at all. */
    while (members->count < BH_COPIES || living < 2) {
        /* Standbys alone would have nobody to hand the family to. */
        bool must_lead = !leaders && members->count == BH_COPIES - 1;
        const struct bh_candidate *best = take_best(family, candidates, count, must_lead, members);
        if (!best && must_lead)
            best = take_best(family, candidates, count, false, members);
        if (!best)
            break;
        chosen[members->count - 1] = *best;
        living += best->alive;
        leaders += best->may_lead;
    }

    /* Families are numbered in sequence, so taking turns spreads even a few of them. */
    qsort(chosen, members->count, sizeof *chosen, by_id);
    *primary = 0;
    for (uint32_t turn = 0; turn < members->count; turn++) {
        const struct bh_candidate *next =
            &chosen[((uint64_t)(uint32_t)family + turn) % members->count];
        if (next->may_lead && next->alive) {
            *primary = next->steady ? next->id : 0;
            break;
        }
    }
}
