/* Flaws, planted in the image of a real family. */
#include "mds/family/compact_format.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/mds/support_upkeep.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

/* /file, /outer/inner, and an orphan. */
#define FILE_INO BH_RANGE_INODES
#define OUTER (2 * BH_RANGE_INODES)
#define INNER (OUTER + 1)
#define ORPHAN (OUTER + 2)
#define CHUNK BH_RANGE_CHUNKS /* retained for a backup; the next two are in use */
#define REMOVE (-1)
#define IN(type, field) (int)offsetof(struct bh_##type##_record, field)

#define SNAPSHOT (RIG_VOLUME + 1)
#define CLONE (RIG_VOLUME + 2) /* its member's id and its volume's */

static GBytes *sound;
static GBytes *forked; /* the same, with a snapshot and a clone of that */

#define ORDER(peer, VERB, ...)                                                                     \
    REQUIRE(!RIG_CALL(peer, MEMBERS, MemberRequest, member_request,                                \
                      .verb = BH__MEMBER_REQUEST__VERB__##VERB, __VA_ARGS__)                       \
                 ->error)

static void setup(void)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    struct bh_peer *peer = rig_join('a');
    REQUIRE(rig_make_file(peer, "file")->attr->ino == FILE_INO);
    REQUIRE(rig_reserve(peer, BH__RESERVE__KIND__INODES) == OUTER);
    REQUIRE(rig_reserve(peer, BH__RESERVE__KIND__CHUNKS) == CHUNK);
    Bh__Op *changes[] = {rig_create_op(BH_ROOT_INO, "outer", OUTER, S_IFDIR),
                         rig_create_op(OUTER, "inner", INNER, S_IFDIR),
                         rig_create_op(BH_ROOT_INO, "orphan", ORPHAN, S_IFREG),
                         rig_remove_op("orphan", ORPHAN)};
    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++)
        REQUIRE(!rig_reply(peer, rig_send_mutate(peer, i + 1, changes[i]))->error);
    Bh__Op *writes[] = {rig_write_op(FILE_INO, 0, CHUNK), rig_write_op(FILE_INO, 0, CHUNK + 1),
                        rig_write_op(FILE_INO, 20, CHUNK + 2)};
    REQUIRE(!rig_commit(peer, writes, 1, CHUNK + 1));
    RIG_UPKEEP(peer, PIN, .backup = 1, .life_sec = 1000);
    REQUIRE(!rig_commit(peer, writes + 1, 2, CHUNK + 3));
    sound = rig_download(peer, RIG_UPKEEP(peer, OPEN));
    REQUIRE(!RIG_CALL(peer, LEAVE, Leave, leave)->error);
    struct bh_peer *admin = rig_attach();
    ORDER(admin, SNAPSHOT, .name = "s");
    ORDER(admin, CLONE, .name = "s", .volume = CLONE);
    peer = rig_join('b');
    rig_make_file(peer, "later");
    forked = rig_download(admin, RIG_UPKEEP(admin, OPEN));
    rig_stop();
}

static void teardown(void)
{
    g_bytes_unref(sound);
    g_bytes_unref(forked);
}

/* Of the last pair with that tag and first number: removes it, or flips bits in its value. */
static const struct plant {
    enum bh_flaw flaw;
    enum bh_tag tag;
    uint64_t number;
    int offset;
    uint8_t bits;
} plants[] = {
    {BH_FLAW_RECORD, BH_TAG_FAMILY, 0, IN(family, family), 1},
    {BH_FLAW_RECORD, BH_TAG_VOLUME, 0, REMOVE, 0},
    {BH_FLAW_RECORD, BH_TAG_PROGRESS, 1, REMOVE, 0},
    {BH_FLAW_RECORD, BH_TAG_INODE, FILE_INO, IN(inode, flags), BH_INODE_HAS_XATTRS},
    {BH_FLAW_RECORD, BH_TAG_INODE, FILE_INO, IN(inode, mode) + 1, (S_IFREG ^ S_IFLNK) >> 8},
    {BH_FLAW_ENTRY, BH_TAG_INODE, INNER, REMOVE, 0},
    {BH_FLAW_ENTRY, BH_TAG_INODE, OUTER, IN(inode, entry_count), 2},
    {BH_FLAW_ENTRY, BH_TAG_NAME, OUTER, IN(entry, type) + 1, (S_IFREG ^ S_IFDIR) >> 8},
    {BH_FLAW_COOKIE, BH_TAG_COOKIE, OUTER, REMOVE, 0},
    {BH_FLAW_COOKIE, BH_TAG_NAME, OUTER, REMOVE, 0},
    {BH_FLAW_COOKIE, BH_TAG_COOKIE, OUTER, sizeof(struct bh_entry_record), 1},
    {BH_FLAW_COOKIE, BH_TAG_INODE, OUTER, IN(inode, next_cookie), 1},
    {BH_FLAW_LINK_COUNT, BH_TAG_INODE, FILE_INO, IN(inode, nlink), 2},
    {BH_FLAW_LINK_COUNT, BH_TAG_INODE, OUTER, IN(inode, nlink), 1},
    {BH_FLAW_PARENT, BH_TAG_INODE, INNER, IN(inode, parent), 1},
    {BH_FLAW_PARENT, BH_TAG_INODE, BH_ROOT_INO, REMOVE, 0},
    {BH_FLAW_UNREACHABLE, BH_TAG_NAME, BH_ROOT_INO, REMOVE, 0},
    {BH_FLAW_UNREACHABLE, BH_TAG_NAME, OUTER, IN(entry, ino), 1}, /* a cycle */
    {BH_FLAW_ORPHAN, BH_TAG_ORPHAN, ORPHAN, REMOVE, 0},
    {BH_FLAW_ORPHAN, BH_TAG_INODE, ORPHAN, IN(inode, nlink), 1},
    {BH_FLAW_EXTENT, BH_TAG_INODE, FILE_INO, IN(inode, size), 2},
    {BH_FLAW_EXTENT, BH_TAG_INODE, FILE_INO, IN(inode, allocated_bytes), 1},
    {BH_FLAW_EXTENT, BH_TAG_INODE, FILE_INO, REMOVE, 0},
    {BH_FLAW_EXTENT, BH_TAG_EXTENT, FILE_INO, IN(extent, length), 16}, /* an overlap */
    {BH_FLAW_EXTENT, BH_TAG_EXTENT, FILE_INO, IN(extent, skip) + 2, 1},
    {BH_FLAW_REFERENCE, BH_TAG_REFERENCE, CHUNK + 1, REMOVE, 0},
    {BH_FLAW_REFERENCE, BH_TAG_EXTENT, FILE_INO, REMOVE, 0},
    {BH_FLAW_UNITS, BH_TAG_UNITS, CHUNK + 1, REMOVE, 0},
    {BH_FLAW_UNITS, BH_TAG_UNITS, CHUNK + 1, 0, 2},
    {BH_FLAW_GEOMETRY, BH_TAG_GEOMETRY, CHUNK + 1, REMOVE, 0},
    {BH_FLAW_GEOMETRY, BH_TAG_GEOMETRY, CHUNK + 1, IN(geometry, stored_as), 1},
    {BH_FLAW_GEOMETRY, BH_TAG_RETAINED, CHUNK, IN(retained, geometry.stored_as), 1},
    {BH_FLAW_GEOMETRY, BH_TAG_GEOMETRY, CHUNK + 1, IN(geometry, slots), 3},
    {BH_FLAW_GEOMETRY, BH_TAG_EXTENT, FILE_INO, IN(extent, unit), 1},
    {BH_FLAW_USAGE, BH_TAG_RETAINED, CHUNK, REMOVE, 0},
    {BH_FLAW_USAGE, BH_TAG_VOLUME, 0, IN(volume, live_units), 1},
    {BH_FLAW_USAGE, BH_TAG_VOLUME, 0, IN(volume, inodes), 1},
    {BH_FLAW_USAGE, BH_TAG_UPKEEP, 0, IN(upkeep, retained_units), 2},
    {BH_FLAW_USAGE, BH_TAG_FAMILY, 0, IN(family, held_units), 1},
    {BH_FLAW_USAGE, BH_TAG_MEMBER, RIG_VOLUME, IN(member, own_units), 1},
    {BH_FLAW_EXTENT, BH_TAG_INODE, FILE_INO, IN(inode, extent_count), 1},
    {BH_FLAW_RECORD, BH_TAG_INODE, OUTER, IN(inode, flags), BH_INODE_SEALED},
    {BH_FLAW_SHARE, BH_TAG_GEOMETRY, CHUNK + 1, IN(geometry, held_units), 1},
    {BH_FLAW_SHARE, BH_TAG_GEOMETRY, CHUNK + 1, IN(geometry, held_units), 2},
    {BH_FLAW_SHARE, BH_TAG_GEOMETRY, CHUNK + 1, IN(geometry, owner), 1},
};

static const struct plant plants_among_members[] = {
    {BH_FLAW_MEMBER, BH_TAG_MEMBER, SNAPSHOT, REMOVE, 0},
    {BH_FLAW_MEMBER, BH_TAG_MEMBER, SNAPSHOT, IN(member, kind), 3},
    {BH_FLAW_MEMBER, BH_TAG_MEMBER, SNAPSHOT, IN(member, volume), 64},
    {BH_FLAW_MEMBER, BH_TAG_MEMBER, CLONE, IN(member, kind), 2}, /* it is leaving */
    {BH_FLAW_MEMBER, BH_TAG_MEMBER_NAME, SNAPSHOT, REMOVE, 0},
    {BH_FLAW_MEMBER, BH_TAG_MEMBER_NAME, SNAPSHOT, 0, 0x80},
    {BH_FLAW_MEMBER, BH_TAG_BRANCH, CLONE, REMOVE, 0},
    {BH_FLAW_MEMBER, BH_TAG_BRANCH, CLONE, IN(branch, head), 1},
    {BH_FLAW_USAGE, BH_TAG_MEMBER, SNAPSHOT, IN(member, inodes), 1},
    {BH_FLAW_SHARE, BH_TAG_GEOMETRY, CHUNK + 1, IN(geometry, owned_since), 64}, /* not private */
    {BH_FLAW_SHARE, BH_TAG_GEOMETRY, CHUNK + 1, IN(geometry, first_member), 64},
    {BH_FLAW_REFERENCE, BH_TAG_REFERENCE, CHUNK + 1, REMOVE, 0},
};

static GBytes *plant_in(GBytes *original, const struct plant *plant)
{
    g_autoptr(bh_image_t) image = NULL;
    REQUIRE(bh_image_parse(original, RIG_FAMILY, &image) == 0);
    struct bh_image_pair victim = {0};
    struct bh_image_pair pair;
    for (bool found = bh_image_seek(image, 0, (struct bh_slice){0}, &pair); found;
         found = bh_image_next(image, &pair)) {
        if (*(const uint8_t *)pair.key.data == plant->tag &&
            bh_image_number(&pair, 0) == plant->number)
            victim = pair;
    }
    REQUIRE(victim.place);
    GByteArray *bytes = g_bytes_unref_to_array(g_bytes_ref(original));
    size_t head = sizeof(struct bh_image_pair_header) + victim.key.length;
    if (plant->offset == REMOVE)
        g_byte_array_remove_range(bytes, (guint)victim.place, (guint)(head + victim.value.length));
    else
        bytes->data[victim.place + head + (size_t)plant->offset] ^= plant->bits;
    return g_byte_array_free_to_bytes(bytes);
}

static void find_each(GBytes *original, const struct plant *all, size_t count)
{
    ck_assert_uint_eq(rig_flaws(original), 0);
    for (size_t i = 0; i < count; i++) {
        g_autoptr(GBytes) flawed = plant_in(original, &all[i]);
        ck_assert_msg(rig_flaws(flawed) >> all[i].flaw & 1, "plant %zu of %zu was missed", i,
                      count);
    }
}

START_TEST(each_planted_flaw_is_found)
{
    find_each(sound, plants, G_N_ELEMENTS(plants));
    find_each(forked, plants_among_members, G_N_ELEMENTS(plants_among_members));
}
END_TEST

/* Its key must be the last of the family's database. */
static GBytes *with_pair(struct bh_slice key, size_t value_bytes)
{
    static const uint8_t zeros[sizeof(struct bh_compaction_record)];
    g_autoptr(bh_image_t) image = NULL;
    REQUIRE(bh_image_parse(sound, RIG_FAMILY, &image) == 0);
    const GArray *layers = bh_image_layers(image);
    GByteArray *bytes = bh_image_begin(RIG_FAMILY, (const void *)layers->data, layers->len);
    struct bh_image_pair added = {.key = key, .value = {zeros, value_bytes}};
    struct bh_image_pair pair;
    for (bool found = bh_image_seek(image, 0, (struct bh_slice){0}, &pair); found;
         found = bh_image_next(image, &pair)) {
        if (pair.database && added.key.length) {
            bh_image_add(bytes, &added);
            added.key.length = 0;
        }
        if (*(const uint8_t *)pair.key.data != BH_TAG_UNTIDY)
            bh_image_add(bytes, &pair);
    }
    return g_byte_array_free_to_bytes(bytes);
}

START_TEST(an_entry_of_compaction_may_be_stale_but_not_impossible)
{
    enum {
        HINT = sizeof(struct bh_untidy_record),
        TOTALS = sizeof(struct bh_compaction_record)
    };
    static const struct {
        bool sound;
        uint64_t kind, volume, id, window;
        size_t value_bytes;
    } entries[] = {
        {true, BH_UNTIDY_TOTALS, 0, 0, 0, TOTALS},
        {false, BH_UNTIDY_TOTALS, 0, 0, 0, HINT},
        {false, BH_UNTIDY_TOTALS, 0, 1, 0, TOTALS},
        {true, BH_UNTIDY_WINDOW, RIG_VOLUME, FILE_INO + 9, 77, HINT},
        {false, BH_UNTIDY_WINDOW, RIG_VOLUME, FILE_INO, 0, TOTALS},
        {false, BH_UNTIDY_WINDOW, RIG_VOLUME, FILE_INO, UINT64_MAX, HINT},
        {false, BH_UNTIDY_WINDOW, RIG_VOLUME, UINT64_MAX, 0, HINT},
        {false, BH_UNTIDY_WINDOW, CLONE, FILE_INO, 0, HINT},
        {false, BH_UNTIDY_WINDOW, 0, FILE_INO, 0, HINT},
        {true, BH_UNTIDY_COSTLY, RIG_VOLUME, CHUNK + 9, 0, HINT},
        {false, BH_UNTIDY_COSTLY, RIG_VOLUME, CHUNK, 1, HINT},
        {false, BH_UNTIDY_COSTLY, RIG_VOLUME, CHUNK - 1, 0, HINT},
        {true, BH_UNTIDY_NARROW, 0, CHUNK + 9, 0, HINT},
        {false, BH_UNTIDY_NARROW, RIG_VOLUME, CHUNK, 0, HINT},
        {false, BH_UNTIDY_NARROW, 0, UINT64_MAX, 0, HINT},
        {false, BH_UNTIDY_NARROW + 1, 0, CHUNK, 0, HINT},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(entries); i++) {
        g_autoptr(GBytes) bytes =
            with_pair(BH_KEY(BH_TAG_UNTIDY, entries[i].kind, entries[i].volume, entries[i].id,
                             entries[i].window),
                      entries[i].value_bytes);
        ck_assert_msg(rig_flaws(bytes) == (entries[i].sound ? 0 : 1U << BH_FLAW_RECORD),
                      "entry %zu was misjudged", i);
    }
    g_autoptr(GBytes) short_key = with_pair(BH_KEY(BH_TAG_UNTIDY, BH_UNTIDY_TOTALS), TOTALS);
    ck_assert_uint_eq(rig_flaws(short_key), 1U << BH_FLAW_RECORD);
}
END_TEST

START_TEST(layers_must_descend_from_layers)
{
    static const struct bh_layer pairs[][2] = {{{1, 2, true}, {2, 1, true}},
                                               {{1, 1, true}, {2, 0, true}},
                                               {{1, 0, true}, {2, 3, true}},
                                               {{2, 0, true}, {1, 0, true}}};
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        g_autoptr(GBytes) bytes = g_byte_array_free_to_bytes(bh_image_begin(1, pairs[i], 2));
        ck_assert_int_eq(bh_image_parse(bytes, 1, &(struct bh_image *){0}), -EBADMSG);
    }
}
END_TEST

START_TEST(no_damage_upsets_the_check_and_none_to_a_key_passes)
{
    g_autoptr(bh_image_t) original = NULL;
    ck_assert_int_eq(bh_image_parse(sound, RIG_FAMILY, &original), 0);
    struct bh_image_pair pair;
    for (bool found = bh_image_seek(original, 0, (struct bh_slice){0}, &pair); found;
         found = bh_image_next(original, &pair)) {
        size_t head = sizeof(struct bh_image_pair_header) + pair.key.length;
        /* Nothing else names a backup, what it retains, or what compaction's hints name. */
        uint8_t tag = *(const uint8_t *)pair.key.data;
        bool redundant = tag != BH_TAG_PIN && tag != BH_TAG_RETAINED && tag != BH_TAG_UNTIDY;
        for (size_t i = 0; i < head + pair.value.length; i++) {
            GByteArray *bytes = g_bytes_unref_to_array(g_bytes_ref(sound));
            bytes->data[pair.place + i] ^= 0x80;
            g_autoptr(GBytes) flawed = g_byte_array_free_to_bytes(bytes);
            g_autoptr(bh_image_t) image = NULL;
            bool noticed = bh_image_parse(flawed, RIG_FAMILY, &image) || rig_flaws(flawed);
            if (!noticed && i < head && redundant)
                ck_abort_msg("damage to byte %zu of a pair with tag %c passed", i, tag);
        }
    }
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, each_planted_flaw_is_found);
    tcase_add_test(tests, an_entry_of_compaction_may_be_stale_but_not_impossible);
    tcase_add_test(tests, layers_must_descend_from_layers);
    tcase_add_test(tests, no_damage_upsets_the_check_and_none_to_a_key_passes);
}
