/* A store of many members, sent in pieces. BULKHEAD_TEST_MEMBERS=4096 tries the largest family. */
#include "mds/cluster/pieces.h"
#include "mds/store/store.h"
#include "tests/unit/mds/support_scratch.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define VOLUME 1
#define OTHER "volume-0000000000000002"
#define BULK_BYTES (BH_PIECE_MAX_BYTES * 3 / 2)

static struct bh_error error;
static uint64_t sent_bytes;
static uint32_t sent_pieces;

/* Through the wire's encoding. */
static int deliver(void *directory, const Bh__CopyPiece *piece,
                   struct bh_error *cause G_GNUC_UNUSED)
{
    REQUIRE(piece->sequence == sent_pieces++);
    sent_bytes += piece->data.len;
    g_autofree uint8_t *packed = g_malloc(bh__copy_piece__get_packed_size(piece) + 1);
    Bh__CopyPiece *taken =
        bh__copy_piece__unpack(NULL, bh__copy_piece__pack(piece, packed), packed);
    int result = taken->name[0] ? bh_pieces_store(directory, taken) : 0;
    bh__copy_piece__free_unpacked(taken, NULL);
    return result;
}

static int transfer(const char *from, const char *to)
{
    return bh_pieces_cut(scratch_path(from), &(Bh__CopyPiece)BH__COPY_PIECE__INIT, deliver,
                         (void *)scratch_path(to), &error);
}

static struct usage {
    uint64_t names;
    uint64_t bytes; /* of each file once */
    GHashTable *inodes;
} usage;

static int add_file(const char *path G_GNUC_UNUSED, const struct stat *status, int kind,
                    struct FTW *walk G_GNUC_UNUSED)
{
    usage.names += kind == FTW_F;
    if (kind == FTW_F && g_hash_table_add(usage.inodes, GSIZE_TO_POINTER(status->st_ino)))
        usage.bytes += (uint64_t)status->st_size;
    return 0;
}

static void assert_shared_alike(const char *from, const char *to)
{
    struct usage found[2];
    for (int i = 0; i < 2; i++) {
        usage = (struct usage){.inodes = g_hash_table_new(NULL, NULL)};
        ck_assert_int_eq(nftw(scratch_path(i ? to : from), add_file, 8, FTW_PHYS), 0);
        g_clear_pointer(&usage.inodes, g_hash_table_unref);
        found[i] = usage;
    }
    ck_assert_uint_eq(found[1].names, found[0].names);
    ck_assert_uint_eq(found[1].bytes, found[0].bytes);
    ck_assert_uint_eq(sent_bytes, found[0].bytes);
}

static void sync_store(struct bh_store *store)
{
    bh_store_commit(store);
    REQUIRE(bh_store_sync(store) == 0);
}

static void mark(struct bh_store *store, uint64_t database, uint64_t value)
{
    bh_store_put(store, database, (struct bh_slice){"mark", 4},
                 (struct bh_slice){&value, sizeof value});
    sync_store(store);
}

static uint64_t mark_of(struct bh_store *store, uint64_t database)
{
    g_autoptr(GBytes) value = NULL;
    REQUIRE(bh_store_get(store, database, (struct bh_slice){"bulk", 4}, NULL) == 0);
    REQUIRE(bh_store_get(store, database, (struct bh_slice){"mark", 4}, &value) == 0);
    return *(const uint64_t *)g_bytes_get_data(value, NULL);
}

/* Every fourth is a clone of the snapshot before it. The volume changes after every eighth. */
static bool is_clone(uint64_t id)
{
    return id % 4 == 3;
}

static void fill(struct bh_store *store, uint64_t last)
{
    g_autofree guint32 *bulk = g_malloc(BULK_BYTES);
    for (size_t i = 0; i < BULK_BYTES / sizeof *bulk; i++)
        bulk[i] = g_random_int();
    bh_store_put(store, VOLUME, (struct bh_slice){"bulk", 4}, (struct bh_slice){bulk, BULK_BYTES});
    mark(store, VOLUME, 0);
    for (uint64_t id = VOLUME + 1; id <= last; id++) {
        if (id % 8 == 0)
            mark(store, VOLUME, id / 8);
        bh_store_fork(store, is_clone(id) ? id - 1 : VOLUME, id, !is_clone(id));
        sync_store(store);
    }
}

START_TEST(members_arrive_whole_and_share_what_they_shared)
{
    const char *wish = getenv("BULKHEAD_TEST_MEMBERS");
    uint64_t last = wish ? strtoull(wish, NULL, 10) : 20;
    struct bh_store_pool *pool = bh_store_pool_new(4);
    struct bh_store *store;
    ck_assert_int_eq(bh_store_create(pool, scratch_path("store"), VOLUME, &store, &error), 0);
    fill(store, last);
    ck_assert_int_eq(bh_store_checkpoint(store, scratch_path("out"), &error), 0);
    ck_assert_int_eq(
        bh_store_complete_checkpoint(scratch_path("store"), scratch_path("out"), &error), 0);
    bh_store_close(store);
    ck_assert_int_eq(transfer("out", "in"), 0);
    assert_shared_alike("out", "in");
    ck_assert_uint_lt(sent_bytes, last * BULK_BYTES / 4);

    ck_assert_int_eq(bh_store_open(pool, scratch_path("in"), &store, &error), 0);
    for (uint64_t id = VOLUME + 1; id <= last; id++) {
        REQUIRE(mark_of(store, id) == id / 8);
        if (is_clone(id))
            mark(store, id, last + id);
    }
    bh_store_close(store);
    ck_assert_int_eq(bh_store_open(pool, scratch_path("in"), &store, &error), 0);
    for (uint64_t id = VOLUME + 1; id <= last; id++)
        REQUIRE(mark_of(store, id) == (is_clone(id) ? last + id : id / 8));
    bh_store_close(store);
    bh_store_pool_free(pool);
}
END_TEST

START_TEST(links_fill_several_pieces_and_keep_their_names)
{
    ck_assert_int_eq(g_mkdir_with_parents(scratch_path("out/family"), 0700), 0);
    ck_assert_int_eq(mkdir(scratch_path("out/" OTHER), 0700), 0);
    for (guint i = 0; i <= BH_PIECE_MAX_LINKS + 1; i++) {
        g_autofree char *path = g_strdup_printf("%s/%u", scratch_path("out/family"), i);
        g_autofree char *twin =
            g_strdup_printf("%s/%s%u", scratch_path("out/" OTHER), i ? "" : "renamed", i);
        REQUIRE(g_file_set_contents(path, "x", i % 2, NULL) && link(path, twin) == 0);
    }
    ck_assert_int_eq(transfer("out", "in"), 0);
    assert_shared_alike("out", "in");
    ck_assert_int_eq(access(scratch_path("in/" OTHER "/renamed0"), F_OK), 0);
    sent_pieces = 0;
    ck_assert_int_eq(transfer("absent", "in"), -EIO);
}
END_TEST

static int store_link(char *database, char *twin)
{
    return bh_pieces_store(scratch_path("in"),
                           &(Bh__CopyPiece){.name = database, .n_links = 1, .links = &twin});
}

START_TEST(a_piece_stays_in_its_directory_and_replaces_nothing)
{
    ck_assert(g_file_set_contents(scratch_path("outside"), "", 0, NULL));
    Bh__CopyPiece piece = {.name = "family/CURRENT"};
    ck_assert_int_eq(bh_pieces_store(scratch_path("in"), &piece), 0);
    char *strays[] = {"../outside", "family/../../outside", "family/", "family/..", "other/a", ""};
    for (size_t i = 0; i < G_N_ELEMENTS(strays); i++) {
        piece.name = strays[i];
        ck_assert_int_eq(bh_pieces_store(scratch_path("in"), &piece), -EINVAL);
        ck_assert_int_eq(store_link(OTHER, strays[i]), -EINVAL);
        ck_assert_int_eq(store_link(strays[i], "family/CURRENT"), -EINVAL);
    }
    ck_assert_int_eq(store_link(OTHER, "family/absent"), -ENOENT);
    ck_assert_int_eq(store_link(OTHER, "family/CURRENT"), 0);
    ck_assert_int_eq(store_link(OTHER, "family/CURRENT"), -EEXIST);
    piece.name = OTHER "/CURRENT";
    ck_assert_int_eq(bh_pieces_store(scratch_path("in"), &piece), -EEXIST);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_test(tests, members_arrive_whole_and_share_what_they_shared);
    tcase_add_test(tests, links_fill_several_pieces_and_keep_their_names);
    tcase_add_test(tests, a_piece_stays_in_its_directory_and_replaces_nothing);
}
