#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/mds/support_upkeep.h"
#include "tests/unit/unit.h"

#define PLACES 6 /* in one file, each the only user of its chunk */
#define BACKUPS 4
#define STEPS 150
#define DAY_SEC 86400

static struct bh_peer *writer;
static struct bh_peer *admin;
static Bh__InodeState *file;
static uint64_t first_chunk;
static uint64_t next_chunk;

static void setup(void)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    writer = rig_join('a');
    admin = rig_attach();
    file = rig_make_file(writer, "file");
    first_chunk = next_chunk = rig_reserve(writer, BH__RESERVE__KIND__CHUNKS);
}

static uint64_t overwrite(uint64_t place)
{
    Bh__Op *op = rig_write_op(file->attr->ino, place * 100, next_chunk++);
    REQUIRE(rig_commit(writer, &op, 1, next_chunk) == 0);
    return next_chunk - 1;
}

static void crash(void)
{
    rig_crash(RIG_LONG_MS);
    writer = rig_resume(writer);
    admin = rig_attach();
    Bh__Lease *lease = RIG_MESSAGE(Lease, lease, .ino = file->attr->ino, .mode = file->mode,
                                   .serial = file->serial);
    REQUIRE(rig_reassert(writer, lease, NULL) == 0);
}

static void await_retained(uint64_t chunks)
{
    while (RIG_UPKEEP(admin, LIST)->upkeep->retained_bytes != chunks * BH_UNIT_BYTES)
        g_usleep(1000);
}

/* The first row is the live file, and each other is what a backup names. */
static bool is_named(uint64_t named[1 + BACKUPS][PLACES], size_t rows, uint64_t chunk)
{
    for (size_t i = 0; i < rows * PLACES; i++) {
        if (named[i / PLACES][i % PLACES] == chunk)
            return true;
    }
    return false;
}

static void compare(uint64_t named[1 + BACKUPS][PLACES])
{
    uint64_t retained = 0;
    for (uint64_t chunk = first_chunk; chunk < next_chunk; chunk++)
        retained += is_named(named, 1 + BACKUPS, chunk) && !is_named(named, 1, chunk);
    await_retained(retained);
    for (void *hint; (hint = g_async_queue_try_pop(rig.died));)
        REQUIRE(!is_named(named, 1 + BACKUPS, GPOINTER_TO_SIZE(hint)));
}

START_TEST(a_chunk_lives_exactly_while_the_volume_or_a_backup_names_it)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed((guint32)_i);
    uint64_t named[1 + BACKUPS][PLACES] = {0};
    for (int step = 0; step < STEPS; step++) {
        int choice = g_rand_int_range(chance, 0, 10);
        uint64_t backup = (uint64_t)g_rand_int_range(chance, 1, 1 + BACKUPS);
        if (choice < 6) {
            named[0][choice] = overwrite((uint64_t)choice);
        } else if (choice < 8) {
            REQUIRE(!RIG_UPKEEP(admin, PIN, .backup = backup, .life_sec = DAY_SEC)->error);
            memcpy(named[backup], named[0], sizeof named[0]);
        } else {
            REQUIRE(!RIG_UPKEEP(admin, UNPIN, .backup = backup)->error);
            memset(named[backup], 0, sizeof named[0]);
        }
        compare(named);
        if (step == STEPS / 2)
            crash();
    }
    for (uint64_t chunk = first_chunk; chunk < next_chunk; chunk++)
        REQUIRE(rig_is_dead(chunk) == !is_named(named, 1 + BACKUPS, chunk));
    g_autoptr(GBytes) image = rig_download(admin, RIG_UPKEEP(admin, OPEN));
    ck_assert_uint_eq(rig_flaws(image), 0);
}
END_TEST

START_TEST(a_pin_lapses_unless_it_is_kept)
{
    uint64_t kept = overwrite(0);
    uint64_t replaced = RIG_UPKEEP(admin, PIN, .backup = 1, .life_sec = DAY_SEC)->upkeep->tick;
    uint64_t tick = RIG_UPKEEP(admin, PIN, .backup = 1, .life_sec = DAY_SEC)->upkeep->tick;
    ck_assert_uint_eq(RIG_UPKEEP(admin, KEEP, .backup = 1, .tick = replaced)->error, ETIME);
    ck_assert_uint_eq(RIG_UPKEEP(admin, KEEP, .backup = 1, .tick = tick)->error, 0);
    ck_assert_uint_eq(RIG_UPKEEP(admin, PIN, .backup = 1)->error, EEXIST);
    uint64_t forgotten = overwrite(0);
    tick = RIG_UPKEEP(admin, PIN, .backup = 2, .life_sec = 2)->upkeep->tick;
    overwrite(0);

    ck_assert_uint_eq(rig_next_death(), forgotten);
    ck_assert_uint_eq(RIG_UPKEEP(admin, KEEP, .backup = 2, .tick = tick)->error, ETIME);
    ck_assert_int_eq(rig_is_dead(kept), 0);
}
END_TEST

START_TEST(a_release_of_many_steps_hints_each_chunk_once)
{
    enum {
        CHUNKS = 700
    };
    for (int round = 0; round < 2; round++) {
        Bh__Op *ops[CHUNKS];
        for (uint64_t i = 0; i < CHUNKS; i++)
            ops[i] = rig_write_op(file->attr->ino, i * 100, next_chunk++);
        ck_assert_uint_eq(rig_commit(writer, ops, CHUNKS, next_chunk), 0);
        RIG_UPKEEP(admin, PIN, .backup = 1 + (uint64_t)round, .life_sec = DAY_SEC);
    }
    await_retained(CHUNKS);
    ck_assert_int_eq(g_async_queue_length(rig.died), 0);
    RIG_UPKEEP(admin, UNPIN, .backup = 1);
    for (uint64_t i = 0; i < CHUNKS; i++)
        REQUIRE(rig_next_death() == first_chunk + i);
    await_retained(0);
    ck_assert_int_eq(g_async_queue_length(rig.died), 0);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, rig_stop);
    tcase_add_loop_test(tests, a_chunk_lives_exactly_while_the_volume_or_a_backup_names_it, 0, 5);
    tcase_add_test(tests, a_pin_lapses_unless_it_is_kept);
    tcase_add_test(tests, a_release_of_many_steps_hints_each_chunk_once);
}
