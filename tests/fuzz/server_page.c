/* Peers' answers to a LIST: changes to good pages, which reach past the first checks. */
#include "server/repair/window.h"

#include <endian.h>

#define FAMILY (UINT64_C(7) << 32)
#define SOURCES 3
#define ENTRIES 4

struct sheet {
    struct bh_wire_page page;
    struct bh_wire_entry entries[63];
};

static void fill(struct sheet *sheet, uint8_t shard)
{
    *sheet = (struct sheet){.page = {htole32(ENTRIES), 1, htole64(FAMILY), htole64(9), {0}}};
    for (uint64_t i = 0; i < ENTRIES; i++)
        sheet->entries[i] = (struct bh_wire_entry){.family = htole64(FAMILY),
                                                   .chunk = htole64(2 + i),
                                                   .chunk_units = htole32(9),
                                                   .shard = shard,
                                                   .data_shards = 2,
                                                   .parity_shards = 2,
                                                   .slots = {0, 1, 2, 5}};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct bh_group_view view = {.data_shards = 4, .parity_shards = 2};
    struct bh_window window;
    bh_window_init(&window, 1, (struct bh_chunk_key){FAMILY, 2});
    for (uint8_t source = 0; source < SOURCES; source++) {
        struct sheet sheet;
        fill(&sheet, source);
        for (size_t i = 0; i + 2 < size; i += 3)
            if (data[i] >> 1 >> source & 1)
                ((uint8_t *)&sheet)[(data[i] & 1) << 8 | data[i + 1]] = data[i + 2];
        bh_window_add(&window, source, source == 2, &sheet, 1);
    }
    bh_assert(bh_chunk_key_before(window.from, window.end));
    g_autoptr(GArray) chunks = bh_window_chunks(&window, &view, 0);
    for (guint i = 0; i < chunks->len; i++) {
        const struct bh_listed *listed = &g_array_index(chunks, struct bh_listed, i);
        bh_assert(listed->family >> 32 == FAMILY >> 32 && listed->slots < 1U << 6);
        bh_assert(bh_listed_units(listed) >= 1 && bh_listed_units(listed) <= BH_SHARD_MAX_UNITS);
        bh_assert(listed->geometry.slots[listed->shard] == 0 &&
                  !(listed->found_slots & ~listed->slots));
        bh_assert(i == 0 || bh_chunk_key_before(bh_listed_key(listed - 1), bh_listed_key(listed)));
    }
    bh_window_clear(&window);
    return 0;
}
