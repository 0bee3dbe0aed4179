#include "mds/replica/tail.h"

#include "common/error.h"

#define ENTRY_OVERHEAD_BYTES 128

static uint64_t last_index(const struct bh_tail *tail)
{
    return tail->base.index + tail->entries->len - tail->first;
}

void bh_tail_init(struct bh_tail *tail, struct bh_position base)
{
    *tail = (struct bh_tail){.base = base,
                             .entries = g_array_new(false, false, sizeof(struct bh_tail_entry))};
}

void bh_tail_destroy(struct bh_tail *tail)
{
    bh_tail_trim(tail, UINT64_MAX, 0);
    g_array_unref(tail->entries);
}

void bh_tail_add(struct bh_tail *tail, uint64_t epoch, GBytes *payload)
{
    size_t length = g_bytes_get_size(payload);
    uint64_t start_bytes = bh_tail_bytes_through(tail, last_index(tail));
    struct bh_tail_entry entry = {epoch, g_bytes_ref(payload),
                                  start_bytes + length + ENTRY_OVERHEAD_BYTES};
    g_array_append_val(tail->entries, entry);
    if (length > BH_TAIL_ENTRY_MAX_BYTES)
        bh_tail_trim(tail, UINT64_MAX, 0);
}

void bh_tail_trim(struct bh_tail *tail, uint64_t through_index, uint64_t keep_bytes)
{
    uint64_t end_bytes = bh_tail_bytes_through(tail, last_index(tail));
    while (tail->base.index < through_index && end_bytes - tail->base_bytes > keep_bytes) {
        const struct bh_tail_entry *entry = bh_tail_after(tail, tail->base.index);
        tail->base = (struct bh_position){tail->base.index + 1, entry->epoch};
        tail->base_bytes = entry->end_bytes;
        tail->first++;
        g_bytes_unref(entry->payload);
    }
    if (tail->first > tail->entries->len / 2) {
        g_array_remove_range(tail->entries, 0, tail->first);
        tail->first = 0;
    }
}

const struct bh_tail_entry *bh_tail_after(const struct bh_tail *tail, uint64_t index)
{
    bh_assert(index >= tail->base.index && index <= last_index(tail));
    if (index == last_index(tail))
        return NULL;
    return &g_array_index(tail->entries, struct bh_tail_entry,
                          tail->first + index - tail->base.index);
}

struct bh_position bh_tail_position(const struct bh_tail *tail, uint64_t index)
{
    if (index == tail->base.index)
        return tail->base;
    return (struct bh_position){index, bh_tail_after(tail, index - 1)->epoch};
}

uint64_t bh_tail_bytes_through(const struct bh_tail *tail, uint64_t index)
{
    return index == tail->base.index ? tail->base_bytes : bh_tail_after(tail, index - 1)->end_bytes;
}

struct bh_position bh_tail_last(const struct bh_tail *tail)
{
    return bh_tail_position(tail, last_index(tail));
}

bool bh_tail_has(const struct bh_tail *tail, struct bh_position position)
{
    return position.index >= tail->base.index && position.index <= last_index(tail) &&
           bh_tail_position(tail, position.index).epoch == position.epoch;
}
