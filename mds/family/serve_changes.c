/* The two requests that change a namespace. */
#include "mds/family/calls.h"

#include "common/metadata_ops.h"
#include "mds/family/clients.h"
#include "mds/family/kin.h"
#include "mds/family/ops.h"
#include "mds/family/quota.h"
#include "mds/family/reclaim.h"
#include "mds/family/view.h"
#include "mds/family/write_once.h"
#include "mds/store/files.h"

#include <inttypes.h>
#include <sys/stat.h>

#define COMMIT_MAX_CHUNKS (2 * BH_COMMIT_MAX_OPS)
/* Shared units are charged once, so this is what ties the number of extents to a quota. */
#define SHARING_MAX_QUOTAS 256

static bool creates(const Bh__Op *op, uint64_t ino)
{
    return op->kind == BH__OP__KIND__CREATE && op->ino == ino;
}

static int check_new_inode(const struct bh_tenant_client *client, uint64_t ino)
{
    if (!bh_ranges_contain(&client->progress.inodes, ino) ||
        g_hash_table_contains(client->member->orphans, &ino) ||
        !bh_leases_compatible(client->member->leases, client->id, ino, BH__LEASE_MODE__EXCLUSIVE))
        return -EINVAL;
    return bh_leases_count(client->member->leases, client->id) < BH_LEASES_PER_CLIENT ? 0 : -ENOLCK;
}

static void note_change(struct bh_family *family, const struct bh_tenant_client *client,
                        const Bh__Op *op)
{
    if (op->parent)
        bh_leases_changed(client->member->leases, client->id, op->parent, family->now_ms);
    if (op->new_parent && op->new_parent != op->parent)
        bh_leases_changed(client->member->leases, client->id, op->new_parent, family->now_ms);
    if (op->kind == BH__OP__KIND__WRITE || (op->kind == BH__OP__KIND__SETATTR && S_ISDIR(op->type)))
        bh_leases_changed(client->member->leases, client->id, op->ino, family->now_ms);
}

static bool may_commit(const struct bh_tenant_client *client, uint64_t ino, Bh__LeaseMode mode)
{
    Bh__LeaseMode held = bh_leases_mode(client->member->leases, client->id, ino);
    /* Its lease may be on a page that is yet to come; nothing has been granted since the restart.
     */
    if (client->awaited && held == BH__LEASE_MODE__NO_LEASE)
        return bh_leases_compatible(client->member->leases, client->id, ino, mode);
    return held == mode;
}

static int check_leases(const struct bh_tenant_client *client, const Bh__Op *op)
{
    uint64_t inos[BH_OP_MAX_INODES];
    for (size_t i = bh_op_inodes(op, inos); i-- > 0;) {
        if (!creates(op, inos[i]) && !may_commit(client, inos[i], BH__LEASE_MODE__EXCLUSIVE) &&
            !(op->kind == BH__OP__KIND__WRITE &&
              may_commit(client, inos[i], BH__LEASE_MODE__SHARED_WRITE)))
            return -ENOLCK;
    }
    return 0;
}

static int check_extent(const struct bh_tenant_client *client, GHashTable *chunks, const Bh__Op *op)
{
    struct bh_extent extent = bh_ops_extent(op);
    if (!extent.chunk)
        return 0;
    const Bh__Chunk *chunk = g_hash_table_lookup(chunks, &extent.chunk);
    return chunk && extent.unit + bh_extent_units(&client->member->volume, &extent) <= chunk->units
               ? 0
               : -ERANGE;
}

/* A group may be root's by inheritance, so only owners are checked. `op` is well-formed. */
static int check_owner(const struct bh_tenant_client *client, const Bh__Op *op)
{
    bool sets_owner = op->kind == BH__OP__KIND__CREATE ||
                      (op->kind == BH__OP__KIND__SETATTR && (op->flags & BH__OP__FLAG__SET_UID));
    return client->identity->root_squash && sets_owner && op->attr->uid == 0 ? -EPERM : 0;
}

static int commit_op(struct bh_family *family, const struct bh_tenant_client *client,
                     GHashTable *chunks, struct bh_judgement *judgement, const Bh__Op *op)
{
    int result = bh_ops_check(&client->member->volume, op);
    if (!result)
        result = check_owner(client, op);
    if (!result)
        result = bh_op_needs_mutate(op, bh_write_once(client->member)) ? -EXDEV
                                                                       : check_leases(client, op);
    if (!result && op->kind == BH__OP__KIND__CREATE)
        result = check_new_inode(client, op->ino);
    if (!result && op->kind == BH__OP__KIND__WRITE)
        result = check_extent(client, chunks, op);
    if (!result)
        result = bh_write_once_apply(judgement, op);
    if (result)
        return result;
    /* Neither needs undoing: a later failure evicts the client. */
    if (op->kind == BH__OP__KIND__CREATE)
        bh_leases_created(client->member->leases, client->id, op->ino);
    note_change(family, client, op);
    return 0;
}

/* A piece pays for each unit that it writes, as the client counted, whatever it frees. */
static int pay(struct bh_family *family, struct bh_tenant_client *client, const Bh__Commit *commit,
               struct bh_error *broken)
{
    uint64_t units = 0;
    uint64_t inodes = 0;
    for (size_t i = 0; i < commit->n_ops; i++) {
        const Bh__Op *op = commit->ops[i];
        inodes += op->kind == BH__OP__KIND__CREATE;
        if (op->kind == BH__OP__KIND__WRITE && op->extent->chunk) {
            struct bh_extent extent = bh_ops_extent(op);
            units += bh_extent_units(&client->member->volume, &extent);
        }
    }
    if (!bh_quota_spend(family, client, BH_BYTES, units * BH_UNIT_BYTES) ||
        !bh_quota_spend(family, client, BH_INODES, inodes))
        return bh_fail(broken, -EDQUOT, "it went over the quota with no grant");
    return 0;
}

static int apply_piece(struct bh_family *family, struct bh_tenant_client *client,
                       const Bh__Commit *commit, struct bh_judgement *judgement,
                       struct bh_error *broken)
{
    if (commit->sequence != client->progress.commit_sequence + 1)
        return bh_fail(broken, -EINVAL, "commit %" PRIu64 " came after commit %" PRIu64,
                       commit->sequence, client->progress.commit_sequence);
    if (commit->n_ops > BH_COMMIT_MAX_OPS || commit->n_chunks > COMMIT_MAX_CHUNKS)
        return bh_fail(broken, -E2BIG, "a commit was too long");
    if (commit->n_ops && client->identity->read_only)
        return bh_fail(broken, -EROFS, "it is read-only and sent a change");

    g_autoptr(GHashTable) chunks = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (size_t i = 0; i < commit->n_chunks; i++) {
        Bh__Chunk *chunk = commit->chunks[i];
        if (!bh_ranges_contain(&client->progress.chunks, chunk->id))
            return bh_fail(broken, -EINVAL, "chunk %" PRIu64 " is not open to it", chunk->id);
        if (bh_reclaim_put_geometry(family, chunk))
            return bh_fail(broken, -EINVAL, "chunk %" PRIu64 " has a wrong geometry", chunk->id);
        g_hash_table_insert(chunks, &chunk->id, chunk);
    }
    for (size_t i = 0; i < commit->n_ops; i++) {
        const Bh__Op *op = commit->ops[i];
        int result = commit_op(family, client, chunks, judgement, op);
        if (result)
            return bh_fail(broken, result,
                           "op %zu of commit %" PRIu64 " (kind %d, inode %" PRIu64
                           ") broke a rule: %s",
                           i, commit->sequence, (int)op->kind, op->ino, g_strerror(-result));
    }
    return pay(family, client, commit, broken);
}

int bh_serve_commit(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Commit *commit = call->request->commit;
    struct bh_tenant_client *client = call->client;
    if (!commit->sequence || commit->sequence != client->progress.commit_sequence) {
        struct bh_judgement judgement = bh_write_once_begin(client->member);
        if (apply_piece(family, client, commit, &judgement, &call->error)) {
            bh_volume_rollback(&client->member->volume);
            if (bh_store_failure(family->store))
                return -EIO;
            bh_clients_end(family, client, call->error.text);
            return -ESHUTDOWN;
        }
        client->progress.commit_sequence = commit->sequence;
        bh_clients_close_chunks(family, client, commit->chunks_closed_below);
        bh_clients_save(family, client);
        bh_write_once_end(family, &judgement);
        bh_member_commit(family, client->member);
    }
    reply->usage = bh_serve_usage(family, client);
    return 0;
}

static bool may_share_more(const struct bh_family *family, const struct bh_member *member)
{
    const struct bh_realm_link *link = family->setting->link;
    Bh__Quota quota = link->quota(link->realm, family->info->family);
    uint64_t most_bytes = bh_limit_of(&quota, BH_BYTES, 0).most;
    return !most_bytes ||
           member->volume.usage.live_units / SHARING_MAX_QUOTAS < most_bytes / BH_UNIT_BYTES;
}

static int check_mutate(const struct bh_family *family, const struct bh_tenant_client *client,
                        const Bh__Op *op)
{
    if (client->identity->read_only)
        return -EROFS;
    int result = bh_ops_check(&client->member->volume, op) ?: check_owner(client, op);
    if (result)
        return result;
    bool copies = op->kind == BH__OP__KIND__COPY;
    if ((op->kind == BH__OP__KIND__CREATE || op->kind == BH__OP__KIND__LINK || copies) &&
        bh_files_nearly_full(family->setting->directory))
        return -ENOSPC;
    /* If the snapshot has gone, the client finds that out when it reads the bytes instead. */
    if (copies && (!may_share_more(family, client->member) ||
                   !bh_kin_of_volume(family, client->member->branch->id, op->source_snapshot)))
        return -EOPNOTSUPP;
    if (op->kind == BH__OP__KIND__CREATE)
        return check_new_inode(client, op->ino);
    return op->kind == BH__OP__KIND__WRITE ? -EINVAL : 0;
}

static int show_inodes(struct bh_view *view, uint64_t client, const struct bh_demand *needs,
                       size_t count)
{
    struct bh_family *family = view->family;
    for (size_t i = 0; i < count; i++) {
        struct bh_inode inode;
        if (bh_volume_get_inode(&view->member->volume, needs[i].ino, &inode))
            return bh_store_stop(family->store, "an inode vanished during a change");
        bool directory = S_ISDIR(inode.attr.mode);
        struct bh_grant grant = {
            .contended = directory &&
                         bh_leases_contended(view->member->leases, needs[i].ino, family->now_ms)};
        if (needs[i].kind == BH_DEMAND_EXCLUSIVE)
            grant =
                bh_leases_grant(view->member->leases, client, needs[i], directory, family->now_ms);
        if (bh_view_add_inode(view, &inode, grant, 0))
            return -EIO;
    }
    return 0;
}

/*
 * A requester keeps its lease, and applies the op to its cache, unless it cannot know the outcome,
 * or writes that it buffered meanwhile could break a rule afterwards.
 */
static enum bh_demand_kind demand_for(const struct bh_member *member, const Bh__Op *op,
                                      uint64_t ino)
{
    if (creates(op, ino))
        return BH_DEMAND_EXCLUSIVE;
    if (op->kind == BH__OP__KIND__COPY || op->kind == BH__OP__KIND__SEAL)
        return BH_DEMAND_VACATE;
    bool loses_name =
        (op->kind == BH__OP__KIND__REMOVE || op->kind == BH__OP__KIND__RENAME) &&
        ((ino == op->ino && S_ISREG(op->type)) || (ino == op->victim && S_ISREG(op->victim_type)));
    return loses_name && bh_write_once(member) ? BH_DEMAND_VACATE : BH_DEMAND_CHANGE;
}

int bh_serve_mutate(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Mutate *mutate = call->request->mutate;
    struct bh_tenant_client *client = call->client;
    if (mutate->slot >= BH_MUTATE_SLOTS || !mutate->sequence)
        return -EINVAL;
    BH_AUTO_VIEW view = bh_view_start(family, client->member, reply);
    if (mutate->sequence == client->progress.mutate_sequences[mutate->slot])
        return 0;
    const Bh__Op *op = mutate->op;
    int result = check_mutate(family, client, op);
    if (result)
        return result;

    uint64_t inos[BH_OP_MAX_INODES];
    struct bh_demand needs[BH_OP_MAX_INODES];
    size_t count = bh_op_inodes(op, inos);
    for (size_t i = 0; i < count; i++)
        needs[i] = (struct bh_demand){inos[i], demand_for(client->member, op, inos[i])};
    size_t need_count = count;
    if (op->kind == BH__OP__KIND__COPY && op->source != op->ino && !op->source_snapshot)
        needs[need_count++] = (struct bh_demand){op->source, BH_DEMAND_READ};
    if (!bh_leases_admit(client->member->leases, &call->lease, needs, need_count, family->now_ms))
        return -EINPROGRESS;
    struct bh_judgement judgement = bh_write_once_begin(client->member);
    uint64_t copied_before = client->member->volume.copied_extents;
    result = bh_write_once_apply(&judgement, op);
    uint64_t copied = client->member->volume.copied_extents - copied_before;
    if (copied && call->visit)
        bh_visit_surcharge(call->visit, copied * BH_MILLIOPS_PER_EXTENT);
    if (!result && op->kind == BH__OP__KIND__CREATE &&
        !bh_quota_spend(family, client, BH_INODES, 1))
        result = -EDQUOT;
    if (result) {
        bh_volume_rollback(&client->member->volume);
        return result;
    }
    client->progress.mutate_sequences[mutate->slot] = mutate->sequence;
    bh_clients_save(family, client);
    bh_write_once_end(family, &judgement);
    bh_member_commit(family, client->member);
    note_change(family, client, op);
    return show_inodes(&view, client->id, needs, count);
}
