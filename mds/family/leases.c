#include "mds/family/leases.h"

#include "common/error.h"
#include "mds/family/lease_state.h"

#define NO_TICKET UINT64_MAX /* behind everyone who waits */

static struct bh_lease_inode *find_inode(const struct bh_leases *leases, uint64_t ino)
{
    return g_hash_table_lookup(leases->inodes, &ino);
}

/* The mode that meets a need. A change counts as EXCLUSIVE, though nothing is granted for it. */
static Bh__LeaseMode target_mode(const struct bh_leases *leases, uint64_t client,
                                 struct bh_demand need, uint64_t now_ms)
{
    if (bh_leases_mode(leases, client, need.ino) == BH_EXCLUSIVE)
        return BH_EXCLUSIVE;
    if (need.kind == BH_DEMAND_READ)
        return BH_READ;
    const struct bh_lease_inode *inode = find_inode(leases, need.ino);
    if (need.kind == BH_DEMAND_WRITE &&
        ((inode && inode->mode_counts[BH_SHARED_WRITE]) ||
         bh_activity_other_writer(&leases->activity, client, need.ino, now_ms)))
        return BH_SHARED_WRITE;
    return BH_EXCLUSIVE;
}

/* Whether the requester's own lease must go before it can have `target`. */
static bool own_lease_in_way(Bh__LeaseMode own, struct bh_demand need, Bh__LeaseMode target)
{
    if (need.kind == BH_DEMAND_VACATE)
        return own != BH_NO_LEASE;
    return need.kind != BH_DEMAND_CHANGE && own != BH_NO_LEASE && own != target &&
           !(own == BH_READ && target == BH_EXCLUSIVE);
}

static bool holders_in_way(const struct bh_leases *leases, uint64_t client, struct bh_demand need,
                           Bh__LeaseMode target)
{
    return !bh_leases_compatible(leases, client, need.ino, target) ||
           own_lease_in_way(bh_leases_mode(leases, client, need.ino), need, target);
}

static void recall_for(struct bh_leases *leases, uint64_t client, struct bh_demand need,
                       Bh__LeaseMode target, uint64_t now_ms)
{
    for (GList *link = find_inode(leases, need.ino)->holders.head; link; link = link->next) {
        struct bh_lease_holder *holder = link->data;
        bool in_way =
            holder->mode != BH_NO_LEASE && (holder->mode != target || target == BH_EXCLUSIVE);
        if (holder->client->id == client)
            in_way = own_lease_in_way(holder->mode, need, target);
        bool may_read = holder->mode == BH_EXCLUSIVE && target == BH_READ;
        if (in_way)
            bh_lease_start_recall(leases, holder, may_read ? BH_READ : BH_NO_LEASE, now_ms);
    }
}

static bool queued_behind(const struct bh_lease_inode *inode, struct bh_demand need,
                          uint64_t ticket)
{
    for (GList *link = inode->claims.head; link; link = link->next) {
        const struct bh_lease_claim *claim = link->data;
        if (claim->request->ticket >= ticket)
            break;
        if (claim->need.kind != BH_DEMAND_READ || need.kind != BH_DEMAND_READ)
            return true;
    }
    return false;
}

/* Whether the need can be met now. If only holders stand in the way, recalls them. */
static bool clear_way(struct bh_leases *leases, uint64_t client, struct bh_demand need,
                      uint64_t ticket, uint64_t now_ms)
{
    const struct bh_lease_inode *inode = find_inode(leases, need.ino);
    if (!inode)
        return true;
    if (queued_behind(inode, need, ticket))
        return false;
    Bh__LeaseMode target = target_mode(leases, client, need, now_ms);
    if (holders_in_way(leases, client, need, target))
        recall_for(leases, client, need, target, now_ms);
    return !inode->recalls;
}

static void add_claim(struct bh_leases *leases, struct bh_lease_request *request,
                      struct bh_demand need)
{
    struct bh_lease_claim *claim = &request->claims[request->claim_count++];
    *claim = (struct bh_lease_claim){.need = need, .request = request, .place.data = claim};
    GQueue *claims = &bh_lease_inode(leases, need.ino)->claims;
    GList *before = claims->tail;
    while (before && ((struct bh_lease_claim *)before->data)->request->ticket > request->ticket)
        before = before->prev;
    g_queue_insert_after_link(claims, before, &claim->place);
}

static void drop_claims(struct bh_leases *leases, struct bh_lease_request *request)
{
    for (size_t i = 0; i < request->claim_count; i++) {
        struct bh_lease_claim *claim = &request->claims[i];
        struct bh_lease_inode *inode = find_inode(leases, claim->need.ino);
        g_queue_unlink(&inode->claims, &claim->place);
        /* A read held up no other read. */
        const struct bh_lease_claim *first = g_queue_peek_head(&inode->claims);
        if (first && (claim->need.kind != BH_DEMAND_READ || first->need.kind != BH_DEMAND_READ))
            bh_lease_wake_front(leases, inode);
        bh_lease_drop_if_unused(leases, inode);
    }
    request->claim_count = 0;
}

static bool claims_match(const struct bh_lease_request *request, const struct bh_demand *needs,
                         size_t count)
{
    bool same = request->claim_count == count;
    for (size_t i = 0; same && i < count; i++)
        same = request->claims[i].need.ino == needs[i].ino &&
               request->claims[i].need.kind == needs[i].kind;
    return same;
}

bool bh_leases_admit(struct bh_leases *leases, struct bh_lease_request *request,
                     const struct bh_demand *needs, size_t count, uint64_t now_ms)
{
    bh_assert(count <= BH_OP_MAX_INODES);
    bool clear = true;
    for (size_t i = 0; i < count; i++)
        clear &= clear_way(leases, request->client, needs[i],
                           request->ticket ? request->ticket : NO_TICKET, now_ms);
    if (clear || claims_match(request, needs, count))
        return clear;
    drop_claims(leases, request);
    if (!request->ticket)
        request->ticket = ++leases->last_ticket;
    for (size_t i = 0; i < count; i++)
        add_claim(leases, request, needs[i]);
    return false;
}

void bh_leases_withdraw(struct bh_leases *leases, struct bh_lease_request *request)
{
    drop_claims(leases, request);
    bh_lease_dequeue(&leases->woken, &request->wake);
}

static struct bh_grant give(struct bh_leases *leases, uint64_t client, uint64_t ino,
                            Bh__LeaseMode mode)
{
    struct bh_lease_holder *holder = bh_lease_holder(leases, client, ino);
    bh_assert(!holder->inode->recalls && bh_leases_compatible(leases, client, ino, mode));
    holder->serial = ++holder->client->last_serial;
    bh_lease_set_mode(leases, holder, mode);
    return (struct bh_grant){.mode = mode, .serial = holder->serial};
}

struct bh_grant bh_leases_grant(struct bh_leases *leases, uint64_t client, struct bh_demand need,
                                bool directory, uint64_t now_ms)
{
    bh_assert(need.kind != BH_DEMAND_VACATE && need.kind != BH_DEMAND_CHANGE);
    Bh__LeaseMode target = target_mode(leases, client, need, now_ms);
    if (need.kind == BH_DEMAND_WRITE)
        bh_activity_change(&leases->activity, client, need.ino, now_ms);
    if (directory && target == BH_READ) {
        bh_activity_read(&leases->activity, client, need.ino, now_ms);
        if (bh_leases_contended(leases, need.ino, now_ms))
            return (struct bh_grant){.contended = true};
    }
    return give(leases, client, need.ino, target);
}

static bool has_room(const struct bh_leases *leases, uint64_t client, uint64_t ino)
{
    return bh_leases_count(leases, client) < BH_LEASES_OFFERED_PER_CLIENT ||
           bh_leases_mode(leases, client, ino) != BH_NO_LEASE;
}

struct bh_grant bh_leases_offer_read(struct bh_leases *leases, uint64_t client, uint64_t ino,
                                     bool directory, uint64_t now_ms)
{
    struct bh_demand need = {ino, BH_DEMAND_READ};
    Bh__LeaseMode own = bh_leases_mode(leases, client, ino);
    if (own == BH_EXCLUSIVE || own == BH_SHARED_WRITE || !has_room(leases, client, ino) ||
        !clear_way(leases, client, need, NO_TICKET, now_ms))
        return (struct bh_grant){0};
    return bh_leases_grant(leases, client, need, directory, now_ms);
}

struct bh_grant bh_leases_offer_exclusive(struct bh_leases *leases, uint64_t client, uint64_t ino,
                                          bool directory, uint64_t now_ms)
{
    if (directory && bh_leases_contended(leases, ino, now_ms) &&
        bh_leases_mode(leases, client, ino) != BH_EXCLUSIVE)
        return (struct bh_grant){.contended = bh_leases_compatible(leases, client, ino, BH_READ)};
    const struct bh_lease_inode *inode = find_inode(leases, ino);
    if (!has_room(leases, client, ino) || (inode && (inode->claims.length || inode->recalls)) ||
        holders_in_way(leases, client, (struct bh_demand){ino, BH_DEMAND_EXCLUSIVE}, BH_EXCLUSIVE))
        return (struct bh_grant){0};
    return give(leases, client, ino, BH_EXCLUSIVE);
}

void bh_leases_changed(struct bh_leases *leases, uint64_t client, uint64_t ino, uint64_t now_ms)
{
    bh_activity_change(&leases->activity, client, ino, now_ms);
}

bool bh_leases_contended(const struct bh_leases *leases, uint64_t directory, uint64_t now_ms)
{
    return bh_activity_contended(&leases->activity, directory, now_ms);
}
