/* The realm's answer to a node's report, around the real planner. Follows mds/realm/nodes.c. */
#include "tests/sim_cluster/mds.h"
#include "tests/sim_cluster/storage.h"

#define DOWN_MS 1000
#define GRACE_MS 500

/* What a primary keeps in memory. */
struct memory {
    uint64_t loan;
    uint64_t heard_ms[MAX_NODES];
};

static struct memory memories[MAX_MDS];

void realm_start(void)
{
    memset(memories, 0, sizeof memories);
}

static uint32_t node_of(uint64_t target)
{
    return storage.owners[target] - storage.nodes;
}

bool map_has_lost(const struct map *map, uint64_t target)
{
    return target < map->targets[node_of(target)];
}

struct bh_group_view map_view(const struct map *map, uint32_t group)
{
    struct bh_group_view view = {.map_epoch = map->epoch,
                                 .fence_epoch = map->fences[group],
                                 .data_shards = storage.data_shards,
                                 .parity_shards = storage.parity_shards};
    for (uint32_t i = 0; i < storage.width; i++) {
        const struct bh_repair_slot *slot = &map->slots[group][i];
        uint64_t former = slot->former && !map_has_lost(map, slot->former) ? slot->former : 0;
        view.slots[i] = (struct bh_slot_view){slot->target, map_has_lost(map, slot->target),
                                              slot->epoch, former};
    }
    return view;
}

static struct bh_repair_outcome plan_once(struct map *map, const struct memory *memory,
                                          uint32_t group, bool give_up)
{
    struct bh_repair_target targets[MAX_TARGETS];
    size_t count = 0;
    for (uint64_t id = 1; id <= storage.target_count; id++) {
        uint32_t node = node_of(id);
        uint64_t silent_ms = sim.now_ms - memory->heard_ms[node];
        struct bh_repair_facts facts = {.given_up = give_up && map_has_lost(map, id),
                                        .broken = map_has_lost(map, id),
                                        .node_up = silent_ms < DOWN_MS,
                                        .leaving = map->leaving[node],
                                        .down_ms = silent_ms - MIN(silent_ms, DOWN_MS),
                                        .grace_ms = GRACE_MS};
        if (id <= map->targets[node])
            targets[count++] = (struct bh_repair_target){.id = id,
                                                         .node = node + 1,
                                                         .domain = node + 1,
                                                         .health = bh_repair_judge(&facts),
                                                         .leaving = facts.leaving,
                                                         .free_bytes = sim_between(1, 9) << 24};
    }
    struct bh_repair_set set = {.data_shards = storage.data_shards,
                                .parity_shards = storage.parity_shards,
                                .max_rebuilds = GROUPS,
                                .targets = targets,
                                .target_count = count,
                                .slots = map->slots[group],
                                .fences = &map->fences[group],
                                .group_count = 1};
    return bh_repair_plan(&set, map->epoch + 1);
}

/* A group that misses more than m waits for an admin, who comes once the faults have ended. */
static bool plan(struct map *map, const struct memory *memory, uint32_t group)
{
    struct bh_repair_outcome outcome = plan_once(map, memory, group, false);
    if (!outcome.moved && outcome.obstacle == BH_REPAIR_TOO_FEW && !sim.stormy)
        outcome = plan_once(map, memory, group, true);
    return outcome.moved;
}

static struct memory *recall(const struct holding *holding)
{
    struct memory *memory = &memories[holding->mds - mdses];
    for (uint32_t i = 0; memory->loan != holding->server.loan && i < MAX_NODES; i++)
        memory->heard_ms[i] = sim.now_ms;
    memory->loan = holding->server.loan;
    return memory;
}

static void trace_map(const struct map *map, const struct holding *holding)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (uint32_t i = 0; i < GROUPS * storage.width; i++) {
        const struct bh_repair_slot *slot = &map->slots[i / storage.width][i % storage.width];
        g_string_append_printf(text, "%s t%" PRIu64 "%s", i % storage.width ? "" : " |",
                               slot->target, map_has_lost(map, slot->target) ? "(lost)" : "");
        if (slot->epoch)
            g_string_append_printf(text, "(e%" PRIu64 " after t%" PRIu64 ")", slot->epoch,
                                   slot->former);
    }
    sim_print("%s makes map %" PRIu64 "%s", holding->mds->host.name, map->epoch, text->str);
}

bool realm_take_report(struct records *records, const struct call *call)
{
    struct map *map = &records->map;
    const struct report *report = call->argument;
    if (map_has_lost(map, report->target))
        return false;
    struct memory *memory = recall(call->holding);
    memory->heard_ms[report->node] = sim.now_ms;
    bool changed = map->targets[report->node] != report->target ||
                   map->leaving[report->node] != report->leaving;
    map->targets[report->node] = report->target;
    map->leaving[report->node] = report->leaving;
    for (uint32_t group = 0; group < GROUPS; group++) {
        uint64_t epoch = report->finished[group].epoch;
        struct bh_repair_slot *slot = &map->slots[group][report->finished[group].slot];
        bool finished = epoch && bh_repair_finish(slot, report->target, epoch);
        sim.seen[SAW_SLOT_REBUILT] += finished;
        sim.seen[SAW_OLD_FINISH_REFUSED] += epoch && !finished && slot->epoch;
        changed |= finished;
        changed |= sim_one_in(4) && plan(map, memory, group);
    }
    map->epoch += changed;
    if (changed && sim.tracing)
        trace_map(map, call->holding);
    return changed;
}
