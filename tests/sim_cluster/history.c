#include "tests/sim_cluster/history.h"

#include "mds/replica/tail.h"
#include "tests/sim_cluster/storage.h"
#include "tests/sim_cluster/watch.h"

const struct entry *released[FAMILIES];

static GPtrArray *payloads;

void history_start(const struct map *map)
{
    payloads = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    released[REALM] = history_add(NULL, 0, &(struct records){.map = *map});
    released[VOLUME] = history_add(NULL, 0, &(struct records){0});
}

void history_stop(void)
{
    g_clear_pointer(&payloads, g_ptr_array_unref);
}

static size_t make_up_length(void)
{
    if (sim.stormy && sim_one_in(4000))
        return BH_TAIL_ENTRY_MAX_BYTES + 1;
    return sim_one_in(50) ? sim_between(1, 5U << 20) : sim_between(1, 200);
}

const struct entry *history_add(const struct entry *parent, uint64_t epoch,
                                const struct records *records)
{
    struct entry *entry = g_new(struct entry, 1);
    g_ptr_array_add(sim.kept, entry);
    entry->parent = parent;
    entry->position.index = parent ? parent->position.index + 1 : sim_between(0, 1);
    entry->position.epoch = epoch;
    entry->records = *records;
    entry->bytes = g_bytes_new_static(entry, make_up_length());
    g_ptr_array_add(payloads, entry->bytes);
    return entry;
}

bool history_has(const struct entry *log, const struct entry *entry)
{
    while (log && log->position.index > entry->position.index)
        log = log->parent;
    return log == entry;
}

void history_release(enum family family, const struct entry *seen, const struct entry *floor)
{
    const struct entry *before = released[family];
    if (seen->position.index > before->position.index ? !history_has(seen, before)
                                                      : !history_has(before, seen)) {
        sim_fail(CHANGE_LOST, "family %u released entries %" PRIu64 " and %" PRIu64 " of two logs",
                 family, before->position.index, seen->position.index);
    } else if (!history_has(seen, floor)) {
        sim_fail(STALE_READ, "family %u answered from entry %" PRIu64 " after releasing %" PRIu64,
                 family, seen->position.index, floor->position.index);
    } else if (seen->position.index > before->position.index) {
        released[family] = seen;
        watch_set(family);
        storage_watch();
    }
}
