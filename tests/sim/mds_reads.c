/* The requests that bring leases, and give them back. Follows mds/family/serve_reads.c. */
#include "tests/sim/mds.h"

void mds_show_inode(struct message *reply, uint32_t ino, struct bh_grant grant)
{
    message_add(reply, (struct item){.ino = ino,
                                     .mode = grant.mode,
                                     .serial = grant.serial,
                                     .contended = grant.contended,
                                     .content = mds.inodes[ino]});
}

static bool admit(struct mds_call *call, const struct bh_demand *demands, size_t count)
{
    return bh_leases_admit(mds.leases, &call->lease, demands, count, sim.now_ms);
}

static void grant(const struct mds_call *call, struct message *reply, struct bh_demand demand)
{
    mds_show_inode(reply, demand.ino,
                   bh_leases_grant(mds.leases, call->client->id, demand, is_directory(demand.ino),
                                   sim.now_ms));
}

int serve_acquire(struct mds_call *call, struct message *reply)
{
    const struct item *wanted = &call->request.items[0];
    struct bh_demand demand = {wanted->ino, BH_DEMAND_READ};
    if (wanted->mode == BH__LEASE_MODE__SHARED_WRITE)
        demand.kind = BH_DEMAND_WRITE;
    else if (wanted->mode == BH__LEASE_MODE__EXCLUSIVE)
        demand.kind = BH_DEMAND_EXCLUSIVE;
    if (!mds.exists[demand.ino])
        return -ESTALE;
    if (!admit(call, &demand, 1))
        return -EINPROGRESS;
    grant(call, reply, demand);
    return 0;
}

int serve_upgrade(struct mds_call *call, struct message *reply)
{
    for (size_t i = 0; i < call->request.item_count && mds_settled(call->client); i++) {
        uint32_t ino = call->request.items[i].ino;
        if (!mds.exists[ino])
            continue;
        struct bh_grant granted = bh_leases_offer_exclusive(mds.leases, call->client->id, ino,
                                                            is_directory(ino), sim.now_ms);
        if (granted.mode || granted.contended)
            mds_show_inode(reply, ino, granted);
    }
    return 0;
}

int serve_lookup(struct mds_call *call, struct message *reply)
{
    struct bh_demand parent = {call->request.items[0].ino, BH_DEMAND_READ};
    if (!admit(call, &parent, 1))
        return -EINPROGRESS;
    struct bh_demand child = {mds.inodes[parent.ino].slots[call->request.name], BH_DEMAND_READ};
    if (child.ino && !admit(call, (struct bh_demand[]){child, parent}, call->lease.ticket ? 2 : 1))
        return -EINPROGRESS;
    grant(call, reply, parent);
    if (child.ino)
        grant(call, reply, child);
    return 0;
}

int serve_list(struct mds_call *call, struct message *reply)
{
    struct bh_demand parent = {call->request.items[0].ino, BH_DEMAND_READ};
    if (!admit(call, &parent, 1))
        return -EINPROGRESS;
    grant(call, reply, parent);
    for (uint32_t name = 0; name < NAMES; name++) {
        uint32_t ino = mds.inodes[parent.ino].slots[name];
        if (!ino)
            continue;
        struct bh_grant granted =
            bh_leases_offer_read(mds.leases, call->client->id, ino, false, sim.now_ms);
        if (granted.mode)
            mds_show_inode(reply, ino, granted);
    }
    return 0;
}

int serve_release(struct mds_call *call, G_GNUC_UNUSED struct message *reply)
{
    for (size_t i = 0; i < call->request.item_count; i++) {
        Bh__Lease kept = lease_of_item(&call->request.items[i]);
        bh_leases_release(mds.leases, call->client->id, &kept);
        if (bh_leases_mode(mds.leases, call->client->id, kept.ino) > kept.mode)
            sim_saw(SAW_RELEASE_CROSSED_GRANT);
    }
    return 0;
}
