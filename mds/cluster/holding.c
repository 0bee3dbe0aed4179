/* One family's replica, joined to its store, the network and etcd. */
#include "mds/cluster/shard.h"

#include "mds/store/files.h"

#include <stdio.h>
#include <unistd.h>

#define PART_BYTES (1U << 20)
#define KEEP_BYTES (16U << 20)
#define PATIENCE_FAILOVERS 3
#define SWEEP_AGAIN_MS 20
#define CLAIM_AGAIN_MS 500
#define UNWANTED_MS 30000 /* a copy that no primary has fed for this long, and none needs, goes */

static struct bh_cluster *cluster_of(const struct bh_holding *holding)
{
    return holding->shard->cluster;
}

static void post(struct bh_holding *holding, struct bh_task task)
{
    task.family = holding->family;
    bh_shard_post(holding->shard, task);
}

static void run_written(struct bh_holding *holding, struct bh_task *task)
{
    bh_replica_written(holding->replica, task->pointer);
    g_bytes_unref(task->pointer);
}

static void run_want(struct bh_holding *holding, struct bh_task *task)
{
    bh_replica_want(holding->replica, task->number);
}

static void run_failed(struct bh_holding *holding, struct bh_task *task G_GNUC_UNUSED)
{
    holding->damaged = true;
    bh_replica_lost(holding->replica);
}

static void run_returned(struct bh_holding *holding, struct bh_task *task G_GNUC_UNUSED)
{
    if (holding->family == BH_REALM_FAMILY)
        g_thread_join(g_steal_pointer(&cluster_of(holding)->realm_host));
    g_clear_pointer(&holding->loan, bh_loan_free);
    bh_replica_stopped(holding->replica);
    bh_log_info("family %" PRIx64 " is no longer served here", holding->family);
}

static void on_written(void *holding, GBytes *entry)
{
    post(holding, (struct bh_task){.run = run_written, .pointer = g_bytes_ref(entry)});
}

static void on_want(void *holding, uint64_t decided_ms)
{
    post(holding, (struct bh_task){.run = run_want, .number = decided_ms});
}

static void on_failed(void *holding)
{
    post(holding, (struct bh_task){.run = run_failed});
}

static void on_returned(void *holding)
{
    post(holding, (struct bh_task){.run = run_returned});
}

static void serve(void *context, uint64_t epoch)
{
    static const struct bh_lender lender = {on_written, on_want, on_failed, on_returned};
    struct bh_holding *holding = context;
    bh_log_info("family %" PRIx64 " is served here, in epoch %" PRIu64, holding->family, epoch);
    holding->loan = bh_loan_new(holding->store, epoch, &lender, holding);
    if (holding->family == BH_REALM_FAMILY)
        bh_realm_host_lend(cluster_of(holding), holding->loan);
    else
        bh_mirror_lend(cluster_of(holding)->mirror, holding->family, holding->loan);
}

static void stop(void *context)
{
    struct bh_holding *holding = context;
    bh_loan_end(holding->loan);
    if (holding->family != BH_REALM_FAMILY)
        bh_mirror_recall(cluster_of(holding)->mirror, holding->family);
}

static void send_message(void *context, uint64_t to, const struct bh_replica_message *message)
{
    const struct bh_holding *holding = context;
    Bh__Roster roster;
    Bh__Replicate wire;
    bh_replicate_fill(message, &roster, &wire);
    wire.family = holding->family;
    wire.from = cluster_of(holding)->self;
    wire.to = to;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_REPLICATE;
    request.replicate = &wire;
    do {
        wire.part.len = MIN(wire.entry_bytes - wire.part_offset, PART_BYTES);
        if (wire.part.len)
            wire.part.data = (uint8_t *)g_bytes_get_data(message->entry, NULL) + wire.part_offset;
        bh_members_send(cluster_of(holding), to, &request);
        wire.part_offset += wire.part.len;
    } while (wire.part_offset < wire.entry_bytes);
}

/* One that has only just registered is given the benefit of the doubt. */
static bool is_alive(void *context, uint64_t member)
{
    const GArray *candidates = ((const struct bh_holding *)context)->shard->candidates;
    for (guint i = 0; i < candidates->len; i++) {
        if (g_array_index(candidates, struct bh_candidate, i).id == member)
            return g_array_index(candidates, struct bh_candidate, i).alive;
    }
    return true;
}

static int promise(void *context, uint64_t epoch)
{
    struct bh_holding *holding = context;
    struct bh_error error;
    int result = bh_number_write(holding->path, "epoch", epoch, &error);
    if (result)
        bh_store_stop(holding->store, error.text);
    holding->damaged |= result != 0;
    return result;
}

static int append(void *context, uint64_t epoch, GBytes *entry)
{
    struct bh_holding *holding = context;
    struct bh_slice payload;
    payload.data = g_bytes_get_data(entry, &payload.length);
    int result = bh_store_take(holding->store, epoch, payload);
    holding->damaged |= result != 0;
    return result;
}

struct swap {
    struct bh_errand errand;
    struct bh_cluster *cluster;
    uint64_t family;
    struct bh_roster old;
    struct bh_roster proposed;
};

static void run_swapped(struct bh_holding *holding, struct bh_task *task)
{
    if (!holding)
        return;
    bh_holding_observe(holding, task);
    if (holding->claiming)
        holding->claiming = false;
    else
        bh_replica_swapped(holding->replica, bh_now_ms());
}

static void run_swap(struct bh_errand *errand)
{
    g_autofree struct swap *swap = (struct swap *)errand;
    struct bh_task task = {.run = run_swapped, .family = swap->family};
    if (!swap->cluster->stopping)
        bh_rosters_swap(swap->cluster, swap->family, &swap->old, &swap->proposed, &task.roster,
                        NULL);
    bh_shard_post(bh_shard_of(swap->cluster, swap->family), task);
}

static void start_swap(void *context, const struct bh_roster *old, const struct bh_roster *proposed)
{
    struct bh_holding *holding = context;
    if (holding->loan)
        bh_loan_publish(holding->loan, bh_replica_release(holding->replica));
    struct swap swap = {{run_swap}, cluster_of(holding), holding->family, *old, *proposed};
    g_thread_pool_push(swap.cluster->swappers, g_memdup2(&swap, sizeof swap), NULL);
}

static void start_copy(void *holding, uint64_t to, const struct bh_replica_offer *offer)
{
    bh_copy_send(holding, to, offer);
}

struct bh_holding *bh_holding_new(struct bh_shard *shard, uint64_t family)
{
    static const struct bh_replica_io io = {.send = send_message,
                                            .alive = is_alive,
                                            .promise = promise,
                                            .append = append,
                                            .swap = start_swap,
                                            .copy = start_copy,
                                            .serve = serve,
                                            .stop = stop};
    struct bh_cluster *cluster = shard->cluster;
    struct bh_holding *holding = g_new0(struct bh_holding, 1);
    holding->family = family;
    holding->shard = shard;
    holding->path = bh_cluster_path(cluster, family);
    struct bh_replica_tuning tuning = {PATIENCE_FAILOVERS * cluster->options.failover_ms,
                                       KEEP_BYTES};
    holding->replica = bh_replica_new(cluster->self, &io, holding, tuning, bh_now_ms());
    struct bh_roster roster = bh_rosters_get(cluster, family);
    bh_replica_observe(holding->replica, &roster);
    bh_holding_wish(holding);
    if (family != BH_REALM_FAMILY)
        bh_mirror_track(cluster->mirror, family, true);
    return holding;
}

void bh_holding_close(struct bh_holding *holding)
{
    bh_assert(!holding->loan);
    bh_replica_lost(holding->replica);
    g_clear_pointer(&holding->store, bh_store_close);
    holding->unclaimed = false;
}

void bh_holding_free(void *pointer)
{
    struct bh_holding *holding = pointer;
    bh_mirror_track(cluster_of(holding)->mirror, holding->family, false);
    bh_holding_close(holding);
    bh_replica_free(holding->replica);
    bh_assembly_clear(&holding->assembly);
    g_free(holding->path);
    g_free(holding);
}

static void replay_to_tail(void *context, struct bh_position before, uint64_t epoch,
                           struct bh_slice payload)
{
    struct bh_tail *tail = context;
    if (!tail->entries)
        bh_tail_init(tail, before);
    g_autoptr(GBytes) entry = g_bytes_new(payload.data, payload.length);
    bh_tail_add(tail, epoch, entry);
    bh_tail_trim(tail, UINT64_MAX, KEEP_BYTES);
}

int bh_holding_open(struct bh_holding *holding, struct bh_error *error)
{
    uint64_t promised = 0;
    struct bh_tail tail = {0};
    int result = bh_number_read(holding->path, "epoch", &promised, error);
    if (!result)
        result = bh_store_open_watched(holding->shard->pool, holding->path, replay_to_tail, &tail,
                                       &holding->store, error);
    if (!result && !promised && bh_store_position(holding->store).epoch) {
        g_clear_pointer(&holding->store, bh_store_close);
        result = bh_fail(error, -EIO, "%s has lost its file `epoch`", holding->path);
    }
    holding->damaged = result != 0;
    holding->unclaimed = !result && !promised;
    if (!tail.entries)
        bh_tail_init(&tail, result ? (struct bh_position){0} : bh_store_position(holding->store));
    if (result || holding->unclaimed)
        bh_tail_destroy(&tail);
    else
        bh_replica_opened(holding->replica, promised, &tail);
    if (result && result != -EPROTONOSUPPORT)
        bh_log_error("family %" PRIx64 " needs a new copy from another MDS: %s", holding->family,
                     error->text);
    return result == -EPROTONOSUPPORT ? result : 0;
}

void bh_holding_wish(struct bh_holding *holding)
{
    const GArray *candidates = holding->shard->candidates;
    struct bh_members members;
    uint64_t primary;
    bh_wish_for(holding->family, (const void *)candidates->data, candidates->len, &members,
                &primary);
    holding->stays = holding->loan && bh_loan_in_grace(holding->loan);
    for (guint i = 0; holding->stays && i < candidates->len; i++) {
        const struct bh_candidate *candidate = &g_array_index(candidates, struct bh_candidate, i);
        if (candidate->id == cluster_of(holding)->self && candidate->may_lead)
            primary = 0;
    }
    bh_replica_wish(holding->replica, &members, primary);
    holding->wanted = !members.count || bh_members_have(&members, cluster_of(holding)->self);
    holding->next_ms = 0;
}

void bh_holding_receive(struct bh_holding *holding, struct bh_task *task)
{
    const Bh__Replicate *wire = task->request->replicate;
    struct bh_replica_message message;
    if (holding && bh_replicate_take(wire, &holding->assembly, &message)) {
        bh_replica_receive(holding->replica, wire->from, &message, bh_now_ms());
        g_bytes_unref(message.entry);
    }
    bh_peer_request_free(task->peer, task->request);
}

void bh_holding_observe(struct bh_holding *holding, struct bh_task *task)
{
    if (holding)
        bh_replica_observe(holding->replica, &task->roster);
}

void bh_holding_adopt(struct bh_holding *holding, struct bh_task *task G_GNUC_UNUSED)
{
    struct bh_error error;
    if (!holding->store)
        bh_holding_open(holding, &error);
}

void bh_holding_delete(struct bh_holding *holding, struct bh_task *task G_GNUC_UNUSED)
{
    if (holding) {
        holding->deleted = true;
        bh_replica_lost(holding->replica);
    }
}

void bh_holding_abandon(struct bh_holding *holding, struct bh_task *task)
{
    if (!holding || !holding->store)
        return;
    /* Making it wrote one entry, and serving it would have written another. */
    struct bh_replica_state state = bh_replica_state(holding->replica);
    bool current = bh_members_have(&state.roster.in_sync, cluster_of(holding)->self);
    if (holding->unclaimed ? bh_store_position(holding->store).index <= 1 && !state.roster.epoch
                           : current && state.has_copy && state.last.index <= 1)
        bh_holding_delete(holding, task);
}

/* Logs from before replication all have epoch 0, so only one of them may ever count. */
static void claim(struct bh_holding *holding, const struct bh_roster *roster, uint64_t now_ms)
{
    uint64_t self = cluster_of(holding)->self;
    if (roster->epoch == 1 && roster->change == 0 && roster->primary == self) {
        struct bh_tail tail;
        bh_tail_init(&tail, bh_store_position(holding->store));
        bh_replica_opened(holding->replica, 0, &tail);
        holding->unclaimed = false;
    } else if (roster->epoch) {
        bh_log_warning("%s is not a copy of the family that etcd knows, and will be set aside",
                       holding->path);
        bh_holding_close(holding);
        holding->damaged = true;
    } else if (now_ms >= holding->next_claim_ms) {
        holding->claiming = true;
        holding->next_claim_ms = now_ms + CLAIM_AGAIN_MS;
        start_swap(holding, roster, &(struct bh_roster){1, 0, self, {1, {self}}});
    }
}

int bh_holding_discard(struct bh_holding *holding)
{
    bh_holding_close(holding);
    if (!holding->damaged || access(holding->path, F_OK) != 0)
        return bh_store_erase(holding->path);
    g_autofree char *kept = g_strconcat(holding->path, ".damaged", NULL);
    int result = bh_files_remove_tree(kept);
    return !result && rename(holding->path, kept) ? -errno : result;
}

static void erase(struct bh_holding *holding)
{
    g_autofree char *incoming = g_strconcat(holding->path, ".incoming", NULL);
    g_autofree char *kept = g_strconcat(holding->path, ".damaged", NULL);
    int result = bh_holding_discard(holding);
    if (!result)
        result = bh_files_remove_tree(incoming);
    if (!result && holding->deleted)
        result = bh_files_remove_tree(kept);
    if (result)
        bh_log_warning("cannot remove %s: %s; remove it by hand", holding->path,
                       g_strerror(-result));
}

static void pass_on_roster(struct bh_holding *holding, const struct bh_roster *roster)
{
    if (!bh_roster_newer(roster, &holding->noted))
        return;
    holding->noted = *roster;
    bh_rosters_note(cluster_of(holding), holding->family, roster);
    if (roster->primary == cluster_of(holding)->self)
        bh_log_info("family %" PRIx64 " has %u copies in sync", holding->family,
                    roster->in_sync.count);
}

bool bh_holding_step(struct bh_holding *holding)
{
    struct bh_cluster *cluster = cluster_of(holding);
    holding->next_ms = UINT64_MAX;
    if (cluster->stopping || (holding->deleted && holding->loan))
        return true;
    if (holding->deleted) {
        erase(holding);
        bh_rosters_delete(cluster, holding->family);
        return false;
    }
    uint64_t now_ms = bh_now_ms();
    struct bh_replica_state state = bh_replica_state(holding->replica);
    if (holding->unclaimed && !holding->claiming)
        claim(holding, &state.roster, now_ms);
    if (holding->unclaimed) {
        holding->next_ms = now_ms + CLAIM_AGAIN_MS;
        return true;
    }
    if (holding->stays != (holding->loan && bh_loan_in_grace(holding->loan)))
        bh_holding_wish(holding);
    holding->next_ms = bh_replica_step(holding->replica, now_ms);
    if (holding->loan)
        bh_loan_publish(holding->loan, bh_replica_release(holding->replica));
    else if (holding->store && bh_store_sweep(holding->store))
        holding->next_ms = MIN(holding->next_ms, now_ms + SWEEP_AGAIN_MS);
    pass_on_roster(holding, &state.roster);
    if (state.promised > state.roster.epoch && state.roster.epoch)
        bh_rosters_hurry(cluster);

    const struct bh_members *in_sync = &state.roster.in_sync;
    if (holding->wanted || holding->loan || in_sync->count < BH_COPIES ||
        bh_members_have(in_sync, cluster->self))
        return true;
    holding->next_ms = MIN(holding->next_ms, state.acked_ms + UNWANTED_MS);
    if (now_ms < state.acked_ms + UNWANTED_MS)
        return true;
    erase(holding);
    return false;
}
