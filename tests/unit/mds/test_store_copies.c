/* The ways in which a store's contents reach another place: checkpoints, entries and cursors. */
#include "mds/store/store.h"
#include "mds/upkeep/image.h"
#include "mds/upkeep/readers.h"
#include "tests/unit/mds/support_scratch.h"
#include "tests/unit/unit.h"

#define VOLUME 7

static struct bh_store_pool *pool;
static struct bh_store *store;
static struct bh_store *other;
static struct bh_error error;

static void setup(void)
{
    pool = bh_store_pool_new(2);
    ck_assert_int_eq(bh_store_create(pool, scratch_path("store"), VOLUME, &store, &error), 0);
}

static void teardown(void)
{
    g_clear_pointer(&store, bh_store_close);
    g_clear_pointer(&other, bh_store_close);
    bh_store_pool_free(pool);
}

static struct bh_slice text(const char *string)
{
    return (struct bh_slice){string, strlen(string)};
}

static int put_in_both(const char *key)
{
    bh_store_put(store, BH_STORE_FAMILY_DB, text(key), text(key));
    bh_store_put(store, VOLUME, text(key), text(key));
    bh_store_commit(store);
    return bh_store_sync(store);
}

static bool has(struct bh_store *in, const char *key)
{
    int result = bh_store_get(in, VOLUME, text(key), NULL);
    ck_assert(result == 0 || result == -ENOENT);
    ck_assert_int_eq(bh_store_get(in, BH_STORE_FAMILY_DB, text(key), NULL), result);
    return result == 0;
}

START_TEST(a_checkpoint_has_what_was_synced_and_outlives_its_store)
{
    bh_store_set_hook(store, (struct bh_store_hook){.epoch = 4});
    ck_assert_int_eq(put_in_both("before"), 0);
    struct bh_position position = bh_store_position(store);
    bh_store_put(store, VOLUME, text("pending"), text(""));
    bh_store_commit(store);
    ck_assert_int_eq(bh_store_checkpoint(store, scratch_path("no/parent"), &error), -ENOENT);
    ck_assert_int_eq(bh_store_checkpoint(store, scratch_path("copy"), &error), 0);
    ck_assert_int_eq(put_in_both("after"), 0);
    ck_assert_int_eq(
        bh_store_complete_checkpoint(scratch_path("store"), scratch_path("copy"), &error), 0);
    g_clear_pointer(&store, bh_store_close);
    ck_assert_int_eq(bh_store_erase(scratch_path("store")), 0);

    ck_assert_int_eq(bh_store_open(pool, scratch_path("copy"), &store, &error), 0);
    ck_assert(position.epoch == 4 && bh_position_same(bh_store_position(store), position));
    ck_assert(has(store, "before") && !has(store, "pending") && !has(store, "after"));
    ck_assert_int_eq(put_in_both("own"), 0);
    ck_assert_uint_eq(bh_store_position(store).index, position.index + 1);
}
END_TEST

static struct {
    int written;
    int failed;
    bool refuses;
} seen;

static void pass_on(void *context G_GNUC_UNUSED, struct bh_slice payload)
{
    seen.written++;
    ck_assert_int_eq(bh_store_take(other, 9, payload), 0);
}

static bool on_synced(void *context G_GNUC_UNUSED)
{
    return !seen.refuses;
}

static void on_failed(void *context G_GNUC_UNUSED)
{
    seen.failed++;
}

START_TEST(a_follower_takes_each_entry_until_the_hook_refuses)
{
    seen = (typeof(seen)){0};
    ck_assert_int_eq(bh_store_create(pool, scratch_path("other"), VOLUME, &other, &error), 0);
    struct bh_store_hook hook = {9, NULL, pass_on, on_synced, on_failed};
    bh_store_set_hook(store, hook);
    ck_assert_int_eq(put_in_both("one"), 0);
    seen.refuses = true;
    ck_assert_int_eq(put_in_both("two"), -EREMOTE);
    ck_assert_int_eq(put_in_both("three"), -EREMOTE);
    ck_assert_int_eq(seen.written, 2);

    seen.refuses = false;
    bh_store_set_hook(store, hook);
    ck_assert_int_eq(put_in_both("four"), 0);
    g_clear_pointer(&other, bh_store_close);
    ck_assert_int_eq(bh_store_open(pool, scratch_path("other"), &other, &error), 0);
    ck_assert(bh_position_same(bh_store_position(other), (struct bh_position){3, 9}));
    ck_assert(bh_position_same(bh_store_position(other), bh_store_position(store)));
    ck_assert(has(other, "two") && has(other, "four") && !has(other, "three") &&
              !has(store, "three"));

    ck_assert_int_eq(bh_store_take(other, 9, text("no batch")), -EIO);
    ck_assert_int_eq(bh_store_checkpoint(other, scratch_path("copy"), &error), -EIO);
    bh_store_stop(store, "a test");
    bh_store_stop(store, "a test");
    ck_assert_int_eq(seen.failed, 1);
}
END_TEST

static int read_piece(struct bh_readers *readers, uint64_t reader, GByteArray *bytes, bool *last)
{
    Bh__UpkeepRequest request = BH__UPKEEP_REQUEST__INIT;
    request.reader = reader;
    request.offset = bytes->len;
    Bh__UpkeepReply reply = BH__UPKEEP_REPLY__INIT;
    int result = bh_readers_read(readers, &request, 0, &reply, &error);
    ck_assert_uint_le(reply.piece.len, 256 << 10);
    g_byte_array_append(bytes, reply.piece.data, (guint)reply.piece.len);
    g_free(reply.piece.data);
    *last = reply.last;
    return result;
}

START_TEST(an_image_is_of_one_moment_whatever_happens_between_its_pieces)
{
    g_autofree char *large = g_strnfill(700000, 'x');
    bh_store_put(store, BH_STORE_FAMILY_DB, text("large"), text(large));
    ck_assert_int_eq(put_in_both("old"), 0);
    struct bh_readers readers = {0};
    uint64_t reader;
    ck_assert_int_eq(bh_readers_open(&readers, store, 5, NULL, 0, &reader, &error), 0);
    /* The pool is full, and closes what is being read. */
    ck_assert_int_eq(bh_store_create(pool, scratch_path("other"), VOLUME, &other, &error), 0);
    GByteArray *bytes = g_byte_array_new();
    for (bool last = false; !last;) {
        bh_store_delete(store, VOLUME, text("old"));
        ck_assert_int_eq(put_in_both("new"), 0);
        bh_store_empty_log(store);
        ck_assert(!has(other, "old"));
        ck_assert_int_eq(read_piece(&readers, reader, bytes, &last), 0);
    }
    ck_assert_uint_eq(readers.open.length, 0);
    g_autoptr(GBytes) whole = g_byte_array_free_to_bytes(bytes);
    g_autoptr(bh_image_t) image = NULL;
    ck_assert_int_eq(bh_image_parse(whole, 6, &image), -EBADMSG);
    ck_assert_int_eq(bh_image_parse(whole, 5, &image), 0);
    struct bh_image_pair pair;
    ck_assert(bh_image_seek(image, 0, text(""), &pair) && pair.value.length == strlen(large));
    ck_assert(bh_image_next(image, &pair) && bh_image_has_prefix(&pair, 0, text("old")));
    ck_assert(bh_image_next(image, &pair) && bh_image_has_prefix(&pair, VOLUME, text("old")));
    ck_assert(!bh_image_next(image, &pair));
}
END_TEST

START_TEST(readers_are_bounded_and_never_skip_or_repeat)
{
    struct bh_readers readers = {0};
    uint64_t ids[9];
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++)
        ck_assert_int_eq(bh_readers_open(&readers, store, 5, &ids[i % 4], i, &ids[i], &error), 0);
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    bool last;
    ck_assert_int_eq(read_piece(&readers, ids[0], bytes, &last), -ESTALE);
    ck_assert_int_eq(read_piece(&readers, ids[1], bytes, &last), 0);
    ck_assert_int_eq(read_piece(&readers, ids[2], bytes, &last), -ESTALE);
    bh_readers_drop(&readers, &ids[3]);
    ck_assert_uint_eq(readers.open.length, 4);
    uint64_t due_ms = bh_readers_expire(&readers, 10);
    ck_assert_uint_eq(bh_readers_expire(&readers, due_ms), due_ms + 1);
    ck_assert_uint_eq(bh_readers_expire(&readers, due_ms + 10), UINT64_MAX);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_checkpoint_has_what_was_synced_and_outlives_its_store);
    tcase_add_test(tests, a_follower_takes_each_entry_until_the_hook_refuses);
    tcase_add_test(tests, an_image_is_of_one_moment_whatever_happens_between_its_pieces);
    tcase_add_test(tests, readers_are_bounded_and_never_skip_or_repeat);
}
