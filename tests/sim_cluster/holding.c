/*
 * Drives one replica. Follows mds/cluster/holding.c. After a crash inside a callback the replica
 * runs on to the end of its call, with no effect.
 */
#include "mds/cluster/wish.h"
#include "tests/sim_cluster/etcd.h"
#include "tests/sim_cluster/watch.h"

#define UNWANTED_MS 12000 /* shorter than the real one */

struct letter {
    enum family family;
    uint64_t from;
    uint64_t to;
    struct bh_replica_message message;
};

static void receive(void *host, void *payload)
{
    struct mds *mds = host;
    const struct letter *letter = payload;
    const struct bh_replica_message *message = &letter->message;
    if (letter->to != mds->id)
        return;
    static const char *const kinds[] = {"", "append", "ack", "pull", "supply", "take-over"};
    sim_trace("%s f%u <- %" PRIx64 ": %s e%" PRIu64 " #%" PRIu64 " at %" PRIu64 "@%" PRIu64 "%s%s",
              mds->host.name, letter->family, letter->from, kinds[message->kind], message->epoch,
              message->serial, message->position.index, message->position.epoch,
              message->entry ? " +entry" : "", message->has_copy ? " has-copy" : "");
    sim.seen[SAW_PULLED] += message->kind == BH_REPLICA_SUPPLY && message->entry;
    sim.seen[SAW_HANDOVER] += message->kind == BH_REPLICA_TAKE_OVER;
    struct holding *holding = &mds->holdings[letter->family];
    bh_replica_receive(holding->replica, letter->from, message, host_now_ms(host));
    holding_step(holding);
}

static void send_message(void *context, uint64_t to, const struct bh_replica_message *message)
{
    const struct holding *holding = context;
    struct mds *other = mds_find(to);
    struct letter letter = {holding->family, holding->mds->id, to, *message};
    bh_assert(!message->entry || g_bytes_get_size(message->entry) <= BH_TAIL_ENTRY_MAX_BYTES);
    if (other)
        net_send(&holding->mds->host, &other->host, receive, &letter, sizeof letter);
}

static bool is_alive(void *holding, uint64_t member)
{
    return mds_thinks_alive(((struct holding *)holding)->mds, member);
}

static bool write_happens(struct holding *holding, enum event crash)
{
    return holding->mds->host.up && holding->store.log &&
           (!mds_crashes_in_write(holding->mds, crash) || sim_one_in(2));
}

static int promise(void *context, uint64_t epoch)
{
    struct holding *holding = context;
    if (!write_happens(holding, SAW_CRASH_IN_PROMISE))
        return -EIO;
    if (sim.flaw != PROMISE_NOT_STORED)
        holding->store.promised = epoch;
    return 0;
}

static int append(void *context, uint64_t epoch, GBytes *bytes)
{
    struct holding *holding = context;
    struct store *store = &holding->store;
    const struct entry *entry = g_bytes_get_data(bytes, NULL);
    if (!write_happens(holding, SAW_CRASH_IN_APPEND))
        return -EIO;
    if (entry->parent != store->log || entry->position.epoch != epoch)
        sim_fail(LOGS_FORKED, "%s appends entry %" PRIu64 " of family %u to another log",
                 holding->mds->host.name, entry->position.index, holding->family);
    store->log = entry;
    store->unsynced = sim.flaw == BACKUP_SKIPS_SYNC ? entry : NULL;
    return 0;
}

static void start_swap(void *context, const struct bh_roster *old, const struct bh_roster *proposed)
{
    server_publish(context);
    etcd_swap(context, old, proposed);
}

void holding_open(struct holding *holding)
{
    const struct entry *replayed[16];
    uint32_t count = 0;
    const struct entry *base = holding->store.log;
    for (uint32_t most = sim_duration(G_N_ELEMENTS(replayed)); count < most && base->parent;
         base = base->parent)
        replayed[count++] = base;
    struct bh_tail tail;
    bh_tail_init(&tail, base->position);
    while (count--)
        bh_tail_add(&tail, replayed[count]->position.epoch, replayed[count]->bytes);
    bh_replica_opened(holding->replica, holding->store.promised, &tail);
}

void holding_boot(struct holding *holding)
{
    static const struct bh_replica_io io = {.send = send_message,
                                            .alive = is_alive,
                                            .promise = promise,
                                            .append = append,
                                            .swap = start_swap,
                                            .copy = copy_send,
                                            .serve = server_start,
                                            .stop = server_stop};
    static const uint64_t keep_bytes[] = {0, 2000, 50000, 16U << 20};
    struct mds *mds = holding->mds;
    struct bh_replica_tuning tuning = {3 * FAILOVER_MS, keep_bytes[sim_between(0, 3)]};
    g_clear_pointer(&holding->replica, bh_replica_free);
    holding->replica = bh_replica_new(mds->id, &io, holding, tuning, host_now_ms(&mds->host));
    holding->generation++;
    holding->timer_ms = NEVER;
    holding->wanted = true;
    if (holding->store.log && holding->store.log == holding->store.unsynced)
        holding->store.log = holding->store.log->parent;
    if (holding->store.log)
        holding_open(holding);
    watch_set(holding->family);
}

void holding_fail(struct holding *holding)
{
    sim_trace("%s f%u: the store fails", holding->mds->host.name, holding->family);
    holding->store = (struct store){0};
    if (host_runs(&holding->mds->host) || holding->server.epoch) {
        bh_replica_lost(holding->replica);
        holding_step(holding);
    } else {
        mds_crash(holding->mds, sim_duration(1000));
    }
}

static void on_timer(void *host, void *family)
{
    struct holding *holding = &((struct mds *)host)->holdings[*(enum family *)family];
    if (sim.now_ms >= holding->timer_ms) {
        holding->timer_ms = NEVER;
        holding_step(holding);
    }
}

static void erase(struct holding *holding)
{
    sim_trace("%s f%u erases its copy", holding->mds->host.name, holding->family);
    sim_saw(SAW_COPY_ERASED);
    holding->store = (struct store){0};
    holding_boot(holding);
    for (uint32_t i = 0; i < holding->mds->opinion_count; i++)
        holding->mds->opinions[i].told = 0;
}

void holding_step(struct holding *holding)
{
    struct mds *mds = holding->mds;
    if (!mds->host.up)
        return;
    uint64_t now_ms = host_now_ms(&mds->host);
    uint64_t next_ms = bh_replica_step(holding->replica, now_ms);
    server_publish(holding);
    struct bh_replica_state state = bh_replica_state(holding->replica);
    if (state.promised > state.roster.epoch)
        mds->next_poll_ms = 0;
    if (mds->host.up && state.has_copy && !holding->wanted && !state.serving &&
        state.roster.in_sync.count >= BH_COPIES &&
        !bh_members_have(&state.roster.in_sync, mds->id) &&
        now_ms >= state.acked_ms + UNWANTED_MS) {
        erase(holding);
        return;
    }
    if (next_ms == UINT64_MAX)
        return;
    bh_assert(next_ms > now_ms);
    uint64_t delay_ms = (next_ms - now_ms) * 1000 / mds->host.clock_per_mille + 1;
    if (sim.now_ms + delay_ms < holding->timer_ms) {
        holding->timer_ms = sim.now_ms + delay_ms;
        host_after(&mds->host, delay_ms, on_timer, &holding->family, sizeof holding->family);
    }
}
