#include "mds/family/measure.h"
#include "mds/family/ops.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/mds/support_stepped.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define SEND(...)                                                                                  \
    stepped_send(BH__REQUEST__BODY_MEASURE, RIG_MESSAGE(Measure, measure, __VA_ARGS__))
#define ASK(...) (SEND(__VA_ARGS__), stepped_await())
#define MANY 1500 /* entries, which take several steps */

static uint64_t last_ino;

static void setup(void)
{
    last_ino = BH_RANGE_INODES;
}

/* Entries are named by a number. */
static void apply(const Bh__Op *unnamed, uint64_t name)
{
    Bh__Op op = *unnamed;
    if (op.parent)
        op.name = (ProtobufCBinaryData){sizeof name, (uint8_t *)&name};
    struct bh_member *head = stepped_head();
    REQUIRE(!bh_ops_check(&head->volume, &op) && !bh_ops_apply(&head->volume, &op));
    bh_member_commit(stepped.family, head);
}

static uint64_t make(uint64_t parent, uint32_t type)
{
    uint64_t ino = ++last_ino;
    apply(RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__CREATE, .parent = parent, .ino = ino,
                      .attr = RIG_MESSAGE(Attr, attr, .mode = type | 0700)),
          ino);
    return ino;
}

static uint64_t make_file(uint64_t parent, uint64_t size, uint64_t allocated_bytes)
{
    struct bh_inode inode;
    struct bh_member *head = stepped_head();
    REQUIRE(bh_volume_get_inode(&head->volume, make(parent, S_IFREG), &inode) == 0);
    inode.attr.size = size;
    inode.attr.allocated_bytes = allocated_bytes;
    bh_volume_put_inode(&head->volume, &inode);
    bh_member_commit(stepped.family, head);
    return inode.attr.ino;
}

static void remove_entry(uint64_t parent, uint64_t ino, uint32_t type)
{
    apply(RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__REMOVE, .parent = parent, .ino = ino,
                      .type = type),
          ino);
}

static uint64_t make_crowd(void)
{
    uint64_t crowd = make(BH_ROOT_INO, S_IFDIR);
    for (int i = 0; i < MANY; i++)
        make(crowd, S_IFREG);
    return crowd;
}

static void expect(const Bh__Tree *tree, uint64_t files, uint64_t directories,
                   uint64_t logical_bytes, uint64_t units)
{
    ck_assert_uint_eq(tree->files, files);
    ck_assert_uint_eq(tree->directories, directories);
    ck_assert_uint_eq(tree->logical_bytes, logical_bytes);
    ck_assert_uint_eq(tree->stored_bytes, units * BH_UNIT_BYTES);
}

START_TEST(links_count_once_and_holes_are_not_stored)
{
    uint64_t small = make(BH_ROOT_INO, S_IFDIR);
    uint64_t large = make(BH_ROOT_INO, S_IFDIR);
    uint64_t linked = make_file(small, 10, 10);
    apply(RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__LINK, .parent = large, .ino = linked), 1);
    uint64_t sparse = make_file(make(large, S_IFDIR), 1000000, 5000);
    make(large, S_IFIFO);
    uint64_t orphan = make(small, S_IFREG);
    remove_entry(small, orphan, S_IFREG);

    expect(ASK()->measured->trees[0], 3, 4, 1000010, 3);
    const Bh__Measured *measured = ASK(.depth = 1)->measured;
    ck_assert_uint_eq(measured->n_trees, 3);
    expect(measured->trees[0], 3, 4, 1000010, 3);
    expect(measured->trees[1], 2, 2, 1000000, 2);
    expect(measured->trees[2], 1, 1, 10, 1);
    ck_assert(measured->trees[1]->ino == large && measured->trees[1]->parent == BH_ROOT_INO);
    ck_assert_mem_eq(measured->trees[1]->name.data, &large, sizeof large);
    expect(ASK(.ino = large)->measured->trees[0], 3, 2, 1000010, 3);
    expect(ASK(.ino = sparse, .depth = 3)->measured->trees[0], 1, 0, 1000000, 2);

    make_file(small, INT64_MAX, 0);
    make_file(small, INT64_MAX, 0);
    ck_assert_uint_eq(ASK(.depth = 1)->measured->trees[0]->logical_bytes, INT64_MAX);
}
END_TEST

START_TEST(names_are_found_and_bad_places_refused)
{
    uint64_t file = make(BH_ROOT_INO, S_IFREG);
    ProtobufCBinaryData name = {sizeof file, (uint8_t *)&file};
    uint8_t too_long[BH_STORED_NAME_MAX_BYTES + 1] = {0};
    ck_assert_uint_eq(ASK(.name = name)->measured->trees[0]->ino, file);
    ck_assert_uint_eq(ASK(.ino = file, .name = name)->error, ENOENT);
    ck_assert_uint_eq(ASK(.name = {sizeof too_long, too_long})->error, ENOENT);
    ck_assert_uint_eq(ASK(.ino = UINT64_MAX)->error, ENOENT);
    ck_assert_uint_eq(ASK(.snapshot = "none")->error, ENOENT);
    ck_assert_uint_eq(ASK(.snapshot_id = RIG_VOLUME)->error, ENOENT);
}
END_TEST

START_TEST(a_walk_goes_on_between_requests_and_starts_anew_if_it_is_lost)
{
    uint64_t crowd = make_crowd();
    uint64_t walk = ASK(.ino = crowd, .patience_ms = 1)->measured->walk;
    ck_assert_uint_ne(walk, 0);
    expect(ASK(.ino = crowd, .walk = walk, .patience_ms = 1)->measured->trees[0], MANY, 1, 0, 0);
    expect(ASK(.ino = crowd, .walk = walk)->measured->trees[0], MANY, 1, 0, 0);

    for (int i = 0; i < BH_FAMILY_MAX_WALKS; i++)
        ck_assert_uint_ne(ASK(.ino = crowd, .patience_ms = 1)->measured->walk, 0);
    ck_assert_uint_eq(ASK()->error, EBUSY);
    stepped.now_ms += 60000;
    stepped_round();
    ck_assert_uint_eq(stepped.family->walks.length, 0);
}
END_TEST

START_TEST(a_walk_survives_removals_a_rollback_and_a_deletion)
{
    uint64_t crowd = make_crowd();
    struct bh_member *snapshot = stepped_snapshot(stepped_head());
    SEND(.depth = 1);
    for (uint64_t ino = crowd + 1; ino <= last_ino; ino++)
        remove_entry(crowd, ino, S_IFREG);
    remove_entry(BH_ROOT_INO, crowd, S_IFDIR);
    ck_assert_uint_lt(stepped_await()->measured->trees[0]->files, MANY);

    make(make_crowd(), S_IFDIR);
    SEND(.depth = 1);
    ck_assert_int_eq(bh_kin_roll_back(stepped.family, snapshot), 0);
    expect(stepped_await()->measured->trees[0], MANY, 2, 0, 0);

    SEND(.depth = 1, .snapshot_id = snapshot->volume.id);
    stepped_dismiss(snapshot);
    ck_assert_uint_eq(stepped_await()->error, ENOENT);
}
END_TEST

START_TEST(of_too_many_directories_the_largest_are_listed)
{
    enum {
        DIRECTORIES = 2 * BH_WALK_MAX_TREES + 200
    };
    uint64_t first = make(make(BH_ROOT_INO, S_IFDIR), S_IFDIR);
    make_file(first, 1, 1);
    for (int i = 3; i < DIRECTORIES; i++)
        make(BH_ROOT_INO, S_IFDIR);
    expect(ASK()->measured->trees[0], 1, DIRECTORIES, 1, 1);
    const Bh__Measured *measured = ASK(.depth = 2)->measured;
    expect(measured->trees[0], 1, DIRECTORIES, 1, 1);
    ck_assert_uint_eq(measured->n_trees, BH_WALK_MAX_TREES);
    ck_assert_uint_eq(measured->omitted, DIRECTORIES - BH_WALK_MAX_TREES);
    ck_assert(measured->trees[2]->ino == first &&
              measured->trees[2]->parent == measured->trees[1]->ino);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, stepped_start, stepped_stop);
    tcase_add_checked_fixture(tests, setup, NULL);
    tcase_add_test(tests, links_count_once_and_holes_are_not_stored);
    tcase_add_test(tests, names_are_found_and_bad_places_refused);
    tcase_add_test(tests, a_walk_goes_on_between_requests_and_starts_anew_if_it_is_lost);
    tcase_add_test(tests, a_walk_survives_removals_a_rollback_and_a_deletion);
    tcase_add_test(tests, of_too_many_directories_the_largest_are_listed);
}
