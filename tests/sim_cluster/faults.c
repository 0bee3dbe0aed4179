/* Faults of the network and the MDS. A disk is lost only while each set has another copy. */
#include "tests/sim_cluster/faults.h"

#include "tests/sim_cluster/counters.h"
#include "tests/sim_cluster/etcd.h"

#define FAULT_MS 7000

static uint32_t pause_ms;
static uint32_t enabled; /* each run has some kinds of fault only, and so more of each */
static uint32_t format_count;
static bool etcd_was_lost;

/* Often a primary. */
static struct mds *pick_mds(void)
{
    struct mds *mds = mds_find(etcd.rosters[sim_between(0, FAMILIES - 1)].primary);
    if (mds && sim_one_in(3))
        return mds;
    do
        mds = &mdses[sim_between(0, MAX_MDS - 1)];
    while (!mds->id);
    return mds;
}

static struct host *pick_host(void)
{
    return sim_one_in(4) ? hosts[sim_between(1, host_count - 1)] : &pick_mds()->host;
}

static void cut(uint32_t from_mask, uint32_t to_mask)
{
    uint64_t until_ms = sim.now_ms + sim_duration(FAULT_MS);
    bool both_ways = !sim_one_in(3);
    sim_trace("hosts %x cannot reach %x%s until %" PRIu64, from_mask, to_mask,
              both_ways ? ", or back," : "", until_ms);
    sim_saw(SAW_PARTITION);
    for (uint32_t a = 0; a < host_count; a++) {
        for (uint32_t b = 0; (from_mask >> a & 1) && b < host_count; b++) {
            if (a == b || !(to_mask >> b & 1))
                continue;
            hosts[a]->cut_until_ms[b] = until_ms;
            if (both_ways)
                hosts[b]->cut_until_ms[a] = until_ms;
        }
    }
}

static void isolate(void)
{
    uint32_t one = 1U << pick_host()->index;
    uint32_t others = sim_one_in(2) ? UINT32_MAX : (uint32_t)sim_random();
    if (sim_one_in(2))
        cut(one, others);
    else
        cut(others, one);
}

static void split(void)
{
    uint32_t side = (uint32_t)sim_random();
    cut(side, ~side);
}

static void cut_link(void)
{
    uint32_t one = 1U << pick_mds()->host.index;
    cut(one, 1U << (sim_one_in(3) ? &etcd.host : pick_host())->index);
}

static void change_weather(void)
{
    weather = (struct weather){0};
    if (sim_one_in(2))
        return;
    weather.loss_percent = sim_duration(40);
    weather.repeat_percent = sim_duration(20);
    weather.delay_percent = sim_duration(60);
    weather.delay_ms = sim_duration(4000);
}

static void freeze(void)
{
    struct host *host = pick_host();
    if (host == &etcd.host || !host_runs(host))
        return;
    host->frozen_until_ms = sim.now_ms + sim_duration(FAULT_MS);
    sim_trace("%s freezes until %" PRIu64, host->name, host->frozen_until_ms);
    sim_saw(SAW_FREEZE);
}

static void lie(void)
{
    struct mds *mds = pick_mds();
    if (mds->opinion_count) {
        struct opinion *opinion = &mds->opinions[sim_between(0, mds->opinion_count - 1)];
        opinion->lie_until_ms = sim.now_ms + sim_duration(FAULT_MS);
        sim_saw(SAW_LIE);
    }
}

static void crash(void)
{
    sim_saw(SAW_CRASH);
    bool all = sim_one_in(10);
    for (uint32_t i = 0; i < (all ? MAX_MDS : 1); i++) {
        struct mds *mds = all ? &mdses[i] : pick_mds();
        mds_crash(mds, sim_one_in(3) ? sim_between(0, 50) : sim_duration(FAULT_MS));
    }
}

static void crash_in_write(void)
{
    pick_mds()->crash_in = 1 + sim_duration(8);
}

static void crash_in_sync(void)
{
    pick_mds()->crash_in_sync = true;
}

static void sicken_etcd(void)
{
    etcd.sick_until_ms = sim.now_ms + sim_between(0, FAULT_MS);
    sim_trace("etcd is sick until %" PRIu64, etcd.sick_until_ms);
}

static bool can_spare(const struct mds *mds, uint32_t copies)
{
    return etcd_can_spare(REALM, mds, copies) && etcd_can_spare(VOLUME, mds, copies);
}

static bool may_format(void)
{
    return format_count++ < MAX_MEMBERS - MAX_MDS;
}

static void wipe(void)
{
    struct mds *mds = pick_mds();
    if (!mds->host.up || !can_spare(mds, 1) || !may_format())
        return;
    sim_saw(SAW_WIPE);
    mds_crash(mds, sim_duration(FAULT_MS));
    mds_format(mds);
}

static void fail_store(void)
{
    struct holding *holding = &pick_mds()->holdings[sim_between(0, FAMILIES - 1)];
    if (etcd_can_spare(holding->family, holding->mds, 1)) {
        sim_saw(SAW_STORE_FAILED);
        holding_fail(holding);
    }
}

static void lose_etcd(void)
{
    if (etcd_was_lost || !can_spare(NULL, 2))
        return;
    etcd_was_lost = true;
    if (sim_one_in(2))
        cut(1U << director.index, 1U << pick_mds()->host.index);
    etcd_lose();
}

static void change_members(void)
{
    uint32_t keepers = 0;
    uint32_t leaders = 0;
    for (uint32_t i = 0; i < etcd.member_count; i++) {
        keepers += etcd.members[i].state <= BH__MDS_STATE__MDS_STANDBY;
        leaders += etcd.members[i].state == BH__MDS_STATE__MDS_ACTIVE;
    }
    struct mds *mds = &mdses[sim_between(0, MAX_MDS - 1)];
    struct member *member = etcd_member(mds);
    if (!mds->id && etcd.rosters[REALM].epoch && etcd.rosters[VOLUME].epoch && may_format()) {
        sim_saw(SAW_MDS_ADDED);
        mds_format(mds);
        mds_boot(mds);
    } else if (member && member->state == BH__MDS_STATE__MDS_STANDBY) {
        member->state = BH__MDS_STATE__MDS_ACTIVE;
    } else if (member && member->state == BH__MDS_STATE__MDS_ACTIVE && leaders > 2) {
        bool leaves = keepers > 3 && sim_one_in(2);
        member->state = leaves ? BH__MDS_STATE__MDS_LEAVING : BH__MDS_STATE__MDS_STANDBY;
        sim_trace("%s is to %s", mds->host.name, leaves ? "leave" : "stand by");
    }
}

void faults_finish_leaving(void)
{
    for (struct member *member = etcd.members; member < etcd.members + etcd.member_count;
         member++) {
        if (member->state != BH__MDS_STATE__MDS_LEAVING || member->mds->id != member->id ||
            bh_members_have(&etcd.rosters[REALM].in_sync, member->id) ||
            bh_members_have(&etcd.rosters[VOLUME].in_sync, member->id) ||
            !can_spare(member->mds, 1))
            continue;
        sim_saw(SAW_MDS_REMOVED);
        member->state = BH__MDS_STATE__MDS_REMOVED;
        mds_crash(member->mds, NEVER);
        member->mds->id = 0;
    }
}

static void rest(void)
{
    counters_rest(sim.now_ms + sim_duration(FAULT_MS));
}

static void (*const faults[])(void) = {isolate,       split,       cut_link,      change_weather,
                                       freeze,        lie,         crash,         crash_in_write,
                                       crash_in_sync, sicken_etcd, wipe,          fail_store,
                                       rest,          lose_etcd,   change_members};

static void strike(void *host, void *payload G_GNUC_UNUSED)
{
    if (!sim.stormy)
        return;
    uint32_t kind;
    do
        kind = sim_between(0, G_N_ELEMENTS(faults) - 1);
    while (!(enabled >> kind & 1));
    faults[kind]();
    faults_finish_leaving();
    host_after(host, sim_between(0, pause_ms), strike, NULL, 0);
}

void faults_start(void)
{
    format_count = 0;
    etcd_was_lost = false;
    pause_ms = 400U << sim_between(0, 3);
    enabled = (uint32_t)sim_random();
    enabled |= 1U << sim_between(0, G_N_ELEMENTS(faults) - 1);
    host_after(&director, sim_between(0, 3000), strike, NULL, 0);
}

void faults_end(void)
{
    weather = (struct weather){0};
    etcd.sick_until_ms = 0;
    for (uint32_t i = 0; i < host_count; i++)
        memset(hosts[i]->cut_until_ms, 0, sizeof hosts[i]->cut_until_ms);
    for (struct mds *mds = mdses; mds < mdses + MAX_MDS; mds++)
        mds_boot(mds);
    /* The last fault is one that the primary has no other cause to notice. */
    if (sim_one_in(4))
        fail_store();
}
