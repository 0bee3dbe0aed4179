/* Sets up the StorageSet, and adds its own faults to those of the network. */
#include "tests/sim_cluster/storage.h"

#include "tests/sim_cluster/mds.h"

#define FAULT_MS 6000

struct storage storage;

static struct caller admin;
static uint32_t enabled;

uint32_t set_next(const struct chunk_set *set, uint32_t chunk)
{
    for (chunk++; chunk < MAX_CHUNKS; chunk = (chunk / 64 + 1) * 64) {
        uint64_t rest = set->words[chunk / 64] >> chunk % 64;
        if (rest)
            return chunk + __builtin_ctzll(rest);
    }
    return 0;
}

struct target *storage_target(uint64_t id)
{
    return id && storage.owners[id]->target.id == id ? &storage.owners[id]->target : NULL;
}

static void format_target(struct node *node)
{
    node->target = (struct target){.id = ++storage.target_count};
    storage.owners[node->target.id] = node;
}

void storage_format(struct map *map)
{
    memset(&storage, 0, sizeof storage);
    storage.simulated = sim.flaw ? sim.flaw >= LISTING_SKIPS_DRAIN : !sim_one_in(4);
    storage.data_shards = sim_between(2, 3);
    storage.parity_shards = sim_between(1, 2);
    storage.width = storage.data_shards + storage.parity_shards;
    map->epoch = 1;
    for (uint32_t i = 0; i < MAX_NODES; i++) {
        format_target(&storage.nodes[i]);
        map->targets[i] = storage.nodes[i].target.id;
    }
    for (uint32_t group = 0; group < GROUPS; group++) {
        uint32_t first = sim_between(0, MAX_NODES - 1);
        for (uint32_t i = 0; i < storage.width; i++)
            map->slots[group][i].target = map->targets[(first + i) % MAX_NODES];
    }
}

static struct node *pick_node(void)
{
    return &storage.nodes[sim_between(0, MAX_NODES - 1)];
}

static void boot_again(void *host G_GNUC_UNUSED, void *index)
{
    node_boot(&storage.nodes[*(ptrdiff_t *)index]);
}

static void take_down(struct node *node, uint32_t down_ms)
{
    if (!node->host.up)
        return;
    node_crash(node);
    host_after(&director, down_ms, boot_again, &(ptrdiff_t){node - storage.nodes},
               sizeof(ptrdiff_t));
}

static void crash(void)
{
    take_down(pick_node(), sim_duration(FAULT_MS));
}

static void cut_power(void)
{
    for (uint32_t i = 0; i < MAX_NODES; i++)
        take_down(&storage.nodes[i], sim_duration(300));
}

/* The promise: no group misses more than m slots, a rebuilding one counted as missing. */
static bool can_spare(const struct target *target)
{
    for (uint32_t group = 0; group < GROUPS; group++) {
        uint32_t missing = 0;
        for (uint32_t i = 0; i < storage.width; i++) {
            const struct bh_repair_slot *slot = &released[REALM]->records.map.slots[group][i];
            missing += slot->epoch || slot->target == target->id || !storage_target(slot->target);
        }
        if (missing > storage.parity_shards + (sim.flaw == ONE_LOSS_TOO_MANY))
            return false;
    }
    return true;
}

static void wipe(void)
{
    struct node *node = pick_node();
    if (storage.target_count + 1 == MAX_TARGETS || !can_spare(&node->target))
        return;
    sim_trace("%s loses t%" PRIu64, node->host.name, node->target.id);
    sim_saw(SAW_TARGET_WIPED);
    take_down(node, sim_duration(FAULT_MS));
    format_target(node);
    storage_watch();
}

/* It goes on serving clients and peers, with a stale map. */
static void cut_from_realm(void)
{
    struct node *node = pick_node();
    uint64_t until_ms = sim.now_ms + sim_between(0, FAULT_MS);
    sim_trace("%s cannot reach any MDS until %" PRIu64, node->host.name, until_ms);
    for (uint32_t i = 0; i < MAX_MDS; i++)
        node->host.cut_until_ms[mdses[i].host.index] = until_ms;
    for (uint32_t i = 0, peers = sim_random(); i < MAX_NODES; i++) {
        if ((peers >> i & 1) && &storage.nodes[i] != node)
            node->host.cut_until_ms[storage.nodes[i].host.index] = until_ms;
    }
}

static void stall_disks(void)
{
    uint64_t until_ms = sim.now_ms + sim_between(0, FAULT_MS / 2);
    for (uint32_t i = 0; i < MAX_NODES; i++) {
        if (!sim_one_in(4))
            storage.nodes[i].stalled_until_ms = until_ms;
    }
}

static void drain(void)
{
    for (uint32_t i = 0; i < MAX_NODES; i++)
        storage.nodes[i].leaving = false;
    pick_node()->leaving = true;
}

static void evicted(void *host G_GNUC_UNUSED, const struct records *records G_GNUC_UNUSED)
{
}

static void evict(void)
{
    call_start(&admin, (struct call){.serve = volume_evict,
                                     .answer = evicted,
                                     .client = sim_between(0, MAX_CLIENTS - 1)});
}

static void (*const faults[])(void) = {crash,       cut_power, wipe, cut_from_realm,
                                       stall_disks, drain,     evict};

static void strike(void *host, void *payload G_GNUC_UNUSED)
{
    if (!sim.stormy)
        return;
    uint32_t kind = sim_between(0, G_N_ELEMENTS(faults) - 1);
    if (enabled >> kind & 1)
        faults[kind]();
    host_after(host, sim_between(0, 800), strike, NULL, 0);
}

void storage_start(void)
{
    if (!storage.simulated)
        return;
    sim_trace("the code is %u+%u", storage.data_shards, storage.parity_shards);
    realm_start();
    for (struct node *node = storage.nodes; node < storage.nodes + MAX_NODES; node++) {
        host_add(&node->host, "n", node - storage.nodes);
        node->host.up = false;
        node->writes = g_ptr_array_new_with_free_func(g_free);
        for (enum family family = 0; family < FAMILIES; family++)
            node->callers[family] = (struct caller){.host = &node->host, .family = family};
        node_boot(node);
    }
    writers_start();
    admin = (struct caller){.host = &director, .family = VOLUME};
    enabled = sim_random();
    enabled |= sim_random();
    host_after(&director, sim_between(0, 3000), strike, NULL, 0);
}

void storage_stop(void)
{
    for (uint32_t i = 0; i < MAX_NODES; i++)
        g_clear_pointer(&storage.nodes[i].writes, g_ptr_array_unref);
}
