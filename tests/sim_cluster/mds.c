/* The process, and its opinion of the others. Follows mds/cluster/members.c and rosters.c. */
#include "tests/sim_cluster/mds.h"

#include "mds/cluster/wish.h"
#include "tests/sim_cluster/etcd.h"

#define TICK_MS 100
#define POLL_MS 1100
/* Shorter than the real ones, so that a run sees them pass. */
#define STEADY_MS 2000
#define GONE_MS 6000

struct mds mdses[MAX_MDS];

static uint64_t family_ids[FAMILIES];

void mds_start(uint32_t count)
{
    family_ids[VOLUME] = sim_between(1, 9);
    for (uint32_t i = 0; i < MAX_MDS; i++) {
        struct mds *mds = &mdses[i];
        *mds = (struct mds){0};
        host_add(&mds->host, "m", i);
        mds->host.up = false;
        for (enum family family = 0; family < FAMILIES; family++) {
            mds->holdings[family] = (struct holding){.mds = mds, .family = family};
            mds->holdings[family].server.calls = g_array_new(false, false, sizeof(struct call));
        }
        if (i < count)
            mds_format(mds);
    }
    for (enum family family = 0; family < FAMILIES; family++) {
        struct mds *first = &mdses[sim_between(0, count - 1)];
        first->holdings[family].store.log = released[family];
        etcd.rosters[family] = (struct bh_roster){1, 0, first->id, {1, {first->id}}};
    }
    for (uint32_t i = 0; i < count; i++)
        mds_boot(&mdses[i]);
}

void mds_stop(void)
{
    for (struct mds *mds = mdses; mds < mdses + MAX_MDS; mds++) {
        for (enum family family = 0; family < FAMILIES; family++) {
            g_clear_pointer(&mds->holdings[family].replica, bh_replica_free);
            g_array_unref(mds->holdings[family].server.calls);
        }
    }
}

struct mds *mds_find(uint64_t id)
{
    for (struct mds *mds = mdses; id && mds < mdses + MAX_MDS; mds++) {
        if (mds->id == id)
            return mds;
    }
    return NULL;
}

void mds_format(struct mds *mds)
{
    bh_assert(!mds->host.up);
    /* The last digit names the machine, for a trace. */
    mds->id = (sim_between(1, 255) * MAX_MEMBERS + etcd.member_count) * 16 + (mds - mdses);
    sim_trace("%s is member %" PRIx64, mds->host.name, mds->id);
    for (enum family family = 0; family < FAMILIES; family++)
        mds->holdings[family].store = (struct store){0};
}

bool mds_thinks_alive(const struct mds *mds, uint64_t id)
{
    for (uint32_t i = 0; i < mds->opinion_count; i++) {
        if (etcd.members[i].id == id)
            return mds->opinions[i].alive;
    }
    return true;
}

static bool detect(const struct mds *mds, const struct member *member, struct opinion *opinion)
{
    const struct mds *other = member->mds;
    bool joined = net_joins(&mds->host, &other->host);
    if (other == mds || opinion->state == BH__MDS_STATE__MDS_REMOVED)
        return member->id == mds->id && opinion->state != BH__MDS_STATE__MDS_REMOVED;
    if (joined && (!other->host.up || other->id != member->id))
        opinion->heard_ms = 0;
    else if (joined && host_runs(&other->host))
        opinion->heard_ms = sim.now_ms;
    bool alive = opinion->heard_ms && sim.now_ms < opinion->heard_ms + FAILOVER_MS * 5 / 4;
    return alive != (sim.stormy && sim.now_ms < opinion->lie_until_ms);
}

static void review(struct mds *mds)
{
    struct bh_candidate candidates[MAX_MEMBERS];
    bool news = false;
    for (uint32_t i = 0; i < mds->opinion_count; i++) {
        struct opinion *opinion = &mds->opinions[i];
        bool alive = detect(mds, &etcd.members[i], opinion);
        if (alive != opinion->alive) {
            sim_trace("%s takes %" PRIx64 " for %s", mds->host.name, etcd.members[i].id,
                      alive ? "alive" : "dead");
            opinion->since_ms = sim.now_ms;
        }
        opinion->alive = alive;
        struct bh_candidate *next = &candidates[i];
        *next = (struct bh_candidate){.id = etcd.members[i].id,
                                      .alive = alive,
                                      .keeps = opinion->state <= BH__MDS_STATE__MDS_STANDBY &&
                                               (alive || sim.now_ms < opinion->since_ms + GONE_MS),
                                      .may_lead = opinion->state == BH__MDS_STATE__MDS_ACTIVE,
                                      .steady = sim.now_ms >= opinion->since_ms + STEADY_MS};
        uint8_t flags =
            16 | next->alive << 3 | next->keeps << 2 | next->may_lead << 1 | next->steady;
        news |= flags != opinion->told;
        opinion->told = flags;
    }
    for (enum family family = 0; news && family < FAMILIES; family++) {
        struct holding *holding = &mds->holdings[family];
        struct bh_members members;
        uint64_t primary;
        bh_wish_for(family_ids[family], candidates, mds->opinion_count, &members, &primary);
        bh_replica_wish(holding->replica, &members, primary);
        holding->wanted = !members.count || bh_members_have(&members, mds->id);
        holding_step(holding);
    }
}

static void take_rosters(void *host, void *payload)
{
    struct mds *mds = host;
    const struct bh_roster *rosters = payload;
    for (enum family family = 0; family < FAMILIES; family++) {
        bh_replica_observe(mds->holdings[family].replica, &rosters[family]);
        holding_step(&mds->holdings[family]);
    }
}

static void poll_etcd(struct mds *mds)
{
    if (!etcd_answers(&mds->host))
        return;
    mds->next_poll_ms = sim.now_ms + POLL_MS;
    etcd_register(mds);
    for (uint32_t i = 0; i < etcd.member_count; i++) {
        if (i >= mds->opinion_count)
            mds->opinions[i] =
                (struct opinion){.alive = true, .since_ms = sim.now_ms, .heard_ms = sim.now_ms};
        mds->opinions[i].state = etcd.members[i].state;
    }
    mds->opinion_count = etcd.member_count;
    net_send(&etcd.host, &mds->host, take_rosters, etcd.rosters, sizeof etcd.rosters);
}

static void tick(void *host, void *payload G_GNUC_UNUSED)
{
    struct mds *mds = host;
    if (sim.now_ms >= mds->next_poll_ms)
        poll_etcd(mds);
    review(mds);
    host_after(host, TICK_MS, tick, NULL, 0);
}

void mds_boot(struct mds *mds)
{
    if (mds->host.up || !mds->id)
        return;
    sim_trace("%s starts", mds->host.name);
    mds->host.up = true;
    mds->opinion_count = mds->crash_in = 0;
    mds->next_poll_ms = 0;
    for (enum family family = 0; family < FAMILIES; family++)
        holding_boot(&mds->holdings[family]);
    host_after(&mds->host, sim_between(1, TICK_MS), tick, NULL, 0);
}

static void boot_again(void *host G_GNUC_UNUSED, void *index)
{
    mds_boot(&mdses[*(ptrdiff_t *)index]);
}

void mds_crash(struct mds *mds, uint64_t down_ms)
{
    if (!mds->host.up)
        return;
    host_crash(&mds->host);
    for (enum family family = 0; family < FAMILIES; family++)
        server_drop(&mds->holdings[family]);
    if (down_ms != NEVER)
        host_after(&director, down_ms, boot_again, &(ptrdiff_t){mds - mdses}, sizeof(ptrdiff_t));
}

bool mds_crashes_in_write(struct mds *mds, enum event event)
{
    if (!sim.stormy || !mds->crash_in || --mds->crash_in)
        return false;
    sim_saw(event);
    mds_crash(mds, sim_duration(2000));
    return true;
}
