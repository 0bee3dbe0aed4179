/* Flaws, planted in the image of a real family. */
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

static GBytes *sound;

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
    rig_stop();
}

static void teardown(void)
{
    g_bytes_unref(sound);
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
    {BH_FLAW_GEOMETRY, BH_TAG_GEOMETRY, CHUNK, REMOVE, 0},
    {BH_FLAW_GEOMETRY, BH_TAG_GEOMETRY, CHUNK + 1, IN(geometry, slots), 3},
    {BH_FLAW_GEOMETRY, BH_TAG_EXTENT, FILE_INO, IN(extent, unit), 1},
    {BH_FLAW_GEOMETRY, BH_TAG_RETAINED, CHUNK, REMOVE, 0},
    {BH_FLAW_USAGE, BH_TAG_VOLUME, 0, IN(volume, live_units), 1},
    {BH_FLAW_USAGE, BH_TAG_VOLUME, 0, IN(volume, inodes), 1},
    {BH_FLAW_USAGE, BH_TAG_UPKEEP, 0, IN(upkeep, retained_units), 2},
};

static GBytes *plant_in(const struct bh_image *image, const struct plant *plant)
{
    struct bh_image_pair victim = {0};
    struct bh_image_pair pair;
    for (bool found = bh_image_seek(image, 0, (struct bh_slice){0}, &pair); found;
         found = bh_image_next(image, &pair)) {
        if (*(const uint8_t *)pair.key.data == plant->tag &&
            bh_image_number(&pair, 0) == plant->number)
            victim = pair;
    }
    REQUIRE(victim.place);
    GByteArray *bytes = g_bytes_unref_to_array(g_bytes_ref(sound));
    size_t head = sizeof(struct bh_image_pair_header) + victim.key.length;
    if (plant->offset == REMOVE)
        g_byte_array_remove_range(bytes, (guint)victim.place, (guint)(head + victim.value.length));
    else
        bytes->data[victim.place + head + (size_t)plant->offset] ^= plant->bits;
    return g_byte_array_free_to_bytes(bytes);
}

START_TEST(each_planted_flaw_is_found)
{
    ck_assert_uint_eq(rig_flaws(sound), 0);
    g_autoptr(bh_image_t) image = NULL;
    ck_assert_int_eq(bh_image_parse(sound, RIG_FAMILY, &image), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(plants); i++) {
        g_autoptr(GBytes) flawed = plant_in(image, &plants[i]);
        ck_assert_msg(rig_flaws(flawed) >> plants[i].flaw & 1, "plant %zu was missed", i);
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
        /* Nothing else names a backup. */
        bool redundant = *(const uint8_t *)pair.key.data != BH_TAG_PIN;
        for (size_t i = 0; i < head + pair.value.length; i++) {
            GByteArray *bytes = g_bytes_unref_to_array(g_bytes_ref(sound));
            bytes->data[pair.place + i] ^= 0x80;
            g_autoptr(GBytes) flawed = g_byte_array_free_to_bytes(bytes);
            g_autoptr(bh_image_t) image = NULL;
            bool noticed = bh_image_parse(flawed, RIG_FAMILY, &image) || rig_flaws(flawed);
            REQUIRE(noticed || i >= head || !redundant);
        }
    }
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, each_planted_flaw_is_found);
    tcase_add_test(tests, no_damage_upsets_the_check_and_none_to_a_key_passes);
}
