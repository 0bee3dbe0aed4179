/* The planner in a real family, with nodes that are late, wrong or cut off. */
#include "mds/family/chunks.h"
#include "mds/family/compact_state.h"
#include "mds/family/pins.h"
#include "mds/family/reclaim.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/mds/support_compact.h"
#include "tests/unit/unit.h"

#define CELLS(units) ((units)*YARD_UNIT_CELLS)
#define WHOLE 256
#define KEPT 32
#define QUIET_MS 10000
#define HOUR_MS 3600000
#define SEEDS 6
#define STEPS 250
#define NODES 2

/* A chunk of which only the first KEPT units are live. */
static uint64_t make_sparse(int file)
{
    uint64_t chunk = yard_write(file, 0, CELLS(WHOLE));
    yard_punch(file, CELLS(KEPT), CELLS(WHOLE - KEPT));
    return chunk;
}

static void finish(uint64_t stored_units)
{
    yard_drain();
    yard_sweep();
    yard_check(stepped_head(), &yard.head);
    ck_assert_uint_eq(yard_stored_units(), stored_units);
}

START_TEST(sparse_chunks_become_one_and_then_nothing_is_due)
{
    make_sparse(0);
    make_sparse(1);
    yard_wait(QUIET_MS / 2);
    ck_assert(stepped.family->compacting && !yard.hints && !yard_ask(1, false));
    ck_assert_int_eq(yard_drain(), 1);
    ck_assert_uint_eq(yard_stored_units(), (uint64_t)2 * KEPT);
    ck_assert_uint_eq(yard_chunk_at(0, 0), yard_chunk_at(1, 0));
    ck_assert(yard.hints && bh_compact_step(stepped.family) == BH_COMPACT_NEVER);

    stepped_crash();
    ck_assert(!stepped.family->compacting);
    ck_assert_uint_eq(stepped.family->compacted_bytes, (uint64_t)2 * KEPT * BH_UNIT_BYTES);
    yard_check(stepped_head(), &yard.head);
}
END_TEST

START_TEST(a_scattered_window_is_gathered)
{
    yard_write(0, 0, CELLS(WHOLE));
    for (uint32_t unit = 5; unit < WHOLE; unit += 16)
        yard_write(0, CELLS(unit), CELLS(1));
    finish(WHOLE);
    for (uint32_t unit = 1; unit < WHOLE; unit++)
        REQUIRE(yard_chunk_at(0, CELLS(unit)) == yard_chunk_at(0, 0));
}
END_TEST

START_TEST(only_unchanged_extents_are_swapped)
{
    make_sparse(0);
    g_autoptr(Bh__CompactJob) job = yard_await_job(1);
    Bh__CompactReport *report = yard_carry_out(job);
    uint64_t newer = yard_write(0, 5, 6);
    yard_punch(0, 20, 1);
    yard_report(1, report);
    yard_wait(0);
    ck_assert(yard_chunk_at(0, 4) == job->chunk && yard_chunk_at(0, 11) == job->chunk);
    ck_assert_uint_eq(yard_chunk_at(0, 5), newer);
    yard_check(stepped_head(), &yard.head);
}
END_TEST

/* By a snapshot or a backup, before the plan or after it. */
START_TEST(a_chunk_that_others_hold_waits_for_them)
{
    bool pinned = _i & 1;
    uint64_t chunk = yard_write(0, 0, CELLS(WHOLE));
    uint32_t kept = pinned ? WHOLE / 2 : KEPT;
    yard_punch(0, CELLS(kept), CELLS(WHOLE - kept));
    g_autoptr(Bh__CompactJob) job = _i & 2 ? yard_await_job(1) : NULL;
    struct bh_member *snapshot = pinned ? NULL : stepped_snapshot(stepped_head());
    ck_assert(!pinned || !bh_pins_add(stepped.family, 1, INT32_MAX));
    if (job)
        yard_report(1, yard_carry_out(job));
    ck_assert_int_eq(yard_drain(), 0);
    ck_assert(yard_chunk_at(0, 0) == chunk && yard_stored_units() == WHOLE);

    if (pinned)
        bh_pins_remove(stepped.family, 1);
    else
        stepped_dismiss(snapshot);
    finish(kept);
}
END_TEST

static struct bh_member *scheduled_snapshot(void)
{
    g_autofree char *name =
        g_strdup_printf("auto-%u", (unsigned)stepped.family->record.next_member);
    return bh_kin_take_snapshot(stepped.family, stepped_head(), name, true);
}

/* Of backups or of snapshots: each generation comes before the last one goes. */
START_TEST(a_sparse_chunk_moves_though_its_holders_overlap)
{
    yard_write(0, 0, CELLS(WHOLE));
    struct bh_member *snapshot = NULL;
    for (uint64_t generation = 1; generation < 5; generation++) {
        struct bh_member *old = snapshot;
        if (_i)
            snapshot = scheduled_snapshot();
        else
            ck_assert_int_eq(bh_pins_add(stepped.family, generation, INT32_MAX), 0);
        struct yard_model past = yard.head;
        if (old)
            stepped_dismiss(old);
        if (!_i && generation > 1)
            bh_pins_remove(stepped.family, generation - 1);
        if (generation == 1)
            yard_punch(0, CELLS(KEPT), CELLS(WHOLE - KEPT));
        yard_drain();
        if (snapshot)
            yard_check(snapshot, &past);
        ck_assert(generation > 1 || yard_stored_units() >= WHOLE);
    }
    finish(KEPT);
    ck_assert_uint_eq(stepped.family->compacted_bytes, (uint64_t)KEPT * BH_UNIT_BYTES);
}
END_TEST

START_TEST(a_sparse_chunk_that_a_rollback_brings_back_moves)
{
    yard_write(0, 0, CELLS(WHOLE));
    struct bh_member *whole = scheduled_snapshot();
    yard_punch(0, CELLS(KEPT), CELLS(WHOLE - KEPT));
    struct bh_member *sparse = scheduled_snapshot();
    struct yard_model past = yard.head;
    yard_punch(0, 0, CELLS(KEPT));
    stepped_dismiss(whole);
    yard_drain();
    stepped_end_clients(stepped_head());
    ck_assert_int_eq(bh_kin_roll_back(stepped.family, sparse), 0);
    yard.head = past;
    for (int generation = 0; generation < 3; generation++) {
        struct bh_member *old = sparse;
        sparse = scheduled_snapshot();
        stepped_dismiss(old);
        yard_drain();
        yard_wait(HOUR_MS);
        yard_drain();
    }
    finish(KEPT);
}
END_TEST

static uint64_t quota_units;

static Bh__Quota quota(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED)
{
    return *RIG_MESSAGE(Quota, quota, .bytes = quota_units * BH_UNIT_BYTES);
}

/* The quota is lowered, or an admin takes a snapshot, before the plan or after it. */
START_TEST(no_second_copy_breaks_the_quota_or_lasts)
{
    stepped.link.quota = quota;
    quota_units = WHOLE;
    uint64_t chunk = make_sparse(0);
    scheduled_snapshot();
    g_autoptr(Bh__CompactJob) job = _i & 2 ? yard_await_job(1) : NULL;
    struct bh_member *lasting = _i & 1 ? stepped_snapshot(stepped_head()) : NULL;
    quota_units = lasting ? WHOLE : 2 * KEPT - 1;
    if (_i & 2)
        yard_report(1, yard_carry_out(job));
    ck_assert_int_eq(yard_drain(), 0);
    ck_assert(yard_chunk_at(0, 0) == chunk && yard_stored_units() == WHOLE);

    quota_units = WHOLE;
    if (lasting)
        stepped_dismiss(lasting);
    yard_wait(HOUR_MS);
    finish(WHOLE + KEPT);
}
END_TEST

/* Made before the plan or after it. */
START_TEST(copies_stay_shared)
{
    make_sparse(0);
    g_autoptr(Bh__CompactJob) job = _i ? yard_await_job(1) : NULL;
    yard_copy(0, 1, 1, 7, CELLS(KEPT) - 1);
    if (job)
        yard_report(1, yard_carry_out(job));
    finish(KEPT);
    ck_assert_uint_eq(yard_chunk_at(0, 1), yard_chunk_at(1, 7));
}
END_TEST

START_TEST(a_repeated_report_changes_nothing)
{
    make_sparse(0);
    g_autoptr(Bh__CompactJob) job = yard_await_job(1);
    Bh__CompactReport *report = yard_carry_out(job);
    for (int i = 0; i < 3; i++) {
        yard_report(1, report);
        yard_wait(0);
    }
    finish(KEPT);
    ck_assert_uint_eq(yard_chunk_at(0, 0), job->chunk);
    ck_assert_uint_eq(stepped.family->compacted_bytes, (uint64_t)KEPT * BH_UNIT_BYTES);
}
END_TEST

enum mishap {
    LATE,
    RESTART,
    ASKS_AGAIN,
    WRONG_LENGTH,
    NARROW,
    UNKNOWN_SOURCE,
    MISHAPS
};

START_TEST(a_lost_job_is_done_again_and_its_id_dies_only_then)
{
    uint64_t chunk = make_sparse(0);
    g_autoptr(Bh__CompactJob) job = yard_await_job(1);
    Bh__CompactReport *report = yard_carry_out(job);
    yard_report(2, report);
    yard_wait(job->life_ms / 2);
    ck_assert_int_eq(bh_reclaim_is_dead(stepped.family, job->chunk), 0);

    if (_i == LATE)
        yard_wait(job->life_ms);
    if (_i == RESTART)
        stepped_crash();
    ck_assert(_i != ASKS_AGAIN || !yard_ask(1, false));
    report->written->units -= _i == WRONG_LENGTH;
    report->written->data_shards -= _i == NARROW;
    report->written->slots.len -= _i == NARROW;
    report->unreadable[0] = 1;
    report->n_unreadable = _i == UNKNOWN_SOURCE;
    yard_report(1, report);
    yard_wait(0);
    ck_assert_uint_eq(yard_chunk_at(0, 0), chunk);
    ck_assert_int_eq(bh_reclaim_is_dead(stepped.family, job->chunk), 1);
    finish(KEPT);
    ck_assert_uint_gt(yard_chunk_at(0, 0), job->chunk);
}
END_TEST

START_TEST(an_unreadable_source_stays_and_holds_up_no_other)
{
    uint64_t chunk = make_sparse(0);
    make_sparse(1);
    g_autoptr(Bh__CompactJob) job = yard_await_job(1);
    Bh__CompactReport *report = yard_carry_out(job);
    ck_assert_uint_eq(job->sources[0]->id, chunk);
    report->unreadable[report->n_unreadable++] = 0;
    yard_report(1, report);
    yard_wait(0);
    ck_assert(yard_chunk_at(0, 0) == chunk && yard_chunk_at(1, 0) == job->chunk);
    yard_drain();
    ck_assert_uint_eq(yard_chunk_at(0, 0), chunk);

    yard_wait(HOUR_MS);
    yard_drain();
    ck_assert_uint_ne(yard_chunk_at(0, 0), chunk);
    yard_check(stepped_head(), &yard.head);
}
END_TEST

START_TEST(a_shared_narrow_chunk_is_widened_once_all_nodes_are_up)
{
    yard.node_down = true;
    yard.data_shards = YARD_DATA_SHARDS - 1;
    uint64_t chunk = yard_write(0, 0, CELLS(WHOLE));
    struct bh_member *snapshot = stepped_snapshot(stepped_head());
    for (int i = 0; i < 5; i++)
        yard_wait(QUIET_MS);
    ck_assert(!yard.hints && !yard_ask(1, false));

    yard.node_down = false;
    yard.map_epoch++;
    finish(WHOLE);
    struct bh_geometry_record record;
    ck_assert_int_eq(bh_chunks_get(stepped.family, chunk, &record), 0);
    ck_assert(record.stored_as && le32toh(record.data_shards) == YARD_DATA_SHARDS);
    yard_check(snapshot, &yard.head);
}
END_TEST

START_TEST(busy_nodes_take_one_job_at_a_time_and_rest)
{
    yard.data_shards = 1;
    yard_write(0, 0, CELLS(KEPT));
    yard_write(1, 0, CELLS(KEPT));
    for (int i = 0; i < 3; i++)
        yard_wait(QUIET_MS);
    g_autoptr(Bh__CompactJob) first = yard_ask(1, true);
    ck_assert(first && !yard_ask(2, true));
    yard_wait(1000);
    yard_report(1, yard_carry_out(first));
    ck_assert_ptr_null(yard_ask(2, true));
    yard_wait(QUIET_MS);
    g_autoptr(Bh__CompactJob) second = yard_ask(2, true);
    ck_assert_ptr_nonnull(second);
}
END_TEST

struct trial {
    GRand *chance;
    Bh__CompactJob *jobs[NODES];
    uint64_t snapshot; /* 0 for none */
    struct yard_model past;
};

static uint32_t draw(struct trial *trial, uint32_t below)
{
    return (uint32_t)g_rand_int_range(trial->chance, 0, (int)below);
}

static void change_file(struct trial *trial)
{
    uint32_t cells = 1 + draw(trial, draw(trial, 6) ? 12 : CELLS(WHOLE));
    uint32_t first = draw(trial, YARD_FILE_CELLS - cells);
    int file = (int)draw(trial, YARD_FILES);
    uint32_t choice = draw(trial, 12);
    yard.data_shards = 1 + draw(trial, 2 * YARD_DATA_SHARDS);
    yard.data_shards = MIN(yard.data_shards, YARD_DATA_SHARDS);
    if (choice == 0)
        yard_copy((file + 1) % YARD_FILES, draw(trial, YARD_FILE_CELLS - cells), file, first,
                  cells);
    else if (choice < 3)
        yard_punch(file, first, cells);
    else
        yard_write(file, first, cells);
}

static void move_node(struct trial *trial)
{
    uint32_t node = draw(trial, NODES);
    g_autoptr(Bh__CompactJob) job = g_steal_pointer(&trial->jobs[node]);
    if (!job) {
        yard_wait(draw(trial, 2 * QUIET_MS));
        trial->jobs[node] = yard_ask(node + 1, false);
        return;
    }
    Bh__CompactReport *report = yard_carry_out(job);
    if (draw(trial, 2))
        change_file(trial);
    yard_sweep();
    if (draw(trial, 8))
        yard_report(node + 1, report);
}

static void toggle_snapshot(struct trial *trial)
{
    if (trial->snapshot)
        stepped_dismiss(bh_kin_find(stepped.family, trial->snapshot));
    if (trial->snapshot)
        trial->snapshot = 0;
    else
        trial->snapshot =
            (draw(trial, 2) ? scheduled_snapshot() : stepped_snapshot(stepped_head()))->volume.id;
    trial->past = yard.head;
}

static uint64_t live_units(void)
{
    return stepped_head()->volume.usage.live_units;
}

START_TEST(it_stops_and_every_byte_keeps_its_unit)
{
    static struct trial trial;
    g_autoptr(GRand) chance = g_rand_new_with_seed((guint32)_i);
    trial = (struct trial){.chance = chance};
    for (int step = 0; step < STEPS; step++) {
        uint32_t choice = draw(&trial, 100);
        if (choice < 60) {
            change_file(&trial);
        } else if (choice < 96) {
            move_node(&trial);
        } else if (choice < 99) {
            toggle_snapshot(&trial);
        } else {
            stepped_round();
            stepped_crash();
        }
        if (step % 10)
            continue;
        yard_check(stepped_head(), &yard.head);
        if (trial.snapshot)
            yard_check(bh_kin_find(stepped.family, trial.snapshot), &trial.past);
    }
    for (int node = 0; node < NODES; node++)
        g_clear_pointer(&trial.jobs[node], yard_free_job);
    if (trial.snapshot)
        toggle_snapshot(&trial);
    /* What was parked because of copies gets one more look, a while after they have gone. */
    for (int era = 0; era < 2; era++) {
        yard_drain();
        yard_wait(HOUR_MS);
    }
    ck_assert_int_eq(yard_drain(), 0);
    ck_assert_uint_eq(bh_compact_step(stepped.family), BH_COMPACT_NEVER);
    yard_sweep();
    yard_check(stepped_head(), &yard.head);
    ck_assert_uint_gt(stepped.family->compacted_bytes, 0);
    ck_assert_uint_le(yard_stored_units(), live_units() * 4 / 3 + BH_COMPACT_MIN_GAIN_BLOCKS);

    for (int file = 0; file < YARD_FILES; file++)
        yard_punch(file, 0, YARD_FILE_CELLS);
    finish(0);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, stepped_start, stepped_stop);
    tcase_add_checked_fixture(tests, yard_start, yard_stop);
    tcase_add_test(tests, sparse_chunks_become_one_and_then_nothing_is_due);
    tcase_add_test(tests, a_scattered_window_is_gathered);
    tcase_add_test(tests, only_unchanged_extents_are_swapped);
    tcase_add_loop_test(tests, a_chunk_that_others_hold_waits_for_them, 0, 4);
    tcase_add_loop_test(tests, a_sparse_chunk_moves_though_its_holders_overlap, 0, 2);
    tcase_add_test(tests, a_sparse_chunk_that_a_rollback_brings_back_moves);
    tcase_add_loop_test(tests, no_second_copy_breaks_the_quota_or_lasts, 0, 4);
    tcase_add_loop_test(tests, copies_stay_shared, 0, 2);
    tcase_add_test(tests, a_repeated_report_changes_nothing);
    tcase_add_loop_test(tests, a_lost_job_is_done_again_and_its_id_dies_only_then, 0, MISHAPS);
    tcase_add_test(tests, an_unreadable_source_stays_and_holds_up_no_other);
    tcase_add_test(tests, a_shared_narrow_chunk_is_widened_once_all_nodes_are_up);
    tcase_add_test(tests, busy_nodes_take_one_job_at_a_time_and_rest);
    tcase_add_loop_test(tests, it_stops_and_every_byte_keeps_its_unit, 0, SEEDS);
}
