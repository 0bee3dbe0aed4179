#include "mds/family/chunks.h"
#include "mds/family/clients.h"
#include "mds/family/extents.h"
#include "mds/family/pins.h"
#include "mds/family/reclaim.h"
#include "mds/family/shares.h"
#include "mds/store/database.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/mds/support_stepped.h"
#include "tests/unit/unit.h"

#include <glob.h>
#include <stdio.h>

#define FIRST BH_RANGE_CHUNKS

static uint64_t next_chunk;

static void setup(void)
{
    next_chunk = FIRST;
}

static Bh__Chunk describe(uint64_t id)
{
    static uint8_t slots[] = {1, 2, 3};
    return *RIG_MESSAGE(Chunk, chunk, .id = id, .group = 1, .units = 1, .data_shards = 1,
                        .slots = {sizeof slots, slots});
}

static void close_chunks(void)
{
    struct bh_tenant_client *client = stepped_writer(stepped_head());
    bh_clients_close_chunks(stepped.family, client, next_chunk);
    bh_clients_save(stepped.family, client);
    bh_member_commit(stepped.family, stepped_head());
}

/* Each of these units of the head's file gets a new chunk. */
static void write_units(uint64_t first, uint64_t count)
{
    stepped_writer(stepped_head());
    Bh__Attr attr = {.ino = 2, .size = INT32_MAX, .allocated_bytes = INT32_MAX};
    for (uint64_t unit = first; unit < first + count; unit++) {
        Bh__Chunk chunk = describe(next_chunk++);
        struct bh_extent extent = {
            .offset = unit * BH_UNIT_BYTES, .length = BH_UNIT_BYTES, .chunk = chunk.id};
        REQUIRE(!bh_reclaim_put_geometry(stepped.family, &chunk) &&
                !bh_extents_write(&stepped_head()->volume, &attr, &extent));
    }
    close_chunks();
}

/* About all chunks so far. Returns how many are dead, or a negative errno. */
static int sweep(void)
{
    size_t count = next_chunk - FIRST;
    g_autofree uint64_t *ids = g_new(uint64_t, count);
    for (size_t i = 0; i < count; i++)
        ids[i] = FIRST + i;
    Bh__ChunkList *list =
        RIG_MESSAGE(ChunkList, chunk_list, .family = RIG_FAMILY, .n_chunks = count, .chunks = ids);
    stepped_send(BH__REQUEST__BODY_ASK_DEAD, RIG_MESSAGE(AskDead, ask_dead, .list = list));
    const Bh__Reply *reply = stepped_await();
    REQUIRE(!reply->error == !!reply->dead_chunks);
    return reply->error ? -(int)reply->error : (int)reply->dead_chunks->n_chunks;
}

static void damage(uint64_t database, struct bh_slice key)
{
    bh_store_put(stepped.family->store, database, key, (struct bh_slice){"bad", 3});
    bh_family_commit(stepped.family);
}

static void pass_rounds(void)
{
    for (int i = 0; i < 20; i++)
        stepped_round();
}

/* For g_free: the last file of that database that matches. */
static char *file_of(uint64_t database, const char *pattern)
{
    g_autofree char *directory =
        bh_database_path(bh_store_directory(stepped.family->store), database);
    g_autofree char *whole = g_build_filename(directory, pattern, NULL);
    glob_t found;
    REQUIRE(glob(whole, 0, NULL, &found) == 0);
    char *path = g_strdup(found.gl_pathv[found.gl_pathc - 1]);
    globfree(&found);
    return path;
}

/* In place, so that those who have it open see the change. Returns what it had. */
static GBytes *exchange_contents(const char *path, GBytes *contents)
{
    char *old;
    size_t old_length;
    REQUIRE(g_file_get_contents(path, &old, &old_length, NULL));
    FILE *file = fopen(path, "we");
    REQUIRE(file);
    if (contents)
        REQUIRE(fwrite(g_bytes_get_data(contents, NULL), g_bytes_get_size(contents), 1, file) == 1);
    REQUIRE(fclose(file) == 0);
    return g_bytes_new_take(old, old_length);
}

/* Leaves everything in the databases' files, and nothing in memory. */
static void start_cold(void)
{
    stepped_end_clients(stepped_head());
    stepped_settle();
    bh_store_empty_log(stepped.family->store);
    stepped_crash();
    g_array_set_size(stepped.died, 0);
}

START_TEST(a_read_error_in_mid_sweep_deletes_nothing_and_the_next_sweep_completes)
{
    enum {
        CHUNKS = 1000,
        DEAD = 10
    };
    write_units(0, CHUNKS);
    write_units(0, DEAD);
    start_cold();
    /* The sweep's first verdicts come from the cache. */
    for (uint64_t i = 0; i < DEAD; i++)
        ck_assert_int_eq(bh_reclaim_is_dead(stepped.family, FIRST + i), 1);
    g_autofree char *table = file_of(BH_STORE_FAMILY_DB, "*.sst");
    g_autoptr(GBytes) contents = exchange_contents(table, NULL);
    ck_assert_ptr_null(bh_store_failure(stepped.family->store));
    ck_assert_int_eq(sweep(), -EIO);
    ck_assert_uint_eq(stepped.died->len, 0);

    g_bytes_unref(exchange_contents(table, contents));
    stepped_crash();
    ck_assert_int_eq(sweep(), DEAD);
    ck_assert_int_eq(bh_reclaim_is_dead(stepped.family, FIRST + DEAD - 1), 1);
    ck_assert_uint_eq(bh_shares_held_units(stepped.family), CHUNKS);
}
END_TEST

START_TEST(an_unopenable_member_in_mid_review_deletes_nothing_and_the_review_completes)
{
    write_units(0, 4);
    uint64_t deleted = stepped_snapshot(stepped_head())->volume.id;
    write_units(0, 2);
    uint64_t kept = stepped_snapshot(stepped_head())->volume.id;
    write_units(0, 4);
    start_cold();
    g_autofree char *current = file_of(kept, "CURRENT");
    g_autoptr(GBytes) contents = exchange_contents(current, NULL);
    stepped_dismiss(bh_kin_find(stepped.family, deleted));
    ck_assert_int_eq(bh_store_sync(stepped.family->store), 0);
    pass_rounds();
    ck_assert_ptr_nonnull(bh_store_failure(stepped.family->store));
    ck_assert_int_eq(sweep(), -EIO);
    ck_assert_uint_eq(stepped.died->len, 0);

    g_bytes_unref(exchange_contents(current, contents));
    stepped_crash();
    stepped_settle();
    const uint64_t hinted[] = {FIRST, FIRST + 1};
    ck_assert(sweep() == 2 && stepped.died->len == 2);
    ck_assert(memcmp(stepped.died->data, hinted, sizeof hinted) == 0);
    ck_assert_ptr_null(bh_kin_find(stepped.family, deleted));
    ck_assert_uint_eq(bh_kin_find(stepped.family, kept)->record.own_units, 4);
}
END_TEST

START_TEST(a_bad_record_in_mid_sweep_names_nothing_dead)
{
    write_units(0, 3);
    write_units(0, 1);
    ck_assert_int_eq(sweep(), 1);
    damage(BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, FIRST + 2));
    ck_assert_int_eq(sweep(), -EIO);
    ck_assert_int_eq(bh_reclaim_is_dead(stepped.family, FIRST), -EIO);
}
END_TEST

START_TEST(a_death_that_cannot_be_synced_is_told_to_nobody)
{
    write_units(0, 1);
    stepped_round();
    write_units(0, 1);
    scratch_refuse_writes(TRUE);
    int dead = sweep();
    scratch_refuse_writes(FALSE);
    ck_assert_int_eq(dead, -EIO);
    ck_assert_uint_eq(stepped.died->len, 0);
}
END_TEST

START_TEST(a_member_that_cannot_be_read_keeps_the_whole_batch)
{
    write_units(0, 3);
    damage(RIG_VOLUME, BH_KEY(BH_TAG_UNITS, FIRST + 2));
    struct bh_member *snapshot = stepped_snapshot(stepped_head());
    write_units(0, 2);
    stepped_dismiss(snapshot);
    pass_rounds();
    ck_assert_ptr_nonnull(bh_store_failure(stepped.family->store));
    ck_assert_uint_eq(stepped.died->len, 0);
    ck_assert_int_eq(sweep(), -EIO);
}
END_TEST

START_TEST(grace_and_the_hold_after_a_restore_pause_reviews)
{
    write_units(0, 2);
    struct bh_member *snapshot = stepped_snapshot(stepped_head());
    write_units(0, 2);
    stepped_settle();
    stepped_dismiss(snapshot);
    bh_store_sync(stepped.family->store);
    stepped_crash();
    pass_rounds();
    ck_assert_int_eq(sweep(), -EAGAIN);

    stepped.family->upkeep->record.held = true;
    bh_clients_stop_awaiting(stepped.family, stepped_writer(stepped_head()));
    pass_rounds();
    ck_assert_int_eq(sweep(), -EAGAIN);
    ck_assert(!stepped.died->len && bh_shares_held_units(stepped.family) == 4);

    bh_pins_end_hold(stepped.family);
    stepped_settle();
    ck_assert(sweep() == 2 && stepped.died->len == 2);
}
END_TEST

/* The admin may yet restore another backup, which names them. */
START_TEST(the_hold_after_a_restore_lets_out_no_hint)
{
    write_units(0, 1);
    stepped.family->upkeep->record.held = true;
    write_units(0, 1);
    pass_rounds();
    ck_assert_uint_eq(stepped.died->len, 0);
    bh_pins_end_hold(stepped.family);
    ck_assert_int_eq(sweep(), 1);
}
END_TEST

START_TEST(a_deletion_of_many_batches_goes_on_after_a_crash)
{
    enum {
        CHUNKS = 1300,
        KEPT = 100
    };
    write_units(0, CHUNKS);
    struct bh_member *snapshot = stepped_snapshot(stepped_head());
    write_units(KEPT, CHUNKS - KEPT);
    stepped_end_clients(stepped_head());
    stepped_dismiss(snapshot);
    while (!snapshot->record.reviewed_below)
        stepped_round();
    ck_assert_uint_lt(stepped.died->len, CHUNKS - KEPT);
    stepped_crash();
    stepped_settle();
    ck_assert_uint_eq(stepped.died->len, CHUNKS - KEPT);
    ck_assert_uint_eq(stepped_head()->record.own_units, CHUNKS);
    for (uint64_t i = 0; i < CHUNKS; i++)
        REQUIRE(bh_reclaim_is_dead(stepped.family, FIRST + i) == (i >= KEPT));
}
END_TEST

/* Each round of a review asks one member. */
START_TEST(many_snapshots_cost_new_data_nothing_and_reviews_little)
{
    enum {
        SNAPSHOTS = 12
    };
    write_units(0, 2);
    struct bh_member *oldest = stepped_snapshot(stepped_head());
    write_units(0, 1);
    for (int i = 1; i < SNAPSHOTS; i++)
        stepped_snapshot(stepped_head());
    stepped_settle();
    ck_assert_uint_eq(oldest->record.own_units, 1);

    write_units(5, 1);
    write_units(5, 1);
    ck_assert(!bh_shares_settling(stepped.family));
    ck_assert_int_eq(sweep(), 1);
    write_units(1, 1);
    ck_assert_int_le(stepped_settle(), 6);
    stepped_dismiss(oldest);
    ck_assert_int_le(stepped_settle(), 3);
    ck_assert_int_eq(sweep(), 2);
}
END_TEST

START_TEST(a_move_takes_only_an_unused_id_and_the_same_length)
{
    write_units(0, 2);
    Bh__Chunk copy = describe(next_chunk++);
    ck_assert_int_eq(bh_reclaim_move(stepped.family, FIRST, &copy), -EINVAL);
    close_chunks();
    Bh__Chunk wrong[] = {describe(FIRST), describe(FIRST + 1), describe(1), copy, copy};
    wrong[3].units++;
    wrong[4].group++;
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        ck_assert_int_eq(bh_reclaim_move(stepped.family, FIRST, &wrong[i]), -EINVAL);
    ck_assert_int_eq(bh_reclaim_move(stepped.family, FIRST, &copy), 0);
    ck_assert_int_eq(bh_reclaim_move(stepped.family, FIRST + 1, &copy), -EINVAL);
    bh_family_commit(stepped.family);
    write_units(0, 1);
    ck_assert_int_eq(bh_reclaim_move(stepped.family, FIRST, &copy), -ENOENT);
    ck_assert_int_eq(sweep(), 2);
    const uint64_t hinted[] = {FIRST, copy.id};
    ck_assert_uint_eq(stepped.died->len, 2);
    ck_assert_mem_eq(stepped.died->data, hinted, sizeof hinted);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, stepped_start, stepped_stop);
    tcase_add_checked_fixture(tests, setup, NULL);
    tcase_add_test(tests, a_read_error_in_mid_sweep_deletes_nothing_and_the_next_sweep_completes);
    tcase_add_test(tests,
                   an_unopenable_member_in_mid_review_deletes_nothing_and_the_review_completes);
    tcase_add_test(tests, a_bad_record_in_mid_sweep_names_nothing_dead);
    tcase_add_test(tests, a_death_that_cannot_be_synced_is_told_to_nobody);
    tcase_add_test(tests, a_member_that_cannot_be_read_keeps_the_whole_batch);
    tcase_add_test(tests, grace_and_the_hold_after_a_restore_pause_reviews);
    tcase_add_test(tests, the_hold_after_a_restore_lets_out_no_hint);
    tcase_add_test(tests, a_deletion_of_many_batches_goes_on_after_a_crash);
    tcase_add_test(tests, many_snapshots_cost_new_data_nothing_and_reviews_little);
    tcase_add_test(tests, a_move_takes_only_an_unused_id_and_the_same_length);
}
