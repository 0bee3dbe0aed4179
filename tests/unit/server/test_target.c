#include "common/size.h"
#include "tests/unit/server/support_target.h"

#include <unistd.h>

#define MODEL_SHARDS 48
#define BATCH 6

struct model {
    GRand *random;
    struct shard shards[MODEL_SHARDS];
    bool stored[MODEL_SHARDS];
};

static uint32_t pick(struct model *model, uint32_t bound)
{
    return g_rand_int_range(model->random, 0, (gint32)bound);
}

static void model_write(struct model *model)
{
    struct pending_write writes[BATCH];
    int expected[BATCH];
    uint32_t count = 1 + pick(model, BATCH);
    uint32_t i = pick(model, MODEL_SHARDS);
    for (uint32_t n = 0; n < count; n++) {
        i = (i + pick(model, 3)) % MODEL_SHARDS; /* often the same one, still in flight */
        struct shard shard = model->shards[i];
        if (!model->stored[i])
            shard.units = 1 + pick(model, pick(model, 12) ? 6 : BH_SHARD_MAX_UNITS);
        shard.variant += !model->stored[i] || pick(model, 2);
        expected[n] = model->stored[i] && shard.variant != model->shards[i].variant ? -EEXIST : 0;
        if (!model->stored[i])
            model->shards[i] = shard;
        model->stored[i] = true;
        write_begin(&writes[n], shard);
    }
    for (uint32_t n = 0; n < count; n++)
        ck_assert_int_eq(write_end(&writes[n]), expected[n]);
}

static void model_check(struct model *model)
{
    uint64_t used_bytes = 0;
    for (uint32_t i = 0; i < MODEL_SHARDS; i++) {
        struct shard shard = model->shards[i];
        uint32_t first = pick(model, shard.units);
        struct pending_read read;
        read_begin(&read, shard, first, 1 + pick(model, shard.units - first));
        ck_assert_int_eq(read_end(&read, shard), model->stored[i] ? 0 : -ENOENT);
        used_bytes += model->stored[i] ? bh_record_bytes(shard.units) : 0;
    }
    ck_assert_uint_eq(bh_target_usage(bench.target).used_bytes, used_bytes);
}

static void model_restart(struct model *model)
{
    uint32_t how = pick(model, 3);
    if (how == 0)
        bench_close();
    else
        bench_crash_and_stay_down();
    g_autofree char *index = g_build_filename(bench.path, "index", NULL);
    if (how == 2)
        remove_tree(index);
    bench_open();
}

START_TEST(matches_a_model)
{
    struct model model = {.random = g_rand_new_with_seed(_i)};
    for (uint32_t i = 0; i < MODEL_SHARDS; i++)
        model.shards[i] = (struct shard){FAMILY + i / 16, i % 16 / 2, 1, 0, i % 2};

    for (int step = 0; step < 200; step++) {
        uint32_t action = pick(&model, 20);
        if (action < 9) {
            model_write(&model);
        } else if (action < 17) {
            uint32_t i = pick(&model, MODEL_SHARDS);
            drop(model.shards[i]);
            model.stored[i] = model.stored[i ^ 1] = false;
        } else {
            if (action == 19)
                model_restart(&model);
            model_check(&model);
        }
    }
    model_check(&model);
    for (uint32_t i = 0; i < MODEL_SHARDS; i++)
        drop(model.shards[i]);
    g_autoptr(GPtrArray) packs = bench_files("packs", "");
    ck_assert_uint_eq(packs->len, 0);
    g_rand_free(model.random);
}

/* The operations that the next turn will submit. */
static struct io_uring_sqe *find_queued(uint8_t opcode)
{
    struct io_uring_sq *queue = &bench.ring.uring.sq;
    for (unsigned i = queue->sqe_head; i != queue->sqe_tail; i++)
        if (queue->sqes[i & queue->ring_mask].opcode == opcode)
            return &queue->sqes[i & queue->ring_mask];
    return NULL;
}

static struct io_uring_sqe *turn_until_sync(void)
{
    while (!find_queued(IORING_OP_FSYNC))
        bh_ring_turn(&bench.ring);
    return find_queued(IORING_OP_FSYNC);
}

static void assert_syncs(const char *suffix)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", turn_until_sync()->fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    ck_assert_msg(g_str_has_suffix(path, suffix), "synced %s", path);
}

START_TEST(one_sync_covers_a_batch_and_comes_before_its_answers)
{
    for (uint64_t round = 0; round < 2; round++) {
        struct pending_write writes[BATCH];
        for (uint32_t n = 0; n < BATCH; n++)
            write_begin(&writes[n], shard_of(round * BATCH + n, 1 + 40 * n));
        if (round == 0) {
            assert_syncs("/packs");
            bh_ring_turn(&bench.ring);
        }
        assert_syncs(".pack");
        ck_assert_uint_eq(bench.ring.pending, 1);
        for (uint32_t n = 0; n < BATCH; n++)
            ck_assert(writes[n].write.written && !writes[n].finished);
        ck_assert_int_eq(get(shard_of(round * BATCH, 1)), -ENOENT);

        bh_ring_turn(&bench.ring);
        ck_assert_uint_eq(bench.ring.pending, 0);
        for (uint32_t n = 0; n < BATCH; n++)
            ck_assert_int_eq(write_end(&writes[n]), 0);
    }
}

START_TEST(a_failed_sync_or_write_fails_the_target)
{
    ck_assert_int_eq(put(shard_of(1, 2)), 0);
    struct shard doomed = shard_of(2, 2);
    doomed.family += _i == 2; /* a new pack, whose first sync is the directory's */
    struct pending_write write;
    write_begin(&write, doomed);
    (_i == 0 ? find_queued(IORING_OP_WRITE) : turn_until_sync())->fd = -1;
    ck_assert_int_eq(write_end(&write), -EIO);

    ck_assert(bh_target_usage(bench.target).failed);
    ck_assert_uint_gt(bh_target_usage(bench.target).io_errors, 0);
    ck_assert_int_eq(put(doomed), -EIO);
    ck_assert_int_eq(get(doomed), -ENOENT);
    ck_assert_int_eq(get(shard_of(1, 2)), 0);
}

START_TEST(a_short_write_is_no_space_and_harms_no_neighbour)
{
    struct pending_write cut;
    struct pending_write whole;
    write_begin(&cut, shard_of(1, 4));
    find_queued(IORING_OP_WRITE)->len -= BH_UNIT_BYTES;
    write_begin(&whole, shard_of(2, 4));
    ck_assert_int_eq(write_end(&cut), -ENOSPC);
    ck_assert_int_eq(write_end(&whole), 0);
    bench_crash();
    ck_assert_int_eq(get(shard_of(1, 4)), -ENOENT);
    ck_assert_int_eq(get(shard_of(2, 4)), 0);
    ck_assert_int_eq(put(shard_of(1, 4)), 0);
}

START_TEST(refuses_bad_checksums_and_ranges)
{
    struct shard shard = shard_of(1, 3);
    struct pending_write write;
    write_prepare(&write, shard);
    write.write.block[bh_record_bytes(3) - 1] ^= 1;
    bh_target_write(bench.target, &bench.ring, &write.write);
    ck_assert_int_eq(write_end(&write), -EBADMSG);
    ck_assert_int_eq(get(shard), -ENOENT);

    ck_assert_int_eq(put(shard), 0);
    ck_assert_int_eq(get(shard_of(1, 4)), -ERANGE);
    write_prepare(&write, shard);
    write.write.record.shape.slots[0] = 6;
    bh_target_write(bench.target, &bench.ring, &write.write);
    ck_assert_int_eq(write_end(&write), -EEXIST);
}

START_TEST(a_full_target_still_reads_and_deletes)
{
    bench_close();
    bench.options.capacity_bytes = 3 * bh_record_bytes(64) + BH_UNIT_BYTES;
    bench_open();
    struct pending_write writes[4];
    for (uint32_t n = 0; n < 4; n++)
        write_begin(&writes[n], shard_of(n, 64));
    for (uint32_t n = 0; n < 4; n++)
        ck_assert_int_eq(write_end(&writes[n]), n < 3 ? 0 : -ENOSPC);
    ck_assert_uint_eq(bh_target_usage(bench.target).free_bytes, BH_UNIT_BYTES);
    ck_assert_int_eq(put(shard_of(1, 64)), 0);
    ck_assert_int_eq(get(shard_of(2, 64)), 0);
    drop(shard_of(1, 64));
    ck_assert_int_eq(put(shard_of(3, 64)), 0);
}

START_TEST(space_follows_contents)
{
    for (uint64_t chunk = 0; chunk < 8; chunk++)
        ck_assert_int_eq(put(shard_of(chunk, BH_SHARD_MAX_UNITS)), 0);
    ck_assert_uint_le(bench_allocated_bytes(), 8 * BH_MIB + 128 * BH_KIB);
    const uint64_t dead[] = {6, 1, 2, 3, 1, 99};
    ck_assert_int_eq(bh_target_delete(bench.target, FAMILY, dead, G_N_ELEMENTS(dead)), 0);
    ck_assert_uint_le(bench_allocated_bytes(), 4 * BH_MIB + 128 * BH_KIB);
    ck_assert_uint_eq(bh_target_usage(bench.target).used_bytes, 4 * bh_record_bytes(256));

    /* Small records run through several stretches of zeros, with writes held behind each. */
    for (uint64_t chunk = 100; chunk < 100 + 40 * BATCH; chunk += BATCH) {
        struct pending_write writes[BATCH];
        for (uint32_t n = 0; n < BATCH; n++)
            write_begin(&writes[n], shard_of(chunk + n, 1));
        for (uint32_t n = 0; n < BATCH; n++)
            ck_assert_int_eq(write_end(&writes[n]), 0);
    }
    uint64_t used_bytes = bh_target_usage(bench.target).used_bytes;
    ck_assert_uint_le(bench_allocated_bytes(), used_bytes + 640 * BH_KIB);
    bench_crash();
    ck_assert_uint_le(bench_allocated_bytes(), used_bytes + 128 * BH_KIB);
    for (uint64_t chunk = 100; chunk < 100 + 40 * BATCH; chunk++)
        ck_assert_int_eq(get(shard_of(chunk, 1)), 0);
}

START_TEST(a_read_that_a_delete_overtakes_finds_nothing)
{
    ck_assert_int_eq(put(shard_of(1, 8)), 0);
    if (_i == 1) /* the pack stays, and gets a hole */
        ck_assert_int_eq(put(shard_of(2, 8)), 0);
    struct pending_read read;
    read_begin(&read, shard_of(1, 8), 0, 8);
    drop(shard_of(1, 8));
    ck_assert_int_eq(read_end(&read, shard_of(1, 8)), -ENOENT);
}

START_TEST(a_pack_being_written_is_not_removed)
{
    ck_assert_int_eq(put(shard_of(1, 8)), 0);
    struct pending_write write;
    write_begin(&write, shard_of(2, 8));
    drop(shard_of(1, 8));
    ck_assert_int_eq(write_end(&write), 0);
    bench_crash();
    ck_assert_int_eq(get(shard_of(2, 8)), 0);
}

static uint32_t open_descriptors(void)
{
    uint32_t count = 0;
    g_autoptr(GDir) listing = g_dir_open("/proc/self/fd", 0, NULL);
    while (g_dir_read_name(listing))
        count++;
    return count;
}

START_TEST(many_families_share_few_descriptors_and_list_in_pages)
{
    enum {
        FAMILIES = 200
    };
    uint32_t before = open_descriptors();
    for (uint64_t chunk = 1; chunk <= 3; chunk++)
        for (uint64_t family = 0; family < FAMILIES; family++)
            ck_assert_int_eq(put((struct shard){family, chunk, 1, 0, 0}), 0);
    ck_assert_int_eq(put((struct shard){0, 2, 1, 0, 1}), 0);
    ck_assert_uint_le(open_descriptors(), before + 128);
    g_autoptr(GPtrArray) packs = bench_files("packs", ".pack");
    ck_assert_uint_eq(packs->len, FAMILIES);

    struct bh_chunk_cursor cursor = {0};
    uint64_t family;
    uint64_t chunks[2];
    for (uint64_t expected = 0; expected < FAMILIES; expected++) {
        ck_assert_int_eq(bh_target_list(bench.target, &cursor, &family, chunks, 2), 2);
        ck_assert(family == expected && chunks[0] == 1 && chunks[1] == 2);
        ck_assert_int_eq(bh_target_list(bench.target, &cursor, &family, chunks, 2), 1);
        ck_assert(family == expected && chunks[0] == 3);
        ck_assert_int_eq(get((struct shard){family, 1, 1, 0, 0}), 0);
    }
    ck_assert_int_eq(bh_target_list(bench.target, &cursor, &family, chunks, 2), 0);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, bench_set_up, bench_tear_down);
    tcase_add_loop_test(tests, matches_a_model, 1, 5);
    tcase_add_test(tests, one_sync_covers_a_batch_and_comes_before_its_answers);
    tcase_add_loop_test(tests, a_failed_sync_or_write_fails_the_target, 0, 3);
    tcase_add_test(tests, a_short_write_is_no_space_and_harms_no_neighbour);
    tcase_add_test(tests, refuses_bad_checksums_and_ranges);
    tcase_add_test(tests, a_full_target_still_reads_and_deletes);
    tcase_add_test(tests, space_follows_contents);
    tcase_add_loop_test(tests, a_read_that_a_delete_overtakes_finds_nothing, 0, 2);
    tcase_add_test(tests, a_pack_being_written_is_not_removed);
    tcase_add_test(tests, many_families_share_few_descriptors_and_list_in_pages);
}
