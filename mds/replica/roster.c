#include "mds/replica/roster.h"

bool bh_members_have(const struct bh_members *members, uint64_t id)
{
    for (uint32_t i = 0; i < members->count; i++) {
        if (members->ids[i] == id)
            return true;
    }
    return false;
}

bool bh_members_add(struct bh_members *members, uint64_t id)
{
    if (bh_members_have(members, id))
        return true;
    if (members->count == BH_MEMBERS_MAX)
        return false;
    members->ids[members->count++] = id;
    return true;
}

void bh_members_remove(struct bh_members *members, uint64_t id)
{
    for (uint32_t i = members->count; i > 0; i--) {
        if (members->ids[i - 1] == id)
            members->ids[i - 1] = members->ids[--members->count];
    }
}

bool bh_members_same(const struct bh_members *a, const struct bh_members *b)
{
    bool same = a->count == b->count;
    for (uint32_t i = 0; same && i < a->count; i++)
        same = bh_members_have(b, a->ids[i]);
    return same;
}

bool bh_roster_valid(const struct bh_roster *roster)
{
    return roster->epoch && roster->epoch < INT64_MAX && roster->change < INT64_MAX &&
           roster->in_sync.count <= BH_MEMBERS_MAX && !bh_members_have(&roster->in_sync, 0) &&
           bh_members_have(&roster->in_sync, roster->primary);
}

bool bh_roster_newer(const struct bh_roster *a, const struct bh_roster *than)
{
    return a->epoch != than->epoch ? a->epoch > than->epoch : a->change > than->change;
}
