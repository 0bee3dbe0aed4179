/* Forks and drops, against a model: through crashes, in images, and restored from those. */
#include "mds/store/files.h"
#include "mds/store/store.h"
#include "mds/upkeep/readers.h"
#include "mds/upkeep/refill.h"
#include "tests/unit/mds/support_scratch.h"
#include "tests/unit/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#define IDS 64
#define KEYS 12
#define MOST_ALIVE 6
#define FIRST 1

struct model {
    struct model_database {
        bool exists;
        bool frozen;
        uint32_t values[KEYS]; /* 0 is absent */
    } databases[IDS];
};

static struct bh_store_pool *pool;
static struct bh_store *store;
static struct bh_store *follower;
static struct bh_error error;

static void setup(void)
{
    pool = bh_store_pool_new(3);
    ck_assert_int_eq(bh_store_create(pool, scratch_path("store"), FIRST, &store, &error), 0);
}

static void teardown(void)
{
    g_clear_pointer(&store, bh_store_close);
    g_clear_pointer(&follower, bh_store_close);
    bh_store_pool_free(pool);
}

static uint64_t tree_hash;

static int hash_file(const char *path, const struct stat *status, int kind G_GNUC_UNUSED)
{
    tree_hash += g_str_hash(path) * (uint64_t)(status->st_size + 1);
    return 0;
}

static uint64_t hash_tree(const char *path)
{
    tree_hash = 0;
    ftw(path, hash_file, 8);
    return tree_hash;
}

/* RocksDB's own threads may be at work, so it takes a copy during which nothing changed. */
static void copy_at_one_moment(const char *from, const char *to)
{
    const char *command[] = {"cp", "-a", from, to, NULL};
    for (;;) {
        uint64_t before = hash_tree(from);
        int status = -1;
        REQUIRE(bh_files_remove_tree(to) == 0);
        REQUIRE(g_spawn_sync(NULL, (char **)command, NULL,
                             G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL |
                                 G_SPAWN_LEAVE_DESCRIPTORS_OPEN,
                             NULL, NULL, NULL, NULL, &status, NULL));
        if (!status && hash_tree(from) == before)
            return;
    }
}

/* While this is set, the thread's syncs count down to a copy of what a crash would leave. */
static _Thread_local struct {
    int syncs_left;
    const char *from;
    const char *to;
} crash;

/* These take the place of the C library's, in RocksDB too. */
int fsync(int fd G_GNUC_UNUSED)
{
    if (crash.syncs_left && !--crash.syncs_left)
        copy_at_one_moment(crash.from, crash.to);
    return 0;
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

static void put(uint64_t database, uint8_t key, uint32_t value)
{
    if (value)
        bh_store_put(store, database, (struct bh_slice){&key, 1},
                     (struct bh_slice){&value, sizeof value});
    else
        bh_store_delete(store, database, (struct bh_slice){&key, 1});
}

static void settle(void)
{
    bh_store_commit(store);
    REQUIRE(bh_store_sync(store) == 0);
}

static int record_pair(void *values, struct bh_slice key, struct bh_slice value)
{
    memcpy((uint32_t *)values + *(const uint8_t *)key.data, value.data, value.length);
    return 0;
}

static void compare(struct bh_store *with, const struct model *model)
{
    for (uint64_t id = 0; id < IDS; id++) {
        REQUIRE(bh_store_has(with, id) == model->databases[id].exists);
        if (!model->databases[id].exists)
            continue;
        uint32_t values[KEYS] = {0};
        struct bh_slice all = {0};
        REQUIRE(bh_store_scan(with, id, all, all, record_pair, values) == 0);
        REQUIRE(memcmp(values, model->databases[id].values, sizeof values) == 0);
    }
}

static uint32_t count_directories(const char *path)
{
    uint32_t count = 0;
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *child = g_build_filename(path, name, NULL);
        count += g_file_test(child, G_FILE_TEST_IS_DIR);
    }
    return count;
}

static uint32_t count_alive(const struct model *model)
{
    uint32_t count = 0;
    for (size_t id = 0; id < IDS; id++)
        count += model->databases[id].exists;
    return count;
}

static uint64_t pick(GRand *random, const struct model *model)
{
    for (;;) {
        uint64_t id = g_rand_int_range(random, FIRST, IDS);
        if (model->databases[id].exists)
            return id;
    }
}

/* One entry's worth. */
static void change(GRand *random, struct model *model, uint64_t *next_id)
{
    for (int i = 0; i < 4; i++) {
        uint64_t id = i ? pick(random, model) : BH_STORE_FAMILY_DB;
        uint8_t key = g_rand_int_range(random, 0, KEYS);
        if (model->databases[id].frozen)
            continue;
        model->databases[id].values[key] = g_rand_int_range(random, 0, 4) ? g_rand_int(random) : 0;
        put(id, key, model->databases[id].values[key]);
    }
    bh_store_commit(store);
    bh_store_drop(store, pick(random, model));
    bh_store_rollback(store);
    for (int orders = g_rand_int_range(random, 0, 3); orders && *next_id < IDS; orders--) {
        uint64_t id = pick(random, model);
        if (g_rand_int_range(random, 2, MOST_ALIVE + 2) < (int)count_alive(model)) {
            bh_store_drop(store, id);
            model->databases[id] = (struct model_database){0};
            continue;
        }
        struct model_database *copy = &model->databases[*next_id];
        *copy = model->databases[id];
        copy->frozen = g_rand_boolean(random);
        bh_store_fork(store, id, (*next_id)++, copy->frozen);
    }
}

static void pass_on(void *context G_GNUC_UNUSED, struct bh_slice payload)
{
    int syncs_left = crash.syncs_left;
    crash.syncs_left = 0;
    REQUIRE(bh_store_take(follower, 1, payload) == 0);
    crash.syncs_left = syncs_left;
}

static void open_as_primary(const char *path)
{
    if (bh_store_open(pool, path, &store, &error))
        ck_abort_msg("%s", error.text);
    bh_store_set_hook(store, (struct bh_store_hook){.epoch = 1, .writing = pass_on});
}

static void renew_follower(const char *path)
{
    g_clear_pointer(&follower, bh_store_close);
    REQUIRE(bh_store_checkpoint(store, path, &error) == 0);
    REQUIRE(bh_store_complete_checkpoint(bh_store_directory(store), path, &error) == 0);
    REQUIRE(bh_store_open(pool, path, &follower, &error) == 0);
}

static void arm_crash(GRand *random, const char *from, const char *name, int step)
{
    g_autofree char *numbered = g_strdup_printf("%s-%d", name, step);
    crash.from = from;
    crash.to = scratch_path(numbered);
    crash.syncs_left = g_rand_int_range(random, 1, 16);
}

/* Whether the moment came. If so, the store is closed. */
static bool has_crashed(void)
{
    bool crashed = !crash.syncs_left;
    crash.syncs_left = 0;
    if (crashed)
        g_clear_pointer(&store, bh_store_close);
    return crashed;
}

START_TEST(follows_a_model_through_crashes_at_any_sync)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct model model = {.databases = {{.exists = true}, {.exists = true}}};
    uint64_t next_id = FIRST + 1;
    const char *path = scratch_path("store");
    renew_follower(scratch_path("follower"));
    bh_store_set_hook(store, (struct bh_store_hook){.epoch = 1, .writing = pass_on});
    for (int step = 0; step < 24; step++) {
        change(random, &model, &next_id);
        bh_store_commit(store);
        arm_crash(random, path, "crash", step);
        if (step % 2)
            crash.syncs_left = INT_MAX;
        /* The entry is written before the first sync, and so survives each crash. */
        REQUIRE(bh_store_sync(store) == 0);
        if (g_rand_int_range(random, 0, 8) == 0)
            bh_store_empty_log(store);
        for (const char *name = "again"; has_crashed(); name = NULL) {
            path = crash.to;
            crash.syncs_left = INT_MAX;
            if (name)
                arm_crash(random, path, name, step);
            open_as_primary(path);
        }
        if (step == 15)
            renew_follower(scratch_path("follower"));
        /* Not always, since a small pool flushes what it closes. */
        if (g_rand_int_range(random, 0, 4) == 0)
            compare(store, &model);
        REQUIRE(bh_position_same(bh_store_position(store), bh_store_position(follower)));
    }
    compare(store, &model);
    compare(follower, &model);
    while (bh_store_tidy(store))
        g_usleep(1000);
    ck_assert_uint_eq(count_directories(path), count_alive(&model));
}
END_TEST

/* Returns whether that was the last piece. */
static bool read_piece(struct bh_readers *readers, uint64_t reader, GByteArray *bytes)
{
    Bh__UpkeepRequest request = BH__UPKEEP_REQUEST__INIT;
    request.reader = reader;
    request.offset = bytes->len;
    Bh__UpkeepReply reply = BH__UPKEEP_REPLY__INIT;
    REQUIRE(bh_readers_read(readers, &request, 0, &reply, &error) == 0);
    g_byte_array_append(bytes, reply.piece.data, (guint)reply.piece.len);
    g_free(reply.piece.data);
    return reply.last;
}

static struct bh_image *parse(GByteArray *bytes)
{
    g_autoptr(GBytes) whole = g_byte_array_free_to_bytes(bytes);
    struct bh_image *image = NULL;
    REQUIRE(bh_image_parse(whole, 1, &image) == 0);
    return image;
}

static void record_whole(void *model, const struct bh_layer *layer, struct bh_image_whole whole)
{
    struct model_database *database = &((struct model *)model)->databases[layer->database];
    *database = (struct model_database){.exists = true, .frozen = layer->frozen};
    struct bh_slice all = {"", 0};
    struct bh_image_pair pair;
    for (BH_IMAGE_EACH(whole.image, whole.database, all, pair))
        record_pair(database->values, pair.key, pair.value);
}

static void restore_as_follower(const struct bh_image *image)
{
    struct bh_store_pool *own_pool = bh_refill_pool_new();
    REQUIRE(bh_refill(own_pool, image, scratch_path("restored"), &follower, &error) == 0);
    g_clear_pointer(&follower, bh_store_close);
    bh_store_pool_free(own_pool);
    REQUIRE(bh_store_open(pool, scratch_path("restored"), &follower, &error) == 0);
}

START_TEST(an_image_has_each_database_as_it_was_and_restores_it)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct model model = {.databases = {{.exists = true}, {.exists = true}}};
    uint64_t next_id = FIRST + 1;
    for (int step = 0; step < 12; step++) {
        change(random, &model, &next_id);
        settle();
    }
    struct model then = model;
    struct bh_readers readers = {0};
    uint64_t reader;
    REQUIRE(bh_readers_open(&readers, store, 1, NULL, 0, &reader, &error) == 0);
    for (int step = 0; step < 6; step++) {
        change(random, &model, &next_id);
        settle();
    }
    GByteArray *bytes = g_byte_array_new();
    while (!read_piece(&readers, reader, bytes))
        continue;
    ck_assert(!bh_store_sweep(store));
    ck_assert_uint_eq(count_directories(scratch_path("store")), count_alive(&model));

    g_autoptr(bh_image_t) image = parse(bytes);
    struct model unfolded = {0};
    bh_image_unfold(image, record_whole, &unfolded);
    for (size_t id = FIRST; id < IDS; id++) {
        const struct model_database *found = &unfolded.databases[id];
        REQUIRE(found->exists == then.databases[id].exists &&
                found->frozen == then.databases[id].frozen);
        REQUIRE(memcmp(found->values, then.databases[id].values, sizeof found->values) == 0);
    }
    restore_as_follower(image);
    compare(follower, &then);
    ck_assert_uint_eq(count_directories(scratch_path("restored")), count_alive(&then));
}
END_TEST

static double table_bytes;

static int add_table(const char *path, const struct stat *status, int kind G_GNUC_UNUSED)
{
    if (g_str_has_suffix(path, ".sst"))
        table_bytes += (double)status->st_size / (double)status->st_nlink;
    return 0;
}

/* There are more keys than one step compares, and the base goes in the middle of the reading. */
START_TEST(snapshots_of_a_quiet_volume_add_little_to_an_image_or_its_restore)
{
    enum {
        PAIRS = 40000,
        PAIR_BYTES = 16 + 4 + 32,
        SNAPSHOTS = 12
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (uint32_t key = 0; key < PAIRS; key++) {
        uint32_t value[8];
        for (size_t i = 0; i < G_N_ELEMENTS(value); i++)
            value[i] = g_rand_int(random);
        bh_store_put(store, FIRST, (struct bh_slice){&key, sizeof key},
                     (struct bh_slice){value, sizeof value});
    }
    for (uint32_t id = FIRST + 1; id <= FIRST + SNAPSHOTS; id++) {
        put(FIRST, 1, id);
        bh_store_fork(store, FIRST, id, true);
        settle();
    }
    struct bh_readers readers = {0};
    uint64_t reader;
    REQUIRE(bh_readers_open(&readers, store, 1, NULL, 0, &reader, &error) == 0);
    GByteArray *bytes = g_byte_array_new();
    for (uint64_t id = FIRST + 1; !read_piece(&readers, reader, bytes); id++) {
        if (id <= FIRST + SNAPSHOTS)
            bh_store_drop(store, id);
        settle();
    }
    ck_assert_uint_lt(bytes->len, PAIRS * PAIR_BYTES + 2000);
    g_autoptr(bh_image_t) image = parse(bytes);
    restore_as_follower(image);
    for (uint32_t id = FIRST + 1; id <= FIRST + SNAPSHOTS; id++) {
        g_autoptr(GBytes) value = NULL;
        REQUIRE(bh_store_get(follower, id, (struct bh_slice){"\1", 1}, &value) == 0);
        REQUIRE(*(const uint32_t *)g_bytes_get_data(value, NULL) == id);
    }
    ftw(scratch_path("restored"), add_table, 8);
    ck_assert_double_lt(table_bytes, 1.5 * PAIRS * PAIR_BYTES);
}
END_TEST

static void fork_and_close(bool frozen)
{
    put(FIRST, 1, 1);
    bh_store_fork(store, FIRST, 2, frozen);
    settle();
    g_clear_pointer(&store, bh_store_close);
}

START_TEST(a_listed_database_that_is_missing_is_damage)
{
    fork_and_close(_i);
    REQUIRE(rename(scratch_path("store/volume-0000000000000002"), scratch_path("aside")) == 0);
    ck_assert_int_eq(bh_store_open(pool, scratch_path("store"), &store, &error), -EIO);
    ck_assert_ptr_nonnull(strstr(error.text, "volume-0000000000000002 is missing"));
}
END_TEST

START_TEST(a_damaged_catalog_makes_no_database_a_leftover)
{
    fork_and_close(true);
    REQUIRE(truncate(scratch_path("store/catalog"), 48 + 2 * 40) == 0);
    uint64_t before = hash_tree(scratch_path("store"));
    ck_assert_int_eq(bh_store_open(pool, scratch_path("store"), &store, &error), -EUCLEAN);
    ck_assert_uint_eq(hash_tree(scratch_path("store")), before);
}
END_TEST

/* It cannot be opened, so all that would need it fails. */
START_TEST(nothing_but_a_read_needs_a_frozen_database)
{
    fork_and_close(true);
    const char *current = scratch_path("store/volume-0000000000000002/CURRENT");
    REQUIRE(g_file_set_contents(current, "nonsense", -1, NULL));
    ck_assert_int_eq(bh_store_open(pool, scratch_path("store"), &store, &error), 0);
    put(FIRST, 2, 2);
    settle();
    bh_store_empty_log(store);
    ck_assert_ptr_null(bh_store_failure(store));
    ck_assert(!g_file_test(scratch_path("store/log-0000000000000001"), G_FILE_TEST_EXISTS));
    ck_assert_int_eq(bh_store_get(store, 2, (struct bh_slice){"\1", 1}, NULL), -EIO);
}
END_TEST

START_TEST(an_idle_clone_is_left_alone_by_a_trim)
{
    fork_and_close(false);
    const char *clone = scratch_path("store/volume-0000000000000002");
    uint64_t before = hash_tree(clone);
    ck_assert_int_eq(bh_store_open(pool, scratch_path("store"), &store, &error), 0);
    put(FIRST, 2, 2);
    settle();
    bh_store_empty_log(store);
    g_clear_pointer(&store, bh_store_close);
    ck_assert_uint_eq(hash_tree(clone), before);
    ck_assert_int_eq(bh_store_open(pool, scratch_path("store"), &store, &error), 0);
    ck_assert_int_eq(bh_store_get(store, 2, (struct bh_slice){"\1", 1}, NULL), 0);
}
END_TEST

static bool refuse(void *context G_GNUC_UNUSED)
{
    return false;
}

START_TEST(a_fork_that_a_deposed_primary_never_made_gives_errors)
{
    bh_store_set_hook(store, (struct bh_store_hook){.epoch = 1, .synced = refuse});
    put(FIRST, 1, 1);
    bh_store_commit(store);
    ck_assert_int_eq(bh_store_sync(store), -EREMOTE);
    bh_store_fork(store, FIRST, 2, false);
    bh_store_commit(store);
    ck_assert_int_eq(bh_store_sync(store), -EREMOTE);
    put(2, 1, 1);
    ck_assert_int_eq(bh_store_get(store, 2, (struct bh_slice){"\1", 1}, NULL), -EIO);
    bh_store_set_hook(store, (struct bh_store_hook){0});
    ck_assert(!bh_store_pending_bytes(store) && !bh_store_has(store, 2));
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, follows_a_model_through_crashes_at_any_sync, 0, 2);
    tcase_add_loop_test(tests, an_image_has_each_database_as_it_was_and_restores_it, 0, 4);
    tcase_add_test(tests, snapshots_of_a_quiet_volume_add_little_to_an_image_or_its_restore);
    tcase_add_loop_test(tests, a_listed_database_that_is_missing_is_damage, 0, 2);
    tcase_add_test(tests, a_damaged_catalog_makes_no_database_a_leftover);
    tcase_add_test(tests, nothing_but_a_read_needs_a_frozen_database);
    tcase_add_test(tests, an_idle_clone_is_left_alone_by_a_trim);
    tcase_add_test(tests, a_fork_that_a_deposed_primary_never_made_gives_errors);
}
