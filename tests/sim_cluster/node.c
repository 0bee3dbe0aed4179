/* A storage node with one target: writes, fences, reports and sweeps, around the real rules. */
#include "tests/sim_cluster/storage.h"

#define REPORT_MS 400
#define SWEEP_MS 1500

struct handle {
    struct shard_write *write;
};

/* A slot's shards are dropped some time after the map that allows it was read. */
struct drop {
    uint32_t group;
    struct bh_group_view view;
};

static uint32_t sync_ms(void)
{
    return 1 + (sim.stormy && sim_one_in(20) ? sim_duration(1500) : sim_between(0, 10));
}

static void store_shard(struct target *target, const struct shard_write *write)
{
    uint32_t *epoch = &target->shards[write->chunk][write->slot];
    *epoch = *epoch ? *epoch : write->map_epoch;
    set_add(&target->chunks, write->chunk);
}

static void delete_shard(struct target *target, uint32_t chunk, uint32_t slot)
{
    static const uint32_t none[MAX_WIDTH];
    target->shards[chunk][slot] = 0;
    if (memcmp(target->shards[chunk], none, sizeof none) == 0)
        target->chunks.words[chunk / 64] &= ~(UINT64_C(1) << chunk % 64);
    storage_watch();
}

static void answer_write(const struct node *node, const struct shard_write *write)
{
    if (write->client)
        net_send(&node->host, write->client, write->answer, write, sizeof *write);
}

static void end_write(void *host, void *handle)
{
    struct node *node = host;
    struct shard_write *write = ((struct handle *)handle)->write;
    store_shard(&node->target, write);
    answer_write(node, write);
    g_ptr_array_remove_fast(node->writes, write);
}

void node_write(void *host, void *payload)
{
    struct node *node = host;
    struct shard_write *write = payload;
    bool fenced =
        !bh_rules_may_write(&node->live[storage.chunks[write->chunk].group], write->map_epoch);
    sim.seen[SAW_WRITE_FENCED] += fenced;
    write->refused = fenced || write->target != node->target.id;
    if (write->refused) {
        answer_write(node, write);
        return;
    }
    struct handle handle = {g_memdup2(write, sizeof *write)};
    g_ptr_array_add(node->writes, handle.write);
    uint64_t stall_ms = MAX(node->stalled_until_ms, sim.now_ms) - sim.now_ms;
    host_after(host, stall_ms + sync_ms(), end_write, &handle, sizeof handle);
}

uint64_t node_oldest_write(const struct node *node, uint32_t group)
{
    uint64_t oldest = UINT64_MAX;
    for (guint i = 0; i < node->writes->len; i++) {
        const struct shard_write *write = node->writes->pdata[i];
        if (storage.chunks[write->chunk].group == group)
            oldest = MIN(oldest, write->map_epoch);
    }
    return oldest;
}

static void store_fences(void *host, void *payload)
{
    struct node *node = host;
    const struct bh_fence *fences = payload;
    for (uint32_t group = 0; group < GROUPS; group++) {
        struct bh_fence *stored = &node->target.stored[group];
        stored->epoch = MAX(stored->epoch, fences[group].epoch);
        stored->dropped_epoch = MAX(stored->dropped_epoch, fences[group].dropped_epoch);
    }
}

static void sync_fences(struct node *node)
{
    if (memcmp(node->live, node->target.stored, sizeof node->live) != 0)
        host_after(&node->host, sync_ms(), store_fences, node->live, sizeof node->live);
}

static handler report;

static void take_orders(void *host, const struct records *records)
{
    struct node *node = host;
    if (node->map != &records->map && (!node->map || node->map->epoch < records->map.epoch))
        sim_trace("%s has map %" PRIu64, node->host.name, records->map.epoch);
    node->map = &records->map;
    for (uint32_t group = 0; group < GROUPS; group++)
        node->live[group].epoch = MAX(node->live[group].epoch, node->map->fences[group]);
    sync_fences(node);
    host_after(host, sim_between(REPORT_MS / 2, REPORT_MS), report, NULL, 0);
}

static void report(void *host, void *payload G_GNUC_UNUSED)
{
    struct node *node = host;
    struct report made = {
        .node = node - storage.nodes, .target = node->target.id, .leaving = node->leaving};
    for (uint32_t group = 0; node->map && group < GROUPS; group++) {
        const struct rebuild *rebuild = &node->rebuilds[group];
        if (node->map->slots[group][rebuild->slot].epoch == rebuild->finished_epoch) {
            made.finished[group].slot = rebuild->slot;
            made.finished[group].epoch = rebuild->finished_epoch;
        }
    }
    call_start(&node->callers[REALM], (struct call){.serve = realm_take_report,
                                                    .answer = take_orders,
                                                    .argument = sim_keep(&made, sizeof made)});
}

static void take_verdicts(void *host, const struct records *records)
{
    struct node *node = host;
    struct chunk_set dead = volume_judge(&records->volume, &node->asked);
    for (uint32_t chunk = 0; (chunk = set_next(&dead, chunk));) {
        set_add(&node->dead, chunk);
        for (uint32_t slot = 0; slot < storage.width; slot++) {
            if (!node->target.shards[chunk][slot])
                continue;
            sim_trace("%s deletes dead chunk %u", node->host.name, chunk);
            sim_saw(SAW_SWEPT);
            storage.chunks[chunk].condemned = true;
            delete_shard(&node->target, chunk, slot);
        }
    }
}

static void drop_foreign(void *host, void *payload)
{
    struct node *node = host;
    struct target *target = &node->target;
    const struct drop *drop = payload;
    for (uint32_t chunk = 0; (chunk = set_next(&target->chunks, chunk));) {
        for (uint32_t slot = 0; storage.chunks[chunk].group == drop->group && slot < storage.width;
             slot++) {
            if (!target->shards[chunk][slot] ||
                !bh_rules_may_drop(&node->live[drop->group], &target->stored[drop->group],
                                   &drop->view, target->id, slot, target->shards[chunk][slot]))
                continue;
            sim_trace("%s drops slot %u of chunk %u", node->host.name, slot, chunk);
            sim_saw(SAW_DROPPED);
            storage_watch_drop(target, chunk, slot);
            delete_shard(target, chunk, slot);
        }
    }
}

static void look_for_foreign(struct node *node, uint32_t group)
{
    struct drop drop = {group, map_view(node->map, group)};
    const struct target *target = &node->target;
    bool any = false;
    for (uint32_t chunk = 0; (chunk = set_next(&target->chunks, chunk));) {
        for (uint32_t slot = 0; storage.chunks[chunk].group == group && slot < storage.width;
             slot++)
            any |= target->shards[chunk][slot] &&
                   bh_rules_slot_is_foreign(&drop.view, target->id, slot);
    }
    if (!any)
        return;
    node->live[group].dropped_epoch = MAX(node->live[group].dropped_epoch, drop.view.map_epoch);
    sync_fences(node);
    host_after(&node->host, 20 + sim_duration(sim.stormy ? 6000 : 100), drop_foreign, &drop,
               sizeof drop);
}

static void sweep(void *host, void *payload G_GNUC_UNUSED)
{
    struct node *node = host;
    host_after(host, sim_between(1, SWEEP_MS), sweep, NULL, 0);
    for (uint32_t group = 0; node->map && group < GROUPS; group++)
        look_for_foreign(node, group);
    if (call_under_way(&node->callers[VOLUME]))
        return;
    node->asked = node->target.chunks;
    for (uint32_t group = 0; group < GROUPS; group++) {
        for (size_t i = 0; i < G_N_ELEMENTS(node->asked.words); i++)
            node->asked.words[i] |= node->rebuilds[group].wanted.words[i];
    }
    call_start(&node->callers[VOLUME],
               (struct call){.answer = take_verdicts,
                             .skips_release = sim.flaw == VERDICT_BEFORE_RELEASE});
}

static void look_for_rebuilds(void *host, void *payload G_GNUC_UNUSED)
{
    struct node *node = host;
    for (uint32_t group = 0; node->map && group < GROUPS; group++)
        node_rebuild(node, group);
    host_after(host, sim_between(1, REPORT_MS), look_for_rebuilds, NULL, 0);
}

void node_boot(struct node *node)
{
    if (node->host.up)
        return;
    sim_trace("%s starts with t%" PRIu64, node->host.name, node->target.id);
    node->host.up = true;
    node->map = NULL;
    node->dead = (struct chunk_set){0};
    if (sim.flaw == FENCE_NOT_STORED)
        memset(node->target.stored, 0, sizeof node->target.stored);
    memcpy(node->live, node->target.stored, sizeof node->live);
    for (uint32_t group = 0; group < GROUPS; group++)
        node->rebuilds[group] = (struct rebuild){.attempt = node->rebuilds[group].attempt};
    host_after(&node->host, sim_duration(REPORT_MS), report, NULL, 0);
    host_after(&node->host, 0, sweep, NULL, 0);
    host_after(&node->host, 0, look_for_rebuilds, NULL, 0);
}

void node_crash(struct node *node)
{
    host_crash(&node->host);
    for (guint i = 0; i < node->writes->len; i++) {
        if (sim_one_in(3))
            store_shard(&node->target, node->writes->pdata[i]);
        else
            sim_saw(SAW_UNSYNCED_SHARD_LOST);
    }
    g_ptr_array_set_size(node->writes, 0);
}
