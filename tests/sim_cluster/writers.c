/* Clients that write chunks under whatever map they last fetched, and commit them over others. */
#include "tests/sim_cluster/storage.h"

#define WRITE_TIMEOUT_MS 5000

struct writer {
    struct host host;
    uint32_t client;
    struct caller callers[FAMILIES];
    const struct map *map;
    uint32_t reservations;
    struct open_ids ids;
    uint32_t chunk; /* being written, or 0 */
    uint32_t missing_slots;
};

static struct writer writers[MAX_CLIENTS];

static handler go_on;

static void pause_briefly(struct writer *writer)
{
    host_after(&writer->host, sim_duration(800), go_on, NULL, 0);
}

static void take_map(void *host, const struct records *records)
{
    ((struct writer *)host)->map = &records->map;
    pause_briefly(host);
}

static void take_ids(void *host, const struct records *records)
{
    struct writer *writer = host;
    const struct open_ids *open = &records->volume.open[writer->client];
    /* It does not always notice an eviction at once. */
    if (open->end != writer->ids.end || (open->first == open->end && sim_one_in(2)))
        writer->ids = *open;
    pause_briefly(writer);
}

static void give_up(void *host, void *chunk)
{
    struct writer *writer = host;
    if (writer->chunk != *(uint32_t *)chunk)
        return;
    writer->chunk = 0;
    if (sim_one_in(2))
        call_start(&writer->callers[REALM], (struct call){.answer = take_map});
    else
        pause_briefly(writer);
}

static void take_answer(void *host, void *payload)
{
    struct writer *writer = host;
    struct shard_write *write = payload;
    if (write->refused)
        give_up(host, &write->chunk);
    if (write->chunk != writer->chunk || (writer->missing_slots &= ~(1U << write->slot)))
        return;
    sim_trace("%s commits chunk %u", writer->host.name, writer->chunk);
    sim.seen[SAW_STALE_WRITE_COMMITTED] +=
        writer->map->epoch <
        released[REALM]->records.map.fences[storage.chunks[write->chunk].group];
    writer->chunk = 0;
    call_start(&writer->callers[VOLUME], (struct call){.serve = volume_commit,
                                                       .answer = take_ids,
                                                       .client = writer->client,
                                                       .number = write->chunk});
}

static void write_chunk(struct writer *writer)
{
    writer->chunk = writer->ids.first++;
    struct chunk *chunk = &storage.chunks[writer->chunk];
    bh_assert(!chunk->slots);
    chunk->group = sim_between(0, GROUPS - 1);
    chunk->data_shards = sim_between(1, storage.data_shards);
    while ((uint32_t)__builtin_popcount(chunk->slots) < chunk->data_shards + storage.parity_shards)
        chunk->slots |= 1U << sim_between(0, storage.width - 1);
    writer->missing_slots = chunk->slots;
    sim_trace("%s writes chunk %u to slots %x of group %u, under map %" PRIu64, writer->host.name,
              writer->chunk, chunk->slots, chunk->group, writer->map->epoch);
    for (uint32_t slot = 0; slot < storage.width; slot++) {
        struct shard_write write = {.client = &writer->host,
                                    .answer = take_answer,
                                    .target = writer->map->slots[chunk->group][slot].target,
                                    .map_epoch = writer->map->epoch,
                                    .chunk = writer->chunk,
                                    .slot = slot};
        if (chunk->slots >> slot & 1)
            net_send(&writer->host, &storage.owners[write.target]->host, node_write, &write,
                     sizeof write);
    }
    bool stalled = storage.nodes[sim_between(0, MAX_NODES - 1)].stalled_until_ms > sim.now_ms;
    host_after(&writer->host, stalled ? WRITE_TIMEOUT_MS : 50 + sim_duration(WRITE_TIMEOUT_MS / 4),
               give_up, &writer->chunk, sizeof writer->chunk);
}

static void leave(void *host G_GNUC_UNUSED, const struct records *records G_GNUC_UNUSED)
{
}

static void go_on(void *host, void *payload G_GNUC_UNUSED)
{
    struct writer *writer = host;
    struct call call = {.serve = volume_evict, .answer = leave, .client = writer->client};
    if (!sim.stormy) {
        call_start(&writer->callers[VOLUME], call);
    } else if (writer->ids.first < writer->ids.end) {
        write_chunk(writer);
    } else {
        call.serve = volume_reserve;
        call.answer = take_ids;
        call.number = ++writer->reservations;
        call_start(&writer->callers[VOLUME], call);
    }
}

void writers_start(void)
{
    for (uint32_t i = 0; i < MAX_CLIENTS; i++) {
        struct writer *writer = &writers[i];
        *writer = (struct writer){.client = i, .map = &released[REALM]->records.map};
        host_add(&writer->host, "w", i);
        for (enum family family = 0; family < FAMILIES; family++)
            writer->callers[family] = (struct caller){.host = &writer->host, .family = family};
        pause_briefly(writer);
    }
}
