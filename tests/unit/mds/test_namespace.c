/* Seeded ops on a real volume, against models that share no code with it. A test's index is its
 * seed. */
#include "mds/family/ops.h"
#include "tests/unit/mds/support_scratch.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define VOLUME 1
#define NAMES 4
#define MAX_INODES 4096
#define FILE_BYTES 40000
#define CHUNKS 3

static struct bh_store_pool *pool;
static struct bh_store *store;
static struct bh_volume volume;
static GRand *dice;

static void setup(void)
{
    pool = bh_store_pool_new(4);
    ck_assert_int_eq(bh_store_create(pool, scratch_path("store"), VOLUME, &store, NULL), 0);
}

static void start(int seed)
{
    dice = g_rand_new_with_seed(seed);
    bh_volume_init(&volume, store, VOLUME, seed % 2 ? BH__CIPHER__AES_256_GCM : 0);
    bh_volume_format(&volume, (struct bh_root){.mode = BH_ROOT_USUAL_MODE}, (struct timespec){0});
    bh_volume_commit(&volume);
}

static void teardown(void)
{
    g_rand_free(dice);
    bh_volume_destroy(&volume);
    bh_store_close(store);
    bh_store_pool_free(pool);
}

static uint32_t roll(uint32_t below)
{
    return g_rand_int_range(dice, 0, (int)below);
}

static int apply(const Bh__Op *op)
{
    int result = bh_ops_check(&volume, op);
    if (!result)
        result = bh_ops_apply(&volume, op);
    if (result)
        bh_volume_rollback(&volume);
    else
        bh_volume_commit(&volume);
    if (!roll(40))
        REQUIRE(bh_store_sync(store) == 0);
    return result;
}

static ProtobufCBinaryData name_of(uint32_t name)
{
    static uint8_t letters[] = "abcd";
    return (ProtobufCBinaryData){1, &letters[name]};
}

static int create(uint64_t parent, uint32_t name, uint64_t ino, uint32_t type)
{
    Bh__Attr attr = BH__ATTR__INIT;
    attr.mode = type | 0644;
    Bh__Op op = BH__OP__INIT;
    op.kind = BH__OP__KIND__CREATE;
    op.parent = parent;
    op.name = name_of(name);
    op.ino = ino;
    op.attr = &attr;
    return apply(&op);
}

/* The tree. */

static struct node {
    uint32_t type;
    uint64_t children[NAMES];
    uint64_t cookies[NAMES];
    uint64_t names_made;
} nodes[MAX_INODES];
static uint64_t last_ino;

static uint32_t count_names(uint64_t ino, uint64_t *parent)
{
    uint32_t count = ino == BH_ROOT_INO;
    *parent = BH_ROOT_INO;
    for (uint64_t directory = 1; directory <= last_ino; directory++) {
        for (int name = 0; name < NAMES; name++) {
            if (nodes[directory].children[name] == ino) {
                count++;
                *parent = directory;
            }
        }
    }
    return count;
}

static bool is_named(uint64_t ino)
{
    uint64_t parent;
    return count_names(ino, &parent) > 0;
}

static bool is_within(uint64_t directory, uint64_t ancestor)
{
    while (directory != ancestor && directory != BH_ROOT_INO)
        count_names(directory, &directory);
    return directory == ancestor;
}

static uint32_t count_children(uint64_t ino, uint32_t type)
{
    uint32_t count = 0;
    for (int name = 0; name < NAMES; name++) {
        uint64_t child = nodes[ino].children[name];
        count += child && (!type || nodes[child].type == type);
    }
    return count;
}

static void set_child(uint64_t directory, uint32_t name, uint64_t ino)
{
    struct node *node = &nodes[directory];
    if (!node->children[name])
        node->cookies[name] = BH_FIRST_COOKIE + node->names_made++;
    node->children[name] = ino;
}

/* Mostly a directory that has a name. */
static uint64_t pick_directory(void)
{
    if (!roll(12))
        return 1 + roll(last_ino);
    uint64_t directory = BH_ROOT_INO;
    for (int tries = (int)roll(10); tries > 0; tries--) {
        uint64_t child = nodes[directory].children[roll(NAMES)];
        directory = S_ISDIR(nodes[child].type) ? child : directory;
    }
    return directory;
}

static int directory_error(uint64_t ino)
{
    if (!S_ISDIR(nodes[ino].type))
        return -ENOTDIR;
    return is_named(ino) ? 0 : -ENOENT;
}

static int add_step(Bh__Op *op, uint32_t name)
{
    int expected = directory_error(op->parent);
    if (!expected && nodes[op->parent].children[name])
        expected = -EEXIST;
    if (roll(3)) {
        uint32_t type = roll(2) ? S_IFDIR : S_IFREG;
        op->ino = last_ino + 1;
        REQUIRE(create(op->parent, name, op->ino, type) == expected);
        if (!expected)
            nodes[++last_ino].type = type;
    } else {
        op->kind = BH__OP__KIND__LINK;
        op->ino = last_ino - roll(MIN(last_ino, 8));
        if (!expected && S_ISDIR(nodes[op->ino].type))
            expected = -EPERM;
        if (!expected && !is_named(op->ino))
            expected = -ENOENT;
        REQUIRE(apply(op) == expected);
    }
    if (!expected)
        set_child(op->parent, name, op->ino);
    return expected;
}

static int rename_error(const Bh__Op *op)
{
    if (op->ino == op->victim)
        return -EINVAL;
    int error = directory_error(op->new_parent);
    if (error)
        return error;
    if (is_within(op->new_parent, op->ino) || (op->flags && is_within(op->parent, op->victim)))
        return -EINVAL;
    if (op->flags || !op->victim)
        return 0;
    if (op->type != op->victim_type)
        return S_ISDIR(op->type) ? -ENOTDIR : -EISDIR;
    return count_children(op->victim, 0) ? -ENOTEMPTY : 0;
}

static int rename_step(Bh__Op *op, uint32_t name)
{
    uint32_t new_name = roll(NAMES);
    op->kind = BH__OP__KIND__RENAME;
    op->new_parent = pick_directory();
    op->new_name = name_of(new_name);
    op->victim = nodes[op->new_parent].children[new_name];
    op->victim_type = nodes[op->victim].type;
    op->flags = op->victim && !roll(3) ? BH__OP__FLAG__EXCHANGE : 0;
    int expected = rename_error(op);
    if (!expected && op->victim && !op->flags && !roll(4)) {
        op->victim = 0;
        expected = -ESTALE;
    }
    REQUIRE(apply(op) == expected);
    if (!expected) {
        set_child(op->new_parent, new_name, op->ino);
        set_child(op->parent, name, op->flags ? op->victim : 0);
    }
    return expected;
}

static int remove_step(Bh__Op *op, uint32_t name)
{
    op->kind = BH__OP__KIND__REMOVE;
    int expected = count_children(op->ino, 0) ? -ENOTEMPTY : 0;
    if (!roll(8)) {
        expected = S_ISDIR(op->type) ? -EISDIR : -ENOTDIR;
        op->type ^= S_IFDIR ^ S_IFREG;
    } else if (!roll(8)) {
        op->ino = BH_ROOT_INO;
        expected = -ESTALE;
    }
    REQUIRE(apply(op) == expected);
    if (!expected)
        set_child(op->parent, name, 0);
    return expected;
}

struct listed {
    uint64_t directory;
    uint64_t cookie;
    uint32_t count;
};

static int check_entry(void *context, struct bh_slice name, const struct bh_entry *entry)
{
    struct listed *listed = context;
    const struct node *node = &nodes[listed->directory];
    uint32_t position = *(const char *)name.data - 'a';
    REQUIRE(entry->ino == node->children[position] && entry->type == nodes[entry->ino].type);
    REQUIRE(entry->cookie == node->cookies[position] && entry->cookie > listed->cookie);
    listed->cookie = entry->cookie;
    listed->count++;
    return 0;
}

static void check_inode(uint64_t ino)
{
    struct bh_inode inode;
    uint64_t parent;
    uint32_t names = count_names(ino, &parent);
    REQUIRE(bh_volume_get_inode(&volume, ino, &inode) == 0);
    REQUIRE((inode.attr.mode & S_IFMT) == nodes[ino].type);
    REQUIRE(bh_store_get(store, VOLUME, BH_KEY(BH_TAG_ORPHAN, ino), NULL) == (names ? -ENOENT : 0));
    if (!S_ISDIR(nodes[ino].type) || !names) {
        REQUIRE(inode.attr.nlink == names);
        return;
    }
    REQUIRE(inode.attr.nlink == 2 + count_children(ino, S_IFDIR) && inode.attr.parent == parent);
    struct listed listed = {.directory = ino};
    REQUIRE(bh_volume_list(&volume, &inode.attr, 0, check_entry, &listed) == 0);
    REQUIRE(listed.count == count_children(ino, 0) && listed.count == inode.attr.entry_count);
    for (uint32_t name = 0; name < NAMES; name++) {
        struct bh_entry entry = {0};
        bh_volume_get_entry(&volume, ino, name_of(name), &entry);
        REQUIRE(entry.ino == nodes[ino].children[name]);
    }
}

START_TEST(names_follow_a_model)
{
    start(_i);
    memset(nodes, 0, sizeof nodes);
    nodes[last_ino = BH_ROOT_INO].type = S_IFDIR;
    g_autoptr(GHashTable) outcomes = g_hash_table_new(NULL, NULL);
    for (int step = 1; step <= 2500; step++) {
        uint32_t name = roll(NAMES);
        Bh__Op op = BH__OP__INIT;
        op.parent = pick_directory();
        op.name = name_of(name);
        uint64_t child = nodes[op.parent].children[name];
        int result;
        if (child && roll(6)) {
            op.ino = child;
            op.type = nodes[child].type;
            result = roll(3) ? rename_step(&op, name) : remove_step(&op, name);
        } else {
            result = add_step(&op, name);
        }
        g_hash_table_add(outcomes, GINT_TO_POINTER(result));
        check_inode(op.parent);
        for (uint64_t ino = 1; step % 250 == 0 && ino <= last_ino; ino++)
            check_inode(ino);
    }
    ck_assert_uint_eq(volume.usage.inodes, last_ino);
    ck_assert_uint_eq(g_hash_table_size(outcomes), 9);
}
END_TEST

/* A file. */

/* Where a byte lies, and how it is sealed; all zero in a hole. */
static struct place {
    uint32_t chunk;
    uint32_t position;
    uint32_t salt;
    uint32_t unit_number;
} places[FILE_BYTES];
static uint64_t file_size;

static struct place place_of(const struct bh_extent *extent, uint64_t offset)
{
    uint32_t into = extent->skip + (offset - extent->offset);
    return (struct place){extent->chunk, extent->unit * volume.unit_payload + into, extent->salt[0],
                          extent->unit_number + into / volume.unit_payload};
}

static void write_step(Bh__Op *op)
{
    /* Few alignments and salts, so that neighbours often continue each other. */
    struct bh_extent flat = {.offset = roll(FILE_BYTES), .chunk = roll(8) ? 1 + roll(CHUNKS) : 0};
    uint32_t longest = roll(30) ? 60 : 3 * BH_UNIT_BYTES;
    flat.length = 1 + roll(MIN(FILE_BYTES - flat.offset, longest));
    uint32_t position = flat.offset + (roll(4) ? 0 : 5000);
    flat.unit = position / volume.unit_payload;
    flat.skip = position % volume.unit_payload;
    flat.unit_number = flat.unit + (roll(8) ? 0 : 100);
    flat.salt[0] = !roll(8);
    for (uint64_t i = flat.offset; i < flat.offset + flat.length; i++)
        places[i] = flat.chunk ? place_of(&flat, i) : (struct place){0};

    Bh__Extent extent = BH__EXTENT__INIT;
    extent.offset = flat.offset;
    extent.length = flat.length;
    extent.chunk = flat.chunk;
    extent.unit = flat.unit;
    extent.skip = flat.skip;
    extent.unit_number = flat.unit_number;
    extent.salt = (ProtobufCBinaryData){BH_SALT_BYTES, flat.salt};
    op->kind = BH__OP__KIND__WRITE;
    op->flags = !flat.chunk && roll(2) ? BH__OP__FLAG__KEEP_SIZE : 0;
    op->extent = &extent;
    if (!op->flags)
        file_size = MAX(file_size, flat.offset + flat.length);
    REQUIRE(apply(op) == 0);
    op->extent = NULL;
}

static void truncate_to(uint64_t ino, uint64_t size)
{
    Bh__Attr attr = BH__ATTR__INIT;
    attr.size = file_size = size;
    Bh__Op op = BH__OP__INIT;
    op.kind = BH__OP__KIND__SETATTR;
    op.flags = BH__OP__FLAG__SET_SIZE;
    op.ino = ino;
    op.attr = &attr;
    memset(places + size, 0, (FILE_BYTES - size) * sizeof *places);
    REQUIRE(apply(&op) == 0);
}

static int count_key(void *count, struct bh_slice key G_GNUC_UNUSED,
                     struct bh_slice value G_GNUC_UNUSED)
{
    ++*(int *)count;
    return 0;
}

static int count_keys(enum bh_tag tag)
{
    int count = 0;
    REQUIRE(bh_store_scan(store, VOLUME, BH_BARE_KEY(tag), BH_BARE_KEY(tag + 1), count_key,
                          &count) == 0);
    return count;
}

/* Returns the number of extents. */
static int check_file(uint64_t ino)
{
    static struct bh_extent extents[FILE_BYTES];
    static struct place seen[FILE_BYTES];
    struct bh_inode inode;
    REQUIRE(bh_volume_get_inode(&volume, ino, &inode) == 0 && inode.attr.size == file_size);
    int count = bh_extents_list(&volume, &inode.attr, 0, extents, FILE_BYTES);
    uint64_t units[CHUNKS + 1] = {0};
    uint64_t allocated_bytes = 0;
    memset(seen, 0, sizeof seen);
    for (int i = 0; i < count; i++) {
        const struct bh_extent *extent = &extents[i];
        uint64_t end = extent->offset + extent->length;
        for (uint64_t offset = extent->offset; offset < end; offset++)
            seen[offset] = place_of(extent, offset);
        struct place next = place_of(extent, end);
        REQUIRE(end == FILE_BYTES || memcmp(&next, &places[end], sizeof next) != 0);
        REQUIRE(
            !bh_store_get(store, VOLUME, BH_KEY(BH_TAG_REFERENCE, extent->chunk, ino, end), NULL));
        units[extent->chunk] += seen[end - 1].position / volume.unit_payload - extent->unit + 1;
        allocated_bytes += extent->length;
    }
    REQUIRE(memcmp(seen, places, sizeof places) == 0);
    REQUIRE(inode.attr.allocated_bytes == allocated_bytes && count_keys(BH_TAG_REFERENCE) == count);
    for (uint64_t chunk = 1; chunk <= CHUNKS; chunk++) {
        uint64_t counted;
        REQUIRE(bh_extents_chunk_units(&volume, chunk, &counted) == 0 && counted == units[chunk]);
        units[0] += counted;
    }
    REQUIRE(volume.usage.live_units == units[0]);
    return count;
}

START_TEST(extents_follow_a_byte_model)
{
    start(_i);
    memset(places, 0, sizeof places);
    file_size = 0;
    ck_assert_int_eq(create(BH_ROOT_INO, 0, 2, S_IFREG), 0);
    int extents = 0;
    for (int step = 1; step <= 2000; step++) {
        Bh__Op op = BH__OP__INIT;
        op.ino = 2;
        if (step > 1400 || roll(200))
            write_step(&op);
        else
            truncate_to(2, roll(FILE_BYTES));
        if (step % 100 == 0)
            extents = check_file(2);
    }
    ck_assert_int_gt(extents, 128); /* more than one batch */
    if (_i / 2) {
        truncate_to(2, 0);
    } else {
        uint64_t offset = 0;
        while (extents > 0)
            extents = bh_extents_purge(&volume, 2, &offset);
    }
    ck_assert_uint_eq(volume.usage.live_units, 0);
    ck_assert_int_eq(count_keys(BH_TAG_EXTENT) + count_keys(BH_TAG_REFERENCE), 0);
    ck_assert_int_eq(count_keys(BH_TAG_UNITS), 0);
}
END_TEST

START_TEST(limits_hold)
{
    start(0);
    ck_assert_int_eq(create(BH_ROOT_INO, 0, 2, S_IFREG), 0);
    ck_assert_int_eq(create(BH_ROOT_INO, 1, 2, S_IFREG), -EINVAL);
    ck_assert_int_eq(create(BH_ROOT_INO, 1, 3, S_IFLNK), -EINVAL);
    ck_assert_int_eq(create(BH_ROOT_INO, 1, 3, S_IFMT), -EINVAL);
    ck_assert_int_eq(create(99, 1, 3, S_IFREG), -ESTALE);
    ck_assert_int_eq(apply(NULL), -EINVAL);

    static uint8_t bytes[BH_STORED_XATTRS_MAX_BYTES + 1];
    struct bh_inode inode;
    ck_assert_int_eq(bh_volume_get_inode(&volume, 2, &inode), 0);
    inode.attr.nlink = BH_LINK_MAX;
    bh_volume_put_inode(&volume, &inode);
    bh_volume_commit(&volume);
    Bh__Op op = BH__OP__INIT;
    op.kind = BH__OP__KIND__LINK;
    op.ino = 2;
    op.parent = BH_ROOT_INO;
    op.name = (ProtobufCBinaryData){BH_STORED_NAME_MAX_BYTES, bytes};
    ck_assert_int_eq(apply(&op), -EMLINK);
    op.name.len++;
    ck_assert_int_eq(apply(&op), -ENAMETOOLONG);

    Bh__Attr attr = BH__ATTR__INIT;
    op.kind = BH__OP__KIND__SETATTR;
    op.parent = 0;
    op.flags = BH__OP__FLAG__SET_XATTRS;
    ck_assert_int_eq(apply(&op), -EINVAL);
    op.attr = &attr;
    op.xattrs = (ProtobufCBinaryData){sizeof bytes, bytes};
    ck_assert_int_eq(apply(&op), -E2BIG);
    op.xattrs.len--;
    ck_assert_int_eq(apply(&op), 0);
    ck_assert_int_eq(apply(&op), -ESTALE);
    op.flags = BH__OP__FLAG__SET_SIZE;
    attr.size = BH_FILE_MAX_BYTES + 1;
    ck_assert_int_eq(apply(&op), -EFBIG);
    attr.size--;
    ck_assert_int_eq(apply(&op), 0);
    op.ino = BH_ROOT_INO;
    ck_assert_int_eq(apply(&op), -EISDIR);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, names_follow_a_model, 0, 3);
    tcase_add_loop_test(tests, extents_follow_a_byte_model, 0, 4);
    tcase_add_test(tests, limits_hold);
}
