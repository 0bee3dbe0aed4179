/*
 * Writing the rosters again after etcd has lost them. Two members have each released entry, so
 * all but one of the MDS are enough: the best of their logs has them all.
 */
#include "mds/cluster/shard.h"

#define EPOCH_MARGIN 1000 /* beyond what an absent member can have promised */

struct best {
    uint64_t family;
    uint64_t member; /* 0 if nobody has a copy */
    Bh__HeldCopy copy;
    uint64_t promised; /* by anybody */
};

static void list_shard(struct bh_shard *shard, void *held)
{
    GHashTableIter holdings;
    g_hash_table_iter_init(&holdings, shard->holdings);
    for (void *value; g_hash_table_iter_next(&holdings, NULL, &value);) {
        const struct bh_holding *holding = value;
        struct bh_replica_state state = bh_replica_state(holding->replica);
        Bh__HeldCopy copy = BH__HELD_COPY__INIT;
        copy.family = holding->family;
        copy.promised = MAX(state.promised, state.roster.epoch);
        copy.has_copy = state.has_copy;
        copy.index = state.last.index;
        copy.index_epoch = state.last.epoch;
        copy.serving = state.serving;
        if (!holding->unclaimed && !holding->deleted)
            g_array_append_val(held, copy);
    }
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

/* A primary that still serves may get ahead of any log that merely looks as long. */
static bool is_better(const Bh__HeldCopy *a, const Bh__HeldCopy *b)
{
    uint64_t a_epoch = a->serving ? a->promised : a->index_epoch;
    uint64_t b_epoch = b->serving ? b->promised : b->index_epoch;
    if (a_epoch != b_epoch)
        return a_epoch > b_epoch;
    return a->serving != b->serving ? a->serving : a->index > b->index;
}

static void consider(GHashTable *choices, uint64_t member, const Bh__HeldCopy *copy)
{
    struct best *best = g_hash_table_lookup(choices, &copy->family);
    if (!best) {
        best = g_new0(struct best, 1);
        best->family = copy->family;
        g_hash_table_add(choices, best);
    }
    best->promised = MAX(best->promised, copy->promised);
    if (copy->has_copy && (!best->member || is_better(copy, &best->copy))) {
        best->member = member;
        best->copy = *copy;
    }
}

/* Returns 1 if it has any copy, since an MDS with an empty disk proves nothing. */
static uint32_t survey(struct bh_cluster *cluster, uint64_t member, GHashTable *choices)
{
    struct bh_channel *channel;
    if (bh_members_connect(cluster, member, &channel, NULL))
        return 0;
    Bh__PeerCall call = BH__PEER_CALL__INIT;
    call.verb = BH__PEER_CALL__VERB__INVENTORY;
    call.to = member;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_PEER_CALL;
    request.peer_call = &call;
    bool any = false;
    int result = 0;
    for (size_t count = 1; !result && count;) {
        Bh__Reply *reply = NULL;
        result = bh_channel_call(channel, &request, BH_PEER_CALL_MS, &reply, NULL);
        count = reply && reply->cluster ? reply->cluster->n_held : 0;
        for (size_t i = 0; i < count; i++) {
            consider(choices, member, reply->cluster->held[i]);
            any |= reply->cluster->held[i]->has_copy;
            call.family = reply->cluster->held[i]->family + 1;
        }
        bh__reply__free_unpacked(reply, NULL);
    }
    bh_channel_free(channel);
    return !result && any;
}

static int write_roster(struct bh_cluster *cluster, const struct best *best, uint32_t *rebuilt,
                        struct bh_error *error)
{
    if (!best || !best->member)
        return 0;
    struct bh_roster roster = {best->promised + EPOCH_MARGIN, 0, best->member, {1, {best->member}}};
    struct bh_roster found;
    int result =
        bh_rosters_swap(cluster, best->family, &(struct bh_roster){0}, &roster, &found, error);
    *rebuilt += !result;
    return result == -EAGAIN ? 0 : result;
}

int bh_rebuild_rosters(struct bh_cluster *cluster, uint32_t member_count, uint32_t *rebuilt,
                       struct bh_error *error)
{
    g_mutex_lock(&cluster->lock);
    g_autoptr(GPtrArray) members = g_ptr_array_copy(cluster->members, NULL, NULL);
    g_ptr_array_set_free_func(members, NULL);
    g_mutex_unlock(&cluster->lock);
    g_autoptr(GHashTable) choices =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    uint32_t answers = 0;
    for (guint i = 0; i < members->len; i++)
        answers += survey(cluster, ((struct bh_member *)members->pdata[i])->id, choices);
    if (answers > member_count || member_count < 2)
        return bh_fail(error, -EINVAL, "%u MDS have copies: give the number that the realm had",
                       answers);
    if (answers + 1 < member_count)
        return bh_fail(error, -EPERM,
                       "only %u of the %u MDS answer and have copies, so changes could be lost: "
                       "start all, or all but one",
                       answers, member_count);

    /* The realm's comes last, since it tells the MDS that etcd is whole. */
    int result = 0;
    GHashTableIter items;
    g_hash_table_iter_init(&items, choices);
    for (void *best; !result && g_hash_table_iter_next(&items, &best, NULL);) {
        if (((const struct best *)best)->family != BH_REALM_FAMILY)
            result = write_roster(cluster, best, rebuilt, error);
    }
    const struct best *realm = g_hash_table_lookup(choices, &(uint64_t){BH_REALM_FAMILY});
    return result ? result : write_roster(cluster, realm, rebuilt, error);
}
