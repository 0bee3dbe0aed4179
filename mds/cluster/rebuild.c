/*
 * Writing the rosters again after etcd has lost them, or a rebuild was cut short. Two members have
 * each released entry. So once all but one MDS are fenced, nothing more can be released, and the
 * best of their logs has it all.
 */
#include "mds/cluster/shard.h"

#define EPOCH_MARGIN 1000 /* beyond what an absent member can have promised */
#define FENCES_IN_CALL 4096
#define FENCE_ATTEMPTS 100
#define FENCE_AGAIN_MS 50

struct choice {
    uint64_t family;
    uint64_t promised;        /* by anybody */
    struct bh_roster old;     /* in etcd */
    struct bh_members havers; /* of a copy, in the survey */
    uint32_t damaged;
    uint64_t member; /* 0 if nobody has a copy */
    struct bh_position last;
};

struct rebuild {
    struct bh_cluster *cluster;
    GHashTable *choices;   /* by family */
    uint32_t member_count; /* as the admin says */
    GArray *holders;       /* ids of the MDS that answered and have any copy */
};

static void describe(const struct bh_holding *holding, GArray *held)
{
    struct bh_replica_state state = bh_replica_state(holding->replica);
    Bh__HeldCopy copy = BH__HELD_COPY__INIT;
    copy.family = holding->family;
    copy.promised = MAX(state.promised, state.roster.epoch);
    copy.has_copy = state.has_copy;
    copy.index = state.last.index;
    copy.index_epoch = state.last.epoch;
    copy.damaged = holding->damaged;
    if (!holding->unclaimed && !holding->deleted)
        g_array_append_val(held, copy);
}

static void list_shard(struct bh_shard *shard, void *held)
{
    GHashTableIter holdings;
    g_hash_table_iter_init(&holdings, shard->holdings);
    for (void *holding; g_hash_table_iter_next(&holdings, NULL, &holding);)
        describe(holding, held);
}

static int by_family(const void *first, const void *second)
{
    uint64_t a = ((const Bh__HeldCopy *)first)->family;
    uint64_t b = ((const Bh__HeldCopy *)second)->family;
    return (a > b) - (a < b);
}

void bh_rebuild_inventory(struct bh_cluster *cluster, uint64_t first, GArray *held)
{
    for (uint32_t i = 0; i < cluster->options.threads; i++)
        bh_shard_call(cluster->shards[i], list_shard, held);
    g_array_sort(held, by_family);
    guint before = 0;
    while (before < held->len && g_array_index(held, Bh__HeldCopy, before).family < first)
        before++;
    g_array_remove_range(held, 0, before);
}

struct fencing {
    const Bh__PeerCall *call;
    GArray *held;
    bool done;
};

static void fence_shard(struct bh_shard *shard, void *pointer)
{
    struct fencing *fencing = pointer;
    for (size_t i = 0; i < fencing->call->n_fences; i++) {
        const Bh__HeldCopy *fence = fencing->call->fences[i];
        struct bh_holding *holding = g_hash_table_lookup(shard->holdings, &fence->family);
        if (!holding)
            continue;
        fencing->done &= bh_replica_fence(holding->replica, fence->promised);
        holding->next_ms = shard->next_ms = 0;
        describe(holding, fencing->held);
    }
}

int bh_rebuild_fence(struct bh_cluster *cluster, const Bh__PeerCall *call, GArray *held)
{
    struct fencing fencing = {call, held, true};
    for (uint32_t i = 0; i < cluster->options.threads; i++)
        bh_shard_call(cluster->shards[i], fence_shard, &fencing);
    return fencing.done ? 0 : -EAGAIN;
}

/* The reply has `cluster`. */
static int call_member(struct bh_cluster *cluster, Bh__PeerCall *call, Bh__Reply **reply)
{
    struct bh_channel *channel;
    int result = bh_members_connect(cluster, call->to, &channel, NULL);
    if (result)
        return result;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_PEER_CALL;
    request.peer_call = call;
    for (int attempt = 0; attempt < FENCE_ATTEMPTS; attempt++) {
        result = bh_channel_call(channel, &request, 4 * BH_PEER_CALL_MS, reply, NULL);
        if (result != -EAGAIN || !bh_cluster_pause(cluster, FENCE_AGAIN_MS))
            break;
    }
    bh_channel_free(channel);
    if (result || (*reply)->cluster)
        return result;
    bh__reply__free_unpacked(*reply, NULL);
    return -EPROTO;
}

/* An MDS with no copy at all may have lost its disk, so it counts as absent. */
static void survey(struct rebuild *rebuild, uint64_t member)
{
    Bh__PeerCall call = BH__PEER_CALL__INIT;
    call.verb = BH__PEER_CALL__VERB__INVENTORY;
    call.to = member;
    bool any = false;
    for (size_t count = 1; count;) {
        Bh__Reply *reply;
        if (call_member(rebuild->cluster, &call, &reply))
            return;
        count = reply->cluster->n_held;
        for (size_t i = 0; i < count; i++) {
            const Bh__HeldCopy *copy = reply->cluster->held[i];
            struct choice *choice = g_hash_table_lookup(rebuild->choices, &copy->family);
            if (!choice) {
                choice = g_new0(struct choice, 1);
                choice->family = copy->family;
                g_hash_table_add(rebuild->choices, choice);
            }
            choice->promised = MAX(choice->promised, copy->promised);
            any |= copy->has_copy;
            if (copy->has_copy)
                bh_members_add(&choice->havers, member);
            call.family = copy->family + 1;
        }
        bh__reply__free_unpacked(reply, NULL);
    }
    if (any)
        g_array_append_val(rebuild->holders, member);
}

/* After the survey, so that no promotion can make a good roster look old. */
static int keep_those_in_need(struct rebuild *rebuild, struct bh_error *error)
{
    GHashTableIter items;
    g_hash_table_iter_init(&items, rebuild->choices);
    for (void *item; g_hash_table_iter_next(&items, &item, NULL);) {
        struct choice *choice = item;
        int result =
            bh_rosters_read(rebuild->cluster, choice->family, &choice->old, &(uint64_t){0}, error);
        if (result)
            return result;
        bool revivable = false;
        for (uint32_t i = 0; i < choice->havers.count; i++)
            revivable |= bh_members_have(&choice->old.in_sync, choice->havers.ids[i]);
        if (choice->old.epoch >= choice->promised && (revivable || !choice->havers.count))
            g_hash_table_iter_remove(&items);
        else
            choice->promised = MAX(choice->promised, choice->old.epoch);
    }
    return 0;
}

static void consider(struct choice *choice, uint64_t member, const Bh__HeldCopy *copy)
{
    choice->damaged += copy->damaged;
    bool better = copy->index_epoch != choice->last.epoch ? copy->index_epoch > choice->last.epoch
                                                          : copy->index > choice->last.index;
    if (copy->has_copy && (!choice->member || better)) {
        choice->member = member;
        choice->last = (struct bh_position){copy->index, copy->index_epoch};
    }
}

static int fence_member(struct rebuild *rebuild, uint64_t member, const GList *next)
{
    g_autofree Bh__HeldCopy *fences = g_new(Bh__HeldCopy, FENCES_IN_CALL);
    g_autofree Bh__HeldCopy **pointers = g_new(Bh__HeldCopy *, FENCES_IN_CALL);
    while (next) {
        Bh__PeerCall call = BH__PEER_CALL__INIT;
        call.verb = BH__PEER_CALL__VERB__FENCE;
        call.to = member;
        call.fences = pointers;
        for (; next && call.n_fences < FENCES_IN_CALL; next = next->next) {
            Bh__HeldCopy *fence = pointers[call.n_fences] = &fences[call.n_fences];
            bh__held_copy__init(fence);
            fence->family = ((const struct choice *)next->data)->family;
            fence->promised = ((const struct choice *)next->data)->promised + EPOCH_MARGIN;
            call.n_fences++;
        }
        Bh__Reply *reply;
        int result = call_member(rebuild->cluster, &call, &reply);
        if (result)
            return result;
        for (size_t i = 0; i < reply->cluster->n_held; i++) {
            const Bh__HeldCopy *copy = reply->cluster->held[i];
            struct choice *choice = g_hash_table_lookup(rebuild->choices, &copy->family);
            if (choice)
                consider(choice, member, copy);
        }
        bh__reply__free_unpacked(reply, NULL);
    }
    return 0;
}

/* An MDS that was wiped has no sign of what it lost, so the copies that are left are counted too.
 */
static bool lacks_too_many(const struct rebuild *rebuild, const struct choice *choice)
{
    return rebuild->member_count > 1 &&
           (rebuild->holders->len + 1 < rebuild->member_count + choice->damaged ||
            choice->havers.count + 1 < MIN(rebuild->member_count, BH_COPIES));
}

/* The realm's comes last, since it tells the MDS that etcd is whole. */
static int realm_last(const void *first, const void *second)
{
    return !((const struct choice *)first)->family - !((const struct choice *)second)->family;
}

static int fence_and_write(struct rebuild *rebuild, uint32_t *rebuilt, struct bh_error *error)
{
    g_autoptr(GList) choices = g_list_sort(g_hash_table_get_keys(rebuild->choices), realm_last);
    for (guint i = 0; choices && i < rebuild->holders->len; i++) {
        if (fence_member(rebuild, g_array_index(rebuild->holders, uint64_t, i), choices))
            return bh_fail(error, -EIO, "an MDS stopped answering: run this again");
    }
    /* Whoever is chosen may not be one that gave the old primary its lease. */
    if (choices && !bh_cluster_pause(rebuild->cluster, BH_LEASE_WAIT_MS))
        return bh_fail(error, -EIO, "the MDS is stopping: run this again");
    int result = 0;
    for (const GList *link = choices; link; link = link->next) {
        const struct choice *choice = link->data;
        if (!choice->member || lacks_too_many(rebuild, choice)) {
            result = bh_fail(error, -EIO,
                             "too many copies of family %" PRIx64 " are damaged or absent: start "
                             "every MDS, or accept the best that is left with --members 1",
                             choice->family);
            continue;
        }
        struct bh_roster roster = {
            choice->promised + EPOCH_MARGIN + 1, 0, choice->member, {1, {choice->member}}};
        struct bh_roster found;
        int written =
            bh_rosters_swap(rebuild->cluster, choice->family, &choice->old, &roster, &found, error);
        if (written)
            return written;
        ++*rebuilt;
    }
    return result;
}

int bh_rebuild_rosters(struct bh_cluster *cluster, uint32_t member_count, uint32_t *rebuilt,
                       struct bh_error *error)
{
    g_mutex_lock(&cluster->lock);
    g_autoptr(GArray) members = g_array_ref(cluster->candidates);
    g_mutex_unlock(&cluster->lock);
    g_autoptr(GHashTable) choices =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(GArray) holders = g_array_new(false, false, sizeof(uint64_t));
    struct rebuild rebuild = {cluster, choices, member_count, holders};
    for (guint i = 0; i < members->len; i++)
        survey(&rebuild, g_array_index(members, struct bh_candidate, i).id);
    bool regardless = member_count == 1;
    if (holders->len > member_count && !regardless)
        return bh_fail(error, -EINVAL, "%u MDS have copies: give the number that had any",
                       holders->len);
    if (holders->len + 1 < member_count)
        return bh_fail(error, -EPERM,
                       "only %u of the %u MDS answer and have copies, so changes could be lost: "
                       "start all that had copies, or all but one",
                       holders->len, member_count);
    int result = keep_those_in_need(&rebuild, error);

    return result ? result : fence_and_write(&rebuild, rebuilt, error);
}
