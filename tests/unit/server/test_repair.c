/* The parts of repair that do no I/O, against simple models. */
#include "server/repair/ledger.h"
#include "tests/unit/unit.h"

#include <endian.h>

#define FAMILY (UINT64_C(7) << 32)
#define WIDTH 6
#define ALL_SLOTS ((1U << WIDTH) - 1)
#define CHUNKS 400
#define PAGE_ENTRIES 63

static const struct bh_group_view whole = {.map_epoch = 5, .data_shards = 4, .parity_shards = 2};

/* Whether a chunk on slot 0 and two others could be missed, though some target may have it. */
static bool may_miss(const struct bh_group_view *view, struct bh_answers answers)
{
    for (uint32_t slots = 1; slots <= ALL_SLOTS; slots += 2) {
        bool seen = false;
        bool hidden = false;
        for (uint32_t slot = 0; slot < WIDTH; slot++) {
            const struct bh_slot_view *place = &view->slots[slot];
            if (!(slots >> slot & 1))
                continue;
            seen |= !place->holder_lost && !place->rebuild_epoch && (answers.holders >> slot & 1);
            hidden |= (!place->holder_lost && !(answers.holders >> slot & 1)) ||
                      (place->former && !(answers.formers >> slot & 1));
        }
        if (__builtin_popcount(slots) == 3 && !seen && hidden)
            return true;
    }
    return false;
}

START_TEST(listings_that_suffice_miss_no_chunk)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint32_t sufficed = 0;
    for (int round = 0; round < 20000; round++) {
        struct bh_group_view view = whole;
        for (uint32_t slot = 0; slot < WIDTH; slot++) {
            view.slots[slot].holder_lost = slot > 0 && g_rand_int_range(random, 0, 6) == 0;
            view.slots[slot].rebuild_epoch = slot == 0 || g_rand_int_range(random, 0, 5) == 0;
            view.slots[slot].former = view.slots[slot].rebuild_epoch && g_rand_boolean(random);
        }
        struct bh_answers answers = {g_rand_int(random), g_rand_int(random)};
        answers.holders |= g_rand_int(random);
        if (bh_rules_listings_suffice(&view, 0, answers)) {
            ck_assert(!may_miss(&view, answers));
            sufficed++;
        }
        ck_assert(bh_rules_listings_suffice(&view, 0, (struct bh_answers){ALL_SLOTS, ALL_SLOTS}));
    }
    ck_assert_uint_gt(sufficed, 1000);
}

struct sheet {
    struct bh_wire_page page;
    struct bh_wire_entry entries[PAGE_ENTRIES];
};

/* Each chunk is 1+2, on three slots from its `first` on, and lies on those in `held`. */
struct model {
    uint8_t first[CHUNKS];
    uint8_t held[CHUNKS];
};

static void list_slot(const struct model *model, uint32_t slot, uint64_t from, struct sheet *sheet)
{
    *sheet = (struct sheet){0};
    uint32_t count = 0;
    for (uint64_t chunk = from; chunk < CHUNKS && !sheet->page.more; chunk++) {
        uint8_t first = model->first[chunk];
        if (!(model->held[chunk] >> slot & 1))
            continue;
        if (count == PAGE_ENTRIES)
            sheet->page = (struct bh_wire_page){
                .more = 1, .next_family = htole64(FAMILY), .next_chunk = htole64(chunk)};
        else
            sheet->entries[count++] =
                (struct bh_wire_entry){.family = htole64(FAMILY),
                                       .chunk = htole64(chunk),
                                       .chunk_units = htole32(1),
                                       .shard = (slot + WIDTH - first) % WIDTH,
                                       .data_shards = 1,
                                       .parity_shards = 2,
                                       .slots = {first, (first + 1) % WIDTH, (first + 2) % WIDTH}};
    }
    sheet->page.count = htole32(count);
}

START_TEST(windows_name_each_chunk_of_the_slot_once)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct model model;
    uint32_t expected = 0;
    for (size_t chunk = 0; chunk < CHUNKS; chunk++) {
        model.first[chunk] = g_rand_int_range(random, 0, WIDTH);
        uint32_t slots = (7U << model.first[chunk] | 7U << model.first[chunk] >> WIDTH) & ALL_SLOTS;
        model.held[chunk] = slots & (g_rand_int(random) | 0x30);
        expected += (slots & 1) && model.held[chunk];
    }
    uint32_t found = 0;
    for (struct bh_chunk_key from = {FAMILY, 0}; !bh_chunk_key_is_end(from);) {
        struct bh_window window;
        bh_window_init(&window, 1, from);
        for (uint32_t slot = 0; slot < WIDTH; slot++) {
            struct sheet sheet;
            list_slot(&model, slot, from.chunk, &sheet);
            ck_assert_int_eq(bh_window_add(&window, slot, false, &sheet, 1), 0);
        }
        g_autoptr(GArray) chunks = bh_window_chunks(&window, &whole, 0);
        for (guint i = 0; i < chunks->len; i++, found++) {
            const struct bh_listed *listed = &g_array_index(chunks, struct bh_listed, i);
            ck_assert_uint_eq(listed->found_slots, model.held[listed->geometry.chunk]);
            ck_assert_uint_eq(listed->present, listed->found_slots & 1);
            ck_assert_uint_eq(listed->geometry.slots[listed->shard], 0);
        }
        from = window.end;
        bh_window_clear(&window);
    }
    ck_assert_uint_eq(found, expected);
}

START_TEST(a_malformed_page_is_no_answer)
{
    struct sheet sheet = {.page.count = htole32(1), .entries[0] = {htole64(FAMILY), htole64(5)}};
    if (_i == 0)
        sheet.page.count = htole32(PAGE_ENTRIES + 1);
    if (_i == 1)
        sheet.entries[0].chunk = htole64(4);
    if (_i == 2)
        sheet.entries[0].family = htole64(2 * FAMILY);
    if (_i == 3)
        sheet.page = (struct bh_wire_page){
            .more = 1, .next_family = htole64(FAMILY), .next_chunk = htole64(5)};
    struct bh_window window;
    bh_window_init(&window, 1, (struct bh_chunk_key){FAMILY, 5});
    ck_assert_int_eq(bh_window_add(&window, 0, false, &sheet, 1), -EPROTO);
    ck_assert_uint_eq(window.answers.holders, 0);
    bh_window_clear(&window);
}

static const struct bh_post post = {.target = 1, .group = {FAMILY >> 32, 1}};

/* Of chunks `from` to `from + 9`, only `from + 1` is flawed, unless `kind` is negative. */
static uint64_t settle(struct bh_ledger *ledger, uint64_t from, int kind, uint64_t now_ms)
{
    struct bh_window window = {.from = {FAMILY, from}, .end = {FAMILY, from + 10}};
    struct bh_flaw flaw = {{FAMILY, from + 1}, kind};
    g_autoptr(GArray) flaws = g_array_new(false, false, sizeof flaw);
    g_array_append_vals(flaws, &flaw, kind >= 0);
    bh_ledger_settle(ledger, &post, &window, flaws, now_ms);
    return bh_ledger_damaged(ledger, post.target);
}

START_TEST(the_ledger_counts_doubts_late_and_forgets_what_is_settled)
{
    struct bh_ledger *ledger = bh_ledger_new();
    ck_assert_uint_eq(settle(ledger, 20, BH_FLAW_CERTAIN, 0), 1);
    ck_assert_uint_eq(settle(ledger, 10, BH_FLAW_DOUBTFUL, 0), 1);
    ck_assert_uint_eq(settle(ledger, 30, BH_FLAW_UNDECIDED, 0), 1);
    ck_assert_uint_eq(settle(ledger, 10, BH_FLAW_DOUBTFUL, 60000), 2);
    ck_assert_uint_eq(settle(ledger, 30, BH_FLAW_UNDECIDED, 60000), 2);
    ck_assert_uint_eq(settle(ledger, 20, BH_FLAW_UNDECIDED, 60000), 2);

    struct bh_recheck recheck;
    uint64_t next_ms = UINT64_MAX;
    ck_assert(bh_ledger_take_due(ledger, 60000, &recheck, &next_ms) &&
              bh_chunk_key_is_end(recheck.last));
    ck_assert(!bh_ledger_take_due(ledger, 60000, &recheck, &next_ms));
    ck_assert(bh_ledger_take_due(ledger, next_ms, &recheck, &next_ms));
    ck_assert(recheck.first.chunk == 11 && recheck.last.chunk == 31);

    ck_assert(bh_ledger_is_unsettled(ledger, post.target));
    for (uint64_t from = 10; from <= 30; from += 10)
        settle(ledger, from, -1, next_ms);
    ck_assert_uint_eq(bh_ledger_damaged(ledger, post.target), 0);
    ck_assert(bh_ledger_is_unsettled(ledger, post.target));
    bh_ledger_rechecked(ledger);
    ck_assert(!bh_ledger_is_unsettled(ledger, post.target));
    ck_assert(!bh_ledger_take_due(ledger, UINT64_MAX / 2, &recheck, &next_ms));
    bh_ledger_free(ledger);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, listings_that_suffice_miss_no_chunk);
    tcase_add_loop_test(tests, windows_name_each_chunk_of_the_slot_once, 0, 5);
    tcase_add_loop_test(tests, a_malformed_page_is_no_answer, 0, 4);
    tcase_add_test(tests, the_ledger_counts_doubts_late_and_forgets_what_is_settled);
}
