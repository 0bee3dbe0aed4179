/*
 * Id ranges and commits, after mds/family/clients.c and serve_changes.c. The verdict on a chunk is
 * the real one, with its look-ups answered from these records.
 */
#include "mds/family/clients.h"
#include "mds/family/reclaim.h"
#include "mds/family/shares.h"
#include "tests/sim_cluster/storage.h"

static const struct volume *judged;

bool volume_reserve(struct records *records, const struct call *call)
{
    struct volume *volume = &records->volume;
    if (call->number <= volume->open[call->client].last_number ||
        volume->range_count + 1 == MAX_CHUNKS / RANGE_CHUNKS)
        return false;
    uint32_t first = ++volume->range_count * RANGE_CHUNKS;
    volume->open[call->client] = (struct open_ids){call->number, first, first + RANGE_CHUNKS};
    return true;
}

bool volume_commit(struct records *records, const struct call *call)
{
    struct open_ids *open = &records->volume.open[call->client];
    if (call->number < open->first || call->number >= open->end)
        return false;
    open->first = call->number + 1;
    records->volume.files[sim_between(0, FILES - 1)] = call->number;
    return true;
}

bool volume_evict(struct records *records, const struct call *call)
{
    struct open_ids *open = &records->volume.open[call->client];
    bool any = open->first < open->end;
    open->first = open->end;
    sim.seen[SAW_EVICTED] += any;
    return any;
}

bool volume_names(const struct volume *volume, uint32_t chunk)
{
    bool named = false;
    for (uint32_t i = 0; i < FILES; i++)
        named |= volume->files[i] == chunk;
    return named;
}

static uint32_t chunk_of(uint64_t id)
{
    return id / BH_RANGE_CHUNKS * RANGE_CHUNKS + id % BH_RANGE_CHUNKS;
}

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker chooses these names. */

__typeof__(bh_clients_chunk_is_open) __wrap_bh_clients_chunk_is_open;
__typeof__(bh_shares_is_held) __wrap_bh_shares_is_held;
int __wrap_bh_pins_is_retained(struct bh_family *family, uint64_t chunk);

bool __wrap_bh_clients_chunk_is_open(const struct bh_family *family G_GNUC_UNUSED, uint64_t chunk)
{
    bool open = false;
    for (const struct open_ids *ids = judged->open; ids < judged->open + MAX_CLIENTS; ids++)
        open |= ids->first <= chunk_of(chunk) && chunk_of(chunk) < ids->end;
    return open && sim.flaw != OPEN_ID_CALLED_DEAD;
}

int __wrap_bh_shares_is_held(struct bh_family *family G_GNUC_UNUSED, uint64_t chunk)
{
    return volume_names(judged, chunk_of(chunk)) != 0;
}

/* There are no backups here. */
int __wrap_bh_pins_is_retained(struct bh_family *family G_GNUC_UNUSED, uint64_t chunk G_GNUC_UNUSED)
{
    return 0;
}

/* NOLINTEND(clang-diagnostic-reserved-identifier) */

struct chunk_set volume_judge(const struct volume *volume, const struct chunk_set *asked)
{
    static struct bh_family family;
    family.record.next_chunk = (uint64_t)(volume->range_count + 1) * BH_RANGE_CHUNKS;
    judged = volume;
    struct chunk_set dead = {0};
    for (uint32_t chunk = 0; (chunk = set_next(asked, chunk));) {
        uint64_t id = (uint64_t)(chunk / RANGE_CHUNKS) * BH_RANGE_CHUNKS + chunk % RANGE_CHUNKS;
        if (bh_reclaim_is_dead(&family, id) == 1)
            set_add(&dead, chunk);
    }
    return dead;
}
