#include "client/core/alias.h"
#include "tests/unit/unit.h"

static uint64_t any_size(GRand *random, int most_bits)
{
    uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
    return bits >> g_rand_int_range(random, 64 - most_bits, 64) ?: 1;
}

START_TEST(each_alias_leads_back_to_its_own_inode)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct bh_aliases aliases;
    bh_aliases_init(&aliases);
    struct bh_original originals[5000];
    uint64_t given[G_N_ELEMENTS(originals)];
    for (size_t i = 0; i < G_N_ELEMENTS(originals); i++) {
        originals[i] = (struct bh_original){any_size(random, 30), any_size(random, 63)};
        given[i] = bh_alias_of(&aliases, originals[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(originals); i++) {
        struct bh_original found = bh_alias_original(&aliases, given[i]);
        ck_assert(bh_is_alias(given[i]) && given[i] != BH_SNAPSHOTS_INO);
        ck_assert(found.snapshot == originals[i].snapshot && found.ino == originals[i].ino);
        ck_assert_uint_eq(bh_alias_of(&aliases, originals[i]), given[i]);
    }
    bh_aliases_clear(&aliases);
}

START_TEST(a_full_table_gets_room_from_deleted_snapshots_and_reuses_no_alias)
{
    const uint64_t high = UINT64_C(1) << 60;
    struct bh_aliases aliases;
    bh_aliases_init(&aliases);
    uint64_t kept = bh_alias_of(&aliases, (struct bh_original){1, high});
    uint64_t dropped = bh_alias_of(&aliases, (struct bh_original){2, high});
    for (uint64_t snapshot = 3; snapshot <= BH_ALIAS_TABLE_MAX; snapshot++)
        bh_alias_of(&aliases, (struct bh_original){snapshot, high});
    struct bh_original late = {BH_ALIAS_TABLE_MAX + 1, high};
    ck_assert(bh_aliases_are_crowded(&aliases) && !bh_alias_of(&aliases, late));
    ck_assert(bh_alias_of(&aliases, (struct bh_original){late.snapshot, 7}));

    g_autoptr(GHashTable) existing = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_hash_table_add(existing, &(uint64_t){1});
    bh_aliases_keep(&aliases, existing);
    ck_assert(!bh_aliases_are_crowded(&aliases) && bh_alias_of(&aliases, late));
    ck_assert_uint_eq(bh_alias_original(&aliases, kept).ino, high);
    ck_assert_uint_eq(bh_alias_original(&aliases, dropped).snapshot, 0);
    bh_aliases_clear(&aliases);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, each_alias_leads_back_to_its_own_inode);
    tcase_add_test(tests, a_full_table_gets_room_from_deleted_snapshots_and_reuses_no_alias);
}
