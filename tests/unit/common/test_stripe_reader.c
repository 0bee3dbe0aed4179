#include "tests/unit/common/support_nodes.h"
#include "tests/unit/unit.h"

#define NEVER_MS 1000000
#define CHUNKS 4
#define READS 600

struct read {
    struct bh_stripe_task task;
    struct bh_geometry geometry;
};

static struct read *start(struct bh_stripe_reader *reader, const struct bh_geometry *geometry,
                          uint32_t first_unit, uint32_t unit_count)
{
    struct read *read = g_new(struct read, 1);
    read->geometry = *geometry;
    read->task.range = (struct bh_stripe_range){&read->geometry, first_unit, unit_count,
                                                g_malloc0_n(unit_count, BH_UNIT_BYTES), NULL};
    bh_stripe_reader_add(reader, &read->task);
    return read;
}

static struct read *await(struct bh_stripe_reader *reader)
{
    struct bh_stripe_task *task;
    while (!(task = bh_stripe_reader_next(reader)))
        bh_stripe_reader_poll(reader, -1, NEVER_MS);
    return (struct read *)task;
}

/* Frees it at once, so that the sanitizer sees any later use. */
static int finish(struct read *read)
{
    const struct bh_stripe_range *range = &read->task.range;
    int result = read->task.result;
    ck_assert(result || mock_holds_units(read->geometry.chunk, range->first_unit, range->unit_count,
                                         range->units));
    g_free(range->units);
    g_free(read);
    return result;
}

static uint32_t below(GRand *random, uint32_t limit)
{
    return (uint32_t)g_rand_int_range(random, 0, (int32_t)limit);
}

/* One chunk is gone for good, one lacks a shard, and maps and capabilities change throughout. */
START_TEST(each_range_ends_on_its_own)
{
    static const enum mock_mode modes[] = {MOCK_HEALTHY, MOCK_DEAD, MOCK_REORDERS, MOCK_CUTS_REPLY};
    struct mock_set *set = mock_set_new(4, 2, NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed((uint32_t)_i);
    struct bh_geometry chunks[CHUNKS];
    for (size_t i = 0; i < CHUNKS; i++)
        ck_assert_int_eq(mock_write(set, 200, &chunks[i]), 0);
    for (uint32_t shard = 0; shard < 6; shard++)
        mock_drop_shard(set, &chunks[0], shard);
    mock_drop_shard(set, &chunks[1], 0);
    set->nodes[_i].mode = modes[_i];
    /* Its shard might be there after all. */
    bool node_fails = modes[_i] == MOCK_DEAD || modes[_i] == MOCK_CUTS_REPLY;

    struct bh_stripe_reader *reader = bh_stripe_reader_new(set->fleet);
    for (uint32_t started = 0, ended = 0, repeated = 0; ended < READS;) {
        uint32_t action = below(random, 100);
        if (action < 2) {
            mock_publish(set);
        } else if (action < 10) {
            mock_grant(set, started);
        } else if (action < 20) {
            bh_stripe_reader_send(reader);
        } else if (action < 70 && started < READS) {
            uint32_t count = below(random, action % 8 ? 5 : 120);
            start(reader, &chunks[below(random, CHUNKS)], below(random, 200 - count), count + 1);
            started++;
        } else if (ended < started) {
            struct read *read = await(reader);
            bool gone = read->geometry.chunk == chunks[0].chunk;
            /* On a busy machine a reply comes too late, and the reader says to try again. */
            bool again = read->task.result == -EAGAIN && !(gone && node_fails);
            if (again)
                start(reader, &read->geometry, read->task.range.first_unit,
                      read->task.range.unit_count);
            int result = finish(read);
            ck_assert(again || (gone ? result == -EIO || result == -EAGAIN : result == 0));
            ended += !again;
            repeated += again;
            ck_assert_uint_lt(repeated, READS);
        }
    }
    ck_assert_ptr_null(bh_stripe_reader_next(reader));
    bh_stripe_reader_free(reader);
    mock_set_free(set);
}
END_TEST

START_TEST(a_later_range_passes_one_that_waits)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 200, &geometry), 0);
    mock_holder(set, &geometry, 0)->mode = MOCK_FROZEN;
    struct bh_stripe_reader *reader = bh_stripe_reader_new(set->fleet);
    struct read *slow = start(reader, &geometry, 0, 1);
    bh_stripe_reader_poll(reader, -1, 0);
    struct read *quick = start(reader, &geometry, 199, 1);
    ck_assert_ptr_eq(await(reader), quick);
    ck_assert_int_eq(finish(quick), 0);
    mock_holder(set, &geometry, 0)->mode = MOCK_HEALTHY;
    ck_assert_ptr_eq(await(reader), slow);
    ck_assert_int_eq(finish(slow), 0);
    bh_stripe_reader_free(reader);
    mock_set_free(set);
}
END_TEST

START_TEST(it_follows_the_map)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 200, &geometry), 0);
    struct bh_stripe_reader *reader = bh_stripe_reader_new(set->fleet);
    start(reader, &geometry, 0, 1);
    ck_assert_int_eq(finish(await(reader)), 0);

    mock_holder(set, &geometry, 0)->mode = MOCK_FROZEN; /* for ever, with this timing */
    set->targets[0][geometry.slots[0]].lost = true;
    mock_publish(set);
    start(reader, &geometry, 0, 1);
    ck_assert_int_eq(finish(await(reader)), 0);
    bh_stripe_reader_free(reader);
    mock_set_free(set);
}
END_TEST

START_TEST(a_forgotten_request_ends_though_its_node_answers_others)
{
    static const struct bh_fleet_timing hedging = {50, NEVER_MS, NEVER_MS, NEVER_MS};
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 200, &geometry), 0);
    mock_new_fleet(set, &hedging);
    mock_holder(set, &geometry, 0)->forgets = true;
    struct bh_stripe_reader *reader = bh_stripe_reader_new(set->fleet);
    const struct read *forgotten = start(reader, &geometry, 0, 1);
    start(reader, &geometry, 1, 1);
    for (int left = 2; left > 0;) {
        struct read *read = await(reader);
        if (left == 2 && read != forgotten)
            start(reader, &geometry, 1, 1);
        else
            left--;
        int result = finish(read);
        ck_assert(result == 0 || result == -EAGAIN);
    }
    bh_stripe_reader_free(reader);
    mock_set_free(set);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_range_ends_on_its_own, 0, 4);
    tcase_add_test(tests, a_later_range_passes_one_that_waits);
    tcase_add_test(tests, it_follows_the_map);
    tcase_add_test(tests, a_forgotten_request_ends_though_its_node_answers_others);
}
