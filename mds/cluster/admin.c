/* What admins and other MDS ask about the cluster. */
#include "mds/cluster/state.h"
#include "mds/family/arena.h"

#define INVENTORY_PAGE 16384

struct call {
    struct bh_errand errand;
    struct bh_cluster *cluster;
    struct bh_peer *peer;
    Bh__Request *request;
    struct bh_arena arena;
    Bh__ClusterReply reply;
    struct bh_error error;
};

static bool is_up(const struct bh_member *member)
{
    return member && member->alive && member->state != BH__MDS_STATE__MDS_REMOVED;
}

static void count_roles(const struct bh_cluster *cluster, uint64_t id, Bh__MdsStatus *status)
{
    GHashTableIter rosters;
    g_hash_table_iter_init(&rosters, cluster->rosters);
    for (void *known; g_hash_table_iter_next(&rosters, &known, NULL);) {
        const struct bh_roster *roster = &((const struct bh_known_roster *)known)->roster;
        status->primaries += roster->primary == id;
        status->copies += bh_members_have(&roster->in_sync, id);
    }
}

static uint32_t count_short(const struct bh_cluster *cluster, uint32_t keepers)
{
    uint32_t count = 0;
    GHashTableIter rosters;
    g_hash_table_iter_init(&rosters, cluster->rosters);
    for (void *known; g_hash_table_iter_next(&rosters, &known, NULL);) {
        const struct bh_members *in_sync = &((const struct bh_known_roster *)known)->roster.in_sync;
        uint32_t live = 0;
        for (uint32_t i = 0; i < in_sync->count; i++)
            live += is_up(bh_members_find(cluster, in_sync->ids[i]));
        count += live < CLAMP(keepers, 2, BH_COPIES);
    }
    return count;
}

static void locate(struct call *call, uint64_t family)
{
    const struct bh_known_roster *known = g_hash_table_lookup(call->cluster->rosters, &family);
    for (uint32_t i = 0; known && i < known->roster.in_sync.count; i++) {
        const struct bh_member *member =
            bh_members_find(call->cluster, known->roster.in_sync.ids[i]);
        if (!member)
            continue;
        char *address = bh_arena_text(&call->arena, member->address);
        BH_ARENA_APPEND(&call->arena, &call->reply, in_sync, address);
        if (member->id == known->roster.primary)
            call->reply.primary = address;
    }
}

static void describe(struct bh_cluster *cluster, struct bh_arena *arena, Bh__ClusterReply *reply)
{
    uint32_t keepers = 0;
    for (guint i = 0; i < cluster->members->len; i++) {
        const struct bh_member *member = cluster->members->pdata[i];
        if (member->state == BH__MDS_STATE__MDS_REMOVED)
            continue;
        Bh__MdsStatus status = BH__MDS_STATUS__INIT;
        status.address = bh_arena_text(arena, member->address);
        status.state = member->state;
        status.up = member->alive;
        if (member->alive)
            status.release =
                bh_arena_text(arena, member->id == cluster->self ? bh_this_release.name
                                                                 : member->greeting.release);
        count_roles(cluster, member->id, &status);
        if (member->superseded && !status.copies)
            continue;
        keepers += member->state != BH__MDS_STATE__MDS_LEAVING;
        BH_ARENA_APPEND(arena, reply, members, BH_ARENA_CLONE(arena, status));
    }
    reply->families = g_hash_table_size(cluster->rosters);
    reply->short_families = count_short(cluster, keepers);
    reply->etcd_fault = bh_arena_text(arena, cluster->etcd_fault.text);
}

void bh_cluster_describe(struct bh_cluster *cluster, struct bh_arena *arena,
                         Bh__ClusterReply *reply)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    describe(cluster, arena, reply);
}

static void list(struct call *call)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&call->cluster->lock);
    describe(call->cluster, &call->arena, &call->reply);
    if (call->request->cluster->locate)
        locate(call, call->request->cluster->family);
}

static int check_state(struct call *call, uint64_t *id)
{
    const Bh__ClusterRequest *request = call->request->cluster;
    struct bh_cluster *cluster = call->cluster;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    uint32_t keepers = 0;
    uint32_t leaders = 0;
    for (guint i = 0; i < cluster->members->len; i++) {
        const struct bh_member *member = cluster->members->pdata[i];
        if (member->state != BH__MDS_STATE__MDS_REMOVED && !member->superseded &&
            strcmp(member->address, request->address) == 0) {
            *id = member->id;
        } else if (is_up(member)) {
            keepers += member->state != BH__MDS_STATE__MDS_LEAVING;
            leaders += member->state == BH__MDS_STATE__MDS_ACTIVE;
        }
    }
    Bh__MdsStatus roles = BH__MDS_STATUS__INIT;
    count_roles(cluster, *id, &roles);
    if ((uint32_t)request->state > BH__MDS_STATE__MDS_REMOVED)
        return bh_fail(&call->error, -EINVAL, "the MDS does not know that state: upgrade it");
    if (!*id)
        return bh_fail(&call->error, -ENOENT, "there is no MDS at %.262s: see `bulkhead mds list`",
                       request->address);
    if (request->state != BH__MDS_STATE__MDS_ACTIVE && !leaders)
        return bh_fail(&call->error, -EPERM,
                       "no other MDS is up and active: start, resume or add one first");
    if (request->state >= BH__MDS_STATE__MDS_LEAVING && keepers < 2)
        return bh_fail(&call->error, -EPERM,
                       "two other MDS must be up to keep the copies: start or add one first");
    if (request->state == BH__MDS_STATE__MDS_REMOVED && roles.copies)
        return bh_fail(&call->error, -EBUSY, "the MDS at %s still has %u copies in sync: wait",
                       request->address, roles.copies);
    return 0;
}

static int administer(struct call *call)
{
    const Bh__ClusterRequest *request = call->request->cluster;
    struct bh_cluster *cluster = call->cluster;
    int result = bh_rosters_poll(cluster, &call->error);
    uint64_t id = 0;
    switch (request->verb) {
    case BH__CLUSTER_REQUEST__VERB__LIST:
        result = 0;
        break;
    case BH__CLUSTER_REQUEST__VERB__SET_STATE:
        if (!result)
            result = check_state(call, &id);
        if (!result)
            result =
                bh_rosters_set_member(cluster, id, request->address, request->state, &call->error);
        break;
    case BH__CLUSTER_REQUEST__VERB__REBUILD:
        if (!result || result == -ENODATA)
            result = bh_rebuild_rosters(cluster, request->member_count, &call->reply.rebuilt,
                                        &call->error);
        if (!result)
            result = bh_rosters_poll(cluster, &call->error);
        break;
    default:
        return bh_fail(&call->error, -EOPNOTSUPP, "the MDS does not know this command: upgrade it");
    }
    bh_members_review(cluster);
    list(call);
    /* To the caller, that code would mean that this MDS is out of reach. */
    return result == -EHOSTUNREACH ? -EIO : result;
}

static int list_copies(struct call *call)
{
    const Bh__PeerCall *request = call->request->peer_call;
    g_autoptr(GArray) held = g_array_new(false, false, sizeof(Bh__HeldCopy));
    if (request->verb == BH__PEER_CALL__VERB__INVENTORY)
        bh_rebuild_inventory(call->cluster, request->family, held);
    else if (bh_rebuild_fence(call->cluster, request, held))
        return bh_fail(&call->error, -EAGAIN, "a family is still stopping: try again");
    for (guint i = 0; i < MIN(held->len, INVENTORY_PAGE); i++)
        BH_ARENA_APPEND(&call->arena, &call->reply, held,
                        BH_ARENA_CLONE(&call->arena, g_array_index(held, Bh__HeldCopy, i)));
    return 0;
}

static void run_call(struct bh_errand *errand)
{
    g_autofree struct call *call = (struct call *)errand;
    int result = 0;
    if (call->cluster->stopping)
        result = bh_fail(&call->error, -EREMOTE, "this MDS is stopping: ask another");
    else if (call->request->body_case == BH__REQUEST__BODY_CLUSTER)
        result = administer(call);
    else
        result = list_copies(call);
    bh_cluster_answer(call->peer, call->request, result, &call->reply, &call->error);
    bh_arena_clear(&call->arena);
}

static int answer_peer(struct bh_cluster *cluster, const Bh__PeerCall *call,
                       Bh__ClusterReply *reply, struct bh_error *error)
{
    if (call->to != cluster->self)
        return bh_fail(error, -ESTALE, "another MDS, or a new disk, is at its address");
    if (call->verb == BH__PEER_CALL__VERB__PING)
        return 0;
    if (call->verb != BH__PEER_CALL__VERB__COUNT_CLIENTS)
        return bh_fail(error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    /* Once it is loaded, it has a root or a failure. */
    struct bh_family_stats stats = bh_families_local_stats(cluster->families, call->family);
    if (!bh_cluster_serves(cluster, call->family) || (!stats.inodes && !stats.failure.text[0]))
        return bh_fail(error, -EREMOTE, "the volume is not served here");
    reply->clients = stats.clients;
    return 0;
}

void bh_admin_submit(struct bh_cluster *cluster, struct bh_peer *peer, Bh__Request *request)
{
    struct call call = {{run_call}, cluster, peer, request, .reply = BH__CLUSTER_REPLY__INIT};
    const Bh__PeerCall *asked =
        request->body_case == BH__REQUEST__BODY_PEER_CALL ? request->peer_call : NULL;
    if (!asked || (asked->to == cluster->self && (asked->verb == BH__PEER_CALL__VERB__INVENTORY ||
                                                  asked->verb == BH__PEER_CALL__VERB__FENCE))) {
        g_thread_pool_push(cluster->clerks, g_memdup2(&call, sizeof call), NULL);
        return;
    }
    int result = answer_peer(cluster, request->peer_call, &call.reply, &call.error);
    bh_cluster_answer(peer, request, result, &call.reply, &call.error);
}
