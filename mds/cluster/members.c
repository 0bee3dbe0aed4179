/* The other MDS: a link to each, and whether it is alive. */
#include "common/beat.h"
#include "mds/cluster/shard.h"
#include "mds/family/space.h"

#define PINGS_IN_FAILOVER 4
#define RECONNECT_MS 100
#define SELDOM_MS 2000
#define STEADY_MS 5000 /* one that returns gets its primaries back after this */
#define GONE_MS 300000 /* one that stays down has its copies made elsewhere after this */

struct bh_member *bh_members_find(const struct bh_cluster *cluster, uint64_t id)
{
    for (guint i = 0; i < cluster->members->len; i++) {
        struct bh_member *member = cluster->members->pdata[i];
        if (member->id == id)
            return member;
    }
    return NULL;
}

void bh_members_review(struct bh_cluster *cluster)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    g_autoptr(GArray) fresh = g_array_new(false, true, sizeof(struct bh_candidate));
    g_array_set_size(fresh, cluster->members->len);
    uint64_t now_ms = bh_now_ms();
    uint32_t living = 0;
    for (guint i = 0; i < fresh->len; i++) {
        const struct bh_member *member = cluster->members->pdata[i];
        struct bh_candidate *candidate = &g_array_index(fresh, struct bh_candidate, i);
        candidate->id = member->id;
        candidate->alive = member->alive && member->state != BH__MDS_STATE__MDS_REMOVED;
        candidate->keeps = member->state <= BH__MDS_STATE__MDS_STANDBY && !member->superseded &&
                           (member->alive || now_ms < member->since_ms + GONE_MS);
        candidate->may_lead = member->state == BH__MDS_STATE__MDS_ACTIVE;
        candidate->steady = now_ms >= member->since_ms + STEADY_MS;
        living += candidate->alive;
    }
    bh_space_share(living);
    const GArray *old = cluster->candidates;
    if (old->len == fresh->len &&
        (!old->len || memcmp(old->data, fresh->data, old->len * sizeof(struct bh_candidate)) == 0))
        return;
    g_array_unref(cluster->candidates);
    cluster->candidates = g_array_ref(fresh);
    for (uint32_t i = 0; i < cluster->options.threads; i++)
        bh_shard_post_candidates(cluster->shards[i], fresh);
}

/* With a `cause`, it is down. */
static void judge(struct bh_member *member, const char *cause, bool superseded)
{
    struct bh_cluster *cluster = member->cluster;
    g_mutex_lock(&cluster->lock);
    bool news = member->alive == (cause != NULL) && !cluster->stopping;
    if (news) {
        member->alive = !cause;
        member->since_ms = bh_now_ms();
        if (cause)
            bh_log_warning("the MDS at %s is down: %s", member->address, cause);
        else
            bh_log_info("the MDS at %s is up", member->address);
    }
    news |= superseded && !member->superseded;
    member->superseded = cause && (superseded || member->superseded);
    g_mutex_unlock(&cluster->lock);
    if (news)
        bh_members_review(cluster);
}

int bh_members_connect(struct bh_cluster *cluster, uint64_t to, struct bh_channel **channel,
                       struct bh_error *error)
{
    g_mutex_lock(&cluster->lock);
    const struct bh_member *member = bh_members_find(cluster, to);
    bool listed = member && member->state != BH__MDS_STATE__MDS_REMOVED;
    g_autofree char *address = listed ? g_strdup(member->address) : NULL;
    g_mutex_unlock(&cluster->lock);
    if (!address || cluster->stopping)
        return bh_fail(error, -EHOSTUNREACH, "it is not listed: see `bulkhead mds list`");
    return bh_channel_connect(address, cluster->options.credential_path,
                              (int)cluster->options.failover_ms, channel, error);
}

static void set_channel(struct bh_member *member, struct bh_channel *channel)
{
    if (channel) {
        g_mutex_lock(&member->cluster->lock);
        member->greeting = *bh_channel_greeting(channel);
        g_mutex_unlock(&member->cluster->lock);
    }
    g_mutex_lock(&member->send_lock);
    member->channel = channel;
    g_mutex_unlock(&member->send_lock);
}

/* Silence is counted in pings, not in time, so that a stall here is not blamed on the other. */
static void keep_pinging(struct bh_member *member, struct bh_channel *channel)
{
    struct bh_cluster *cluster = member->cluster;
    Bh__PeerCall ping = BH__PEER_CALL__INIT;
    ping.to = member->id;
    Bh__Request request = BH__REQUEST__INIT;
    request.id = 1;
    request.body_case = BH__REQUEST__BODY_PEER_CALL;
    request.peer_call = &ping;
    uint64_t interval_ms = cluster->options.failover_ms / PINGS_IN_FAILOVER;
    bool known_up = false;
    for (int unanswered = 0; !cluster->stopping; unanswered++) {
        if (unanswered > PINGS_IN_FAILOVER) {
            judge(member, "it does not answer", false);
            return;
        }
        bh_channel_send(channel, &request);
        uint64_t beat_ms = bh_next_beat_ms(interval_ms);
        uint64_t until_ms = bh_now_ms() + interval_ms;
        /* Only the lack of an answer would be news, and that can wait for the next ping. */
        if (known_up)
            bh_channel_doze(channel, bh_ms_until(beat_ms));
        Bh__Reply *reply;
        int result;
        while ((result = bh_channel_receive(channel, bh_ms_until(until_ms), &reply)) == 0) {
            bool refused = reply->error != 0;
            judge(member, refused ? reply->message : NULL, reply->error == ESTALE);
            bh__reply__free_unpacked(reply, NULL);
            if (refused)
                return;
            unanswered = 0;
            known_up = true;
            until_ms = beat_ms;
        }
        if (result != -ETIMEDOUT)
            return;
    }
}

static void *run_link(void *context)
{
    struct bh_member *member = context;
    for (uint64_t pause_ms = 0; bh_cluster_pause(member->cluster, pause_ms);) {
        struct bh_channel *channel;
        struct bh_error error;
        uint64_t began_ms = bh_now_ms();
        if (bh_members_connect(member->cluster, member->id, &channel, &error) == 0) {
            set_channel(member, channel);
            keep_pinging(member, channel);
            set_channel(member, NULL);
            bh_channel_free(channel);
        } else {
            judge(member, error.text, false);
        }
        g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&member->cluster->lock);
        if (member->superseded || member->state == BH__MDS_STATE__MDS_REMOVED)
            pause_ms = SELDOM_MS;
        else
            pause_ms = bh_now_ms() > began_ms + RECONNECT_MS ? 0 : RECONNECT_MS;
    }
    return NULL;
}

void bh_members_note(struct bh_cluster *cluster, uint64_t id, const char *address,
                     Bh__MdsState state)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    struct bh_member *member = bh_members_find(cluster, id);
    if (!member) {
        member = g_new0(struct bh_member, 1);
        member->cluster = cluster;
        member->id = id;
        member->alive = state != BH__MDS_STATE__MDS_REMOVED;
        member->since_ms = bh_now_ms();
        g_mutex_init(&member->send_lock);
        g_ptr_array_add(cluster->members, member);
    }
    g_free(member->address);
    member->address = g_strdup(address);
    member->state = state;
    if (!member->link && id != cluster->self && state != BH__MDS_STATE__MDS_REMOVED &&
        !cluster->stopping)
        member->link = g_thread_new("bh-link", run_link, member);
}

void bh_members_send(struct bh_cluster *cluster, uint64_t to, const Bh__Request *request)
{
    g_mutex_lock(&cluster->lock);
    struct bh_member *member = bh_members_find(cluster, to);
    g_mutex_unlock(&cluster->lock);
    if (!member) {
        bh_rosters_hurry(cluster);
        return;
    }
    g_mutex_lock(&member->send_lock);
    if (member->channel)
        bh_channel_send(member->channel, request);
    g_mutex_unlock(&member->send_lock);
}

/* Nothing adds members any more. */
void bh_members_stop(struct bh_cluster *cluster)
{
    for (guint i = 0; i < cluster->members->len; i++) {
        struct bh_member *member = cluster->members->pdata[i];
        g_mutex_lock(&member->send_lock);
        if (member->channel)
            bh_channel_shutdown(member->channel);
        g_mutex_unlock(&member->send_lock);
        g_clear_pointer(&member->link, g_thread_join);
    }
}

void bh_member_free(void *pointer)
{
    struct bh_member *member = pointer;
    g_mutex_clear(&member->send_lock);
    g_free(member->address);
    g_free(member);
}
