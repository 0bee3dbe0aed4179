/* The realm's list of backups, and correcting a restored map. */
#include "mds/realm/backup.h"
#include "tests/unit/mds/realm_fixture.h"

#define WIDTH 3
#define UPKEEP(name, ...)                                                                          \
    upkeep(&(Bh__UpkeepRequest){                                                                   \
        .verb = BH__UPKEEP_REQUEST__VERB__##name, .host = "", .path = "", __VA_ARGS__})

static Bh__UpkeepReply answer;

static int upkeep(const Bh__UpkeepRequest *request)
{
    bh__upkeep_reply__init(&answer);
    return bh_realm_upkeep(realm, &(struct bh_readers){0}, request, arena, &answer, &error);
}

START_TEST(only_a_live_backup_keeps_a_volume_from_deletion)
{
    uint64_t released = create_volume("released");
    create_volume("kept");
    ck_assert_int_eq(UPKEEP(BEGIN, .backup = 1, .life_sec = 1000), 0);
    ck_assert_int_eq(UPKEEP(BEGIN, .backup = 2), 0); /* lapsed at once */
    create_volume("later");
    ck_assert_int_eq(UPKEEP(BEGIN, .backup = 1, .life_sec = 1000), 0);
    ck_assert_uint_eq(answer.backups[0]->n_families, 2);
    ck_assert_int_eq(delete_volume("kept"), -EBUSY);
    ck_assert_int_eq(UPKEEP(FINISH, .backup = 1), 0);
    ck_assert_int_eq(UPKEEP(FINISH, .backup = 2), -ETIME);
    stop();
    start();
    ck_assert_int_eq(delete_volume("later"), 0);
    ck_assert_int_eq(delete_volume("released"), -EBUSY);
    ck_assert_int_eq(UPKEEP(EXCLUDE, .backup = 1, .family = released), 0);
    ck_assert_int_eq(delete_volume("released"), 0);
    ck_assert_int_eq(delete_volume("kept"), -EBUSY);
    ck_assert_int_eq(UPKEEP(CONDEMN, .backup = 1), 0);
    ck_assert_int_eq(UPKEEP(FINISH, .backup = 1), -ETIME);
    ck_assert_int_eq(delete_volume("kept"), 0);
    ck_assert_int_eq(UPKEEP(FORGET, .backup = 1), 0);
    ck_assert_int_eq(UPKEEP(LIST, .backup = 1), -ENOENT);
    ck_assert(UPKEEP(LIST) == 0 && answer.n_backups == 1);
}
END_TEST

/* A restore would bring the clone back, so its record must still be there. */
START_TEST(a_backup_keeps_the_name_of_a_deleted_clone)
{
    create_volume("v");
    ck_assert_int_eq(ADMIN(CLONE_BEGIN, .tenant = "t", .name = "c", .origin = "v", .snapshot = "s"),
                     0);
    ck_assert_int_eq(ADMIN(CLONE_FINISH, .tenant = "t", .name = "c", .ids = ids_of("c")), 0);
    ck_assert_int_eq(UPKEEP(BEGIN, .backup = 1, .life_sec = 1000), 0);
    ck_assert_int_eq(delete_volume("c"), 0);
    ck_assert_ptr_nonnull(strstr(reply.warning, "backup release"));
    ck_assert_int_eq(reply.volumes[0]->state, BH__VOLUME_STATE__DELETED);
    ck_assert_int_eq(delete_volume("v"), -EBUSY);

    /* The family says what a restore has brought back: snapshots, and then the clone too. */
    struct fields restored = {VERB(DELETE_CANCEL), "t",        "c",
                              .ids = ids_of("c"),  .on = true, .snapshots = 1};
    ck_assert_int_eq(admin(&restored), 0);
    ck_assert_ptr_nonnull(strstr(reply.volumes[0]->advice, "snapshots remain"));
    ck_assert_int_eq(delete_volume("c"), 0);
    ck_assert_int_eq(UPKEEP(CONDEMN, .backup = 1), 0);
    ck_assert_int_eq(
        ADMIN(DELETE_FINISH, .tenant = "t", .name = "c", .ids = ids_of("c"), .snapshots = 1), 0);
    restored.snapshots = 0;
    ck_assert(admin(&restored) == 0 && reply.n_volumes == 1);
    ck_assert_int_eq(reply.volumes[0]->state, BH__VOLUME_STATE__READY);
    ck_assert_int_eq(delete_volume("c"), 0);
    ck_assert_uint_eq(ids_of("c").family, 0);
}
END_TEST

static const Bh__StorageSetRecord *record(void)
{
    return ((struct bh_storageset *)g_tree_lookup(realm->storagesets, "s"))->record;
}

static struct bh_repair_slot slot_at(uint32_t position)
{
    g_autoptr(bh_draft_t) draft = bh_draft_new(record());
    return g_array_index(draft->slots, struct bh_repair_slot, position);
}

static void mark_restored(void)
{
    Bh__RealmRecord header = *realm->header;
    header.restored = true;
    bh_records_put(realm, &header.base);
    ck_assert_int_eq(bh_records_commit(realm, &error), 0);
    for (int node = 0; node < WIDTH; node++)
        report(node, "ab");
}

START_TEST(moves_always_fit_and_never_disown_a_holder)
{
    mark_restored();
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    for (int round = 0; round < 300; round++) {
        Bh__SlotMove moves[WIDTH];
        Bh__SlotMove *listed[WIDTH];
        uint64_t holders[WIDTH]; /* of all that is left of each slot */
        size_t count = 0;
        for (uint32_t slot = 0; slot < WIDTH; slot++) {
            struct bh_repair_slot old = slot_at(slot);
            moves[slot] =
                (Bh__SlotMove){.group = 1,
                               .slot = slot,
                               .whole = g_rand_boolean(chance),
                               .target = (uint64_t)g_rand_int_range(chance, 1, 2 * WIDTH + 1)};
            bool moved = g_rand_boolean(chance);
            if (moved)
                listed[count++] = &moves[slot];
            holders[slot] = old.epoch ? old.former : old.target;
            if (moved && moves[slot].whole)
                holders[slot] = moves[slot].target;
        }
        ck_assert_int_eq(UPKEEP(RELOCATE, .storageset = 1, .n_moves = count, .moves = listed), 0);
        for (uint32_t slot = 0; slot < WIDTH; slot++) {
            struct bh_repair_slot now = slot_at(slot);
            ck_assert_uint_eq(now.epoch ? now.former : now.target, holders[slot]);
        }
    }
}
END_TEST

START_TEST(refuses_moves_that_are_wrong_or_late)
{
    mark_restored();
    Bh__SlotMove bad[] = {{.target = 1},
                          {.group = 9999, .target = 1},
                          {.group = 1, .slot = WIDTH, .target = 1},
                          {.group = 1, .target = 99}};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_int_eq(
            UPKEEP(RELOCATE, .storageset = 1, .n_moves = 1, .moves = &(Bh__SlotMove *){&bad[i]}),
            -EINVAL);
    ck_assert_int_eq(UPKEEP(RELOCATE, .storageset = 2), -EINVAL);
    ck_assert_int_eq(UPKEEP(BEGIN, .backup = 1), -EBUSY);
    ck_assert(UPKEEP(RESUME) == 0 && !answer.held);
    ck_assert_int_eq(UPKEEP(RELOCATE, .storageset = 1), -EALREADY);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_a_live_backup_keeps_a_volume_from_deletion);
    tcase_add_test(tests, a_backup_keeps_the_name_of_a_deleted_clone);
    tcase_add_test(tests, moves_always_fit_and_never_disown_a_holder);
    tcase_add_test(tests, refuses_moves_that_are_wrong_or_late);
}
