/* The two requests that change the volume. Follows mds/family/serve_changes.c and ops.c. */
#include "tests/sim/mds.h"
#include "tests/sim/model.h"

static int check(const struct change *change)
{
    for (size_t i = 0; i < change->edit_count; i++) {
        uint32_t ino = change->edits[i].ino;
        if (mds.exists[ino] == change_creates(change, ino))
            return -ESTALE;
    }
    for (size_t i = 0; i < change->edit_count; i++) {
        const struct edit *edit = &change->edits[i];
        if (is_directory(edit->ino) && mds.inodes[edit->ino].slots[edit->slot] != edit->before)
            return change->kind == CREATE ? -EEXIST : -ESTALE;
    }
    return 0;
}

static void apply(const struct mds_client *client, struct change *change)
{
    model_applied(change, client->id);
    for (size_t i = 0; i < change->edit_count; i++) {
        const struct edit *edit = &change->edits[i];
        mds.exists[edit->ino] = true;
        mds.inodes[edit->ino].slots[edit->slot] = edit->after;
    }
    uint32_t inos[BH_OP_MAX_INODES];
    for (size_t i = 0, count = change_inodes(change, inos); i < count; i++) {
        mds_note_unused(inos[i]);
        if (is_directory(inos[i]) || change_writes(change))
            bh_leases_changed(mds.leases, client->id, inos[i], sim.now_ms);
    }
}

static bool may_commit(const struct mds_client *client, uint32_t ino, Bh__LeaseMode mode)
{
    Bh__LeaseMode held = bh_leases_mode(mds.leases, client->id, ino);
    if (client->awaited && held == BH__LEASE_MODE__NO_LEASE)
        return bh_leases_compatible(mds.leases, client->id, ino, mode);
    return held == mode;
}

static int check_leases(const struct mds_client *client, const struct change *change)
{
    for (size_t i = 0; i < change->edit_count; i++) {
        uint32_t ino = change->edits[i].ino;
        if (!change_creates(change, ino) && !may_commit(client, ino, BH__LEASE_MODE__EXCLUSIVE) &&
            !(change_writes(change) && may_commit(client, ino, BH__LEASE_MODE__SHARED_WRITE)))
            return -ENOLCK;
    }
    return 0;
}

int serve_commit(struct mds_call *call, G_GNUC_UNUSED struct message *reply)
{
    const struct message *commit = &call->request;
    struct mds_client *client = call->client;
    if (commit->sequence == client->commit_sequence) {
        sim_saw(SAW_COMMIT_REPEATED);
        if (sim.flaw != MDS_REPEATS_COMMIT)
            return 0;
    } else {
        bh_assert(commit->sequence == client->commit_sequence + 1);
    }
    for (size_t i = 0; i < commit->change_count; i++) {
        struct change *change = commit->changes[i];
        int result = check(change);
        if (!result)
            result = check_leases(client, change);
        if (result) {
            /* The MDS would evict a client that did no wrong, and lose its changes. */
            sim_fail(EVICTED_WRONGLY, "change %u broke a rule: %s", change->id,
                     g_strerror(-result));
            return result;
        }
        apply(client, change);
        if (change->kind == CREATE)
            bh_leases_created(mds.leases, client->id, change->file);
    }
    client->commit_sequence = commit->sequence;
    return 0;
}

int serve_mutate(struct mds_call *call, struct message *reply)
{
    const struct message *mutate = &call->request;
    struct mds_client *client = call->client;
    if (mutate->sequence == client->mutate_sequences[mutate->slot]) {
        sim_saw(SAW_MUTATE_REPEATED);
        return 0;
    }
    struct change *change = mutate->changes[0];
    uint32_t inos[BH_OP_MAX_INODES];
    struct bh_demand demands[BH_OP_MAX_INODES];
    size_t count = change_inodes(change, inos);
    for (size_t i = 0; i < count; i++)
        demands[i] = (struct bh_demand){
            inos[i], change_creates(change, inos[i]) ? BH_DEMAND_EXCLUSIVE : BH_DEMAND_CHANGE};
    if (!bh_leases_admit(mds.leases, &call->lease, demands, count, sim.now_ms))
        return -EINPROGRESS;
    int result = check(change);
    if (result)
        return result;
    apply(client, change);
    client->mutate_sequences[mutate->slot] = mutate->sequence;
    for (size_t i = 0; i < count; i++) {
        struct bh_grant grant = {.contended = is_directory(inos[i]) &&
                                              bh_leases_contended(mds.leases, inos[i], sim.now_ms)};
        if (demands[i].kind == BH_DEMAND_EXCLUSIVE)
            grant = bh_leases_grant(mds.leases, client->id, demands[i], false, sim.now_ms);
        mds_show_inode(reply, inos[i], grant);
    }
    return 0;
}
