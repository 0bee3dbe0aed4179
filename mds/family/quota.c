#include "mds/family/quota.h"

#include "mds/family/kin.h"
#include "mds/family/shares.h"

/* A tenant's volumes may be on different workers, and no two may grant the same room. */
static GMutex granting;

static uint64_t used(const struct bh_family *family, enum bh_quota_kind resource)
{
    return resource == BH_BYTES ? bh_shares_held_units(family) * BH_UNIT_BYTES
                                : bh_kin_inodes(family);
}

static struct bh_limit limit_at(const struct bh_family *family, enum bh_quota_kind resource,
                                uint64_t taken)
{
    const struct bh_realm_link *link = family->setting->link;
    Bh__Quota quota = link->quota(link->realm, family->info->family);
    return bh_limit_of(&quota, resource, taken);
}

void bh_quota_charge(const struct bh_family *family)
{
    const struct bh_realm_link *link = family->setting->link;
    link->charge(link->realm, family->info->family,
                 used(family, BH_BYTES) + family->promised[BH_BYTES],
                 used(family, BH_INODES) + family->promised[BH_INODES]);
}

void bh_quota_describe(struct bh_family *family, struct bh_tenant_client *client, Bh__Usage *usage)
{
    const struct bh_realm_link *link = family->setting->link;
    Bh__Quota quota = link->quota(link->realm, family->info->family);
    struct bh_limit limits[BH_QUOTA_KINDS];
    for (enum bh_quota_kind resource = 0; resource < BH_QUOTA_KINDS; resource++) {
        limits[resource] = bh_limit_of(&quota, resource, used(family, resource));
        /* It will ask for no grants, and what it accepts must be taken under a later limit. */
        if (!limits[resource].most)
            bh_allowance_trust(&client->allowances[resource], resource);
    }
    if (limits[BH_BYTES].most)
        bh_allowance_show(&client->allowances[BH_BYTES], bh_limit_room(limits[BH_BYTES]));
    usage->quota_bytes = limits[BH_BYTES].most;
    usage->quota_used_bytes = limits[BH_BYTES].used;
    usage->quota_inodes = limits[BH_INODES].most;
    usage->quota_used_inodes = limits[BH_INODES].used;
}

static bool may_shrink(const struct bh_family *family, enum bh_quota_kind resource)
{
    GHashTableIter branches;
    g_hash_table_iter_init(&branches, family->branches);
    for (struct bh_branch *branch; g_hash_table_iter_next(&branches, NULL, (void **)&branch);) {
        if (branch->head && g_hash_table_size(branch->head->orphans))
            return true;
    }
    return resource == BH_BYTES && bh_shares_settling(family);
}

Bh__Range bh_quota_grant(struct bh_family *family, struct bh_tenant_client *client,
                         const Bh__Reserve *request)
{
    enum bh_quota_kind resource =
        request->kind == BH__RESERVE__KIND__BYTE_QUOTA ? BH_BYTES : BH_INODES;
    struct bh_allowance *allowance = &client->allowances[resource];
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&granting);
    struct bh_limit limit = limit_at(family, resource, used(family, resource));
    uint64_t room = bh_limit_room(limit);
    uint64_t to_others = family->promised[resource] - allowance->promised;
    Bh__Range range = BH__RANGE__INIT;
    range.count = bh_allowance_grant(allowance, resource, room - MIN(room, to_others), request);
    family->promised[resource] = to_others + allowance->promised;
    bh_quota_charge(family);

    /* What other volumes were only promised cannot be told from what they hold. */
    limit.used -= limit.others;
    range.first =
        !range.count && (request->least <= bh_limit_room(limit) || may_shrink(family, resource));
    return range;
}

void bh_quota_hold(struct bh_family *family, struct bh_tenant_client *client, uint64_t bytes,
                   uint64_t inodes)
{
    for (enum bh_quota_kind resource = 0; resource < BH_QUOTA_KINDS; resource++) {
        struct bh_allowance *allowance = &client->allowances[resource];
        family->promised[resource] -= allowance->promised;
        bh_allowance_hold(allowance, resource == BH_BYTES ? bytes : inodes);
        family->promised[resource] += allowance->promised;
    }
}

bool bh_quota_spend(struct bh_family *family, struct bh_tenant_client *client,
                    enum bh_quota_kind resource, uint64_t amount)
{
    struct bh_allowance *allowance = &client->allowances[resource];
    family->promised[resource] -= MIN(amount, allowance->promised);
    if (bh_allowance_spend(allowance, amount))
        return true;
    uint64_t taken = resource == BH_BYTES
                         ? bh_shares_foresee(family, client->member) * BH_UNIT_BYTES
                         : used(family, resource);
    struct bh_limit limit = limit_at(family, resource, taken);
    return !limit.most || limit.used <= limit.most;
}
