/* What must hold of the shards, by the released map and the released commits. */
#include "tests/sim_cluster/storage.h"

static bool holds(uint64_t id, uint32_t chunk, uint32_t slot)
{
    const struct target *target = storage_target(id);
    return target && target->shards[chunk][slot];
}

static void watch_chunk(uint32_t id)
{
    const struct chunk *chunk = &storage.chunks[id];
    if (chunk->condemned)
        sim_fail(LIVE_CHUNK_DELETED, "committed chunk %u was deleted as dead", id);
    uint32_t readable = 0;
    for (uint32_t i = 0; i < storage.width; i++) {
        const struct bh_repair_slot *slot = &released[REALM]->records.map.slots[chunk->group][i];
        if (!(chunk->slots >> i & 1))
            continue;
        bool held = holds(slot->target, id, i);
        readable += held || holds(slot->former, id, i);
        if (!held && !slot->epoch && storage_target(slot->target))
            sim_fail(SLOT_NOT_WHOLE, "slot %u of group %u is called whole, but lacks chunk %u", i,
                     chunk->group, id);
    }
    if (readable < chunk->data_shards)
        sim_fail(CHUNK_LOST, "committed chunk %u has %u shards left, and needs %u", id, readable,
                 chunk->data_shards);
}

void storage_watch(void)
{
    for (uint32_t i = 0; i < FILES; i++) {
        if (released[VOLUME]->records.volume.files[i])
            watch_chunk(released[VOLUME]->records.volume.files[i]);
    }
}

void storage_watch_drop(const struct target *target, uint32_t chunk, uint32_t slot)
{
    const struct map *map = &released[REALM]->records.map;
    if (map->slots[storage.chunks[chunk].group][slot].former == target->id &&
        volume_names(&released[VOLUME]->records.volume, chunk))
        sim_fail(LIVE_CHUNK_DELETED, "t%" PRIu64 " drops chunk %u before its slot is rebuilt",
                 target->id, chunk);
}

static const char *find_litter(const struct map *map, const struct target *target)
{
    for (uint32_t chunk = 0; (chunk = set_next(&target->chunks, chunk));) {
        if (!volume_names(&released[VOLUME]->records.volume, chunk))
            return "a dead chunk is still stored";
        for (uint32_t i = 0; i < storage.width; i++) {
            if (target->shards[chunk][i] &&
                map->slots[storage.chunks[chunk].group][i].target != target->id)
                return "a former holder keeps its shards";
        }
    }
    return NULL;
}

const char *storage_unhealed(void)
{
    if (!storage.simulated)
        return NULL;
    const struct map *map = &released[REALM]->records.map;
    for (uint32_t i = 0; i < GROUPS * storage.width; i++) {
        const struct bh_repair_slot *slot = &map->slots[i / storage.width][i % storage.width];
        if (slot->epoch || !storage_target(slot->target))
            return "a slot is not rebuilt";
        if (storage.owners[slot->target]->leaving)
            return "a node is not drained";
    }
    const char *amiss = NULL;
    for (uint32_t i = 0; !amiss && i < MAX_NODES; i++)
        amiss = find_litter(map, &storage.nodes[i].target);
    return amiss;
}
