#include "server/repair/window.h"

#include "common/fleet.h"

#include <endian.h>

struct sighting {
    struct bh_wire_entry entry;
    uint32_t slot; /* of the target that listed it */
    bool former;
};

static struct bh_chunk_key key_of(const struct bh_wire_entry *entry)
{
    return (struct bh_chunk_key){le64toh(entry->family), le64toh(entry->chunk)};
}

void bh_window_init(struct bh_window *window, uint32_t group, struct bh_chunk_key from)
{
    *window = (struct bh_window){.group = group,
                                 .from = from,
                                 .end = BH_CHUNK_KEY_END,
                                 .sightings = g_array_new(false, false, sizeof(struct sighting))};
}

void bh_window_clear(struct bh_window *window)
{
    g_clear_pointer(&window->sightings, g_array_unref);
}

static bool is_ahead(const struct bh_window *window, struct bh_chunk_key key)
{
    return key.family >> 32 == window->from.family >> 32 && !bh_chunk_key_before(key, window->from);
}

int bh_window_add(struct bh_window *window, uint32_t slot, bool former, const void *units,
                  uint32_t unit_count)
{
    const struct bh_wire_page *page = units;
    const struct bh_wire_entry *entries = (const void *)(page + 1);
    uint32_t count = le32toh(page->count);
    struct bh_chunk_key next = {le64toh(page->next_family), le64toh(page->next_chunk)};
    if (count > ((size_t)unit_count * BH_UNIT_BYTES - sizeof *page) / sizeof *entries ||
        (page->more && !(is_ahead(window, next) && bh_chunk_key_before(window->from, next))))
        return -EPROTO;
    for (uint32_t i = 0; i < count; i++)
        if (!is_ahead(window, key_of(&entries[i])))
            return -EPROTO;

    for (uint32_t i = 0; i < count; i++) {
        struct sighting sighting = {entries[i], slot, former};
        g_array_append_val(window->sightings, sighting);
    }
    if (page->more && bh_chunk_key_before(next, window->end))
        window->end = next;
    *(former ? &window->answers.formers : &window->answers.holders) |= 1U << slot;
    return 0;
}

static gint compare_sightings(gconstpointer first, gconstpointer second)
{
    struct bh_chunk_key a = key_of(&((const struct sighting *)first)->entry);
    struct bh_chunk_key b = key_of(&((const struct sighting *)second)->entry);
    return bh_chunk_key_before(b, a) - bh_chunk_key_before(a, b);
}

static bool read_geometry(const struct bh_window *window, const struct bh_group_view *view,
                          const struct bh_wire_entry *entry, struct bh_geometry *geometry)
{
    Bh__Chunk chunk = BH__CHUNK__INIT;
    chunk.id = le64toh(entry->chunk);
    chunk.group = window->group;
    chunk.units = le32toh(entry->chunk_units);
    chunk.data_shards = entry->data_shards;
    chunk.slots = (ProtobufCBinaryData){(size_t)entry->data_shards + entry->parity_shards,
                                        (uint8_t *)entry->slots};
    if (entry->parity_shards != view->parity_shards || entry->shard >= chunk.slots.len ||
        bh_geometry_from_proto(geometry, &chunk) < 0)
        return false;
    for (size_t shard = 0; shard < chunk.slots.len; shard++)
        if (geometry->slots[shard] >= view->data_shards + view->parity_shards)
            return false;
    return true;
}

/* Adds a sighting to what is known of its chunk. The first with a sound geometry sets it. */
static void take_sighting(const struct bh_window *window, const struct bh_group_view *view,
                          uint32_t slot, const struct sighting *sighting, struct bh_listed *listed)
{
    const struct bh_wire_entry *entry = &sighting->entry;
    struct bh_geometry geometry;
    if (!read_geometry(window, view, entry, &geometry))
        return;
    if (!listed->slots) {
        listed->geometry = geometry;
        for (uint32_t shard = 0; shard < (uint32_t)geometry.data_shards + geometry.parity_shards;
             shard++) {
            listed->slots |= 1U << geometry.slots[shard];
            if (geometry.slots[shard] == slot)
                listed->shard = shard;
        }
    }
    if (geometry.units != listed->geometry.units ||
        geometry.data_shards != listed->geometry.data_shards ||
        memcmp(geometry.slots, listed->geometry.slots, sizeof geometry.slots) != 0 ||
        geometry.slots[entry->shard] != sighting->slot)
        return;
    listed->found_slots |= 1U << sighting->slot;
    listed->with_former |= sighting->slot == slot && sighting->former;
    if (sighting->slot == slot && !sighting->former) {
        listed->present = true;
        listed->damaged = entry->damaged;
        listed->map_epoch = le64toh(entry->map_epoch);
    }
}

GArray *bh_window_chunks(struct bh_window *window, const struct bh_group_view *view, uint32_t slot)
{
    GArray *chunks = g_array_new(false, false, sizeof(struct bh_listed));
    g_array_sort(window->sightings, compare_sightings);
    const struct sighting *all = (const void *)window->sightings->data;
    for (guint first = 0, i = 0; first < window->sightings->len; first = i) {
        struct bh_chunk_key key = key_of(&all[first].entry);
        if (!bh_chunk_key_before(key, window->end))
            break;
        struct bh_listed listed = {.family = key.family};
        for (; i < window->sightings->len && compare_sightings(&all[first], &all[i]) == 0; i++)
            take_sighting(window, view, slot, &all[i], &listed);
        if (listed.slots >> slot & 1)
            g_array_append_val(chunks, listed);
    }
    return chunks;
}

uint32_t bh_listed_units(const struct bh_listed *listed)
{
    return bh_geometry_shard_units(&listed->geometry);
}
