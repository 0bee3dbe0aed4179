#include "server/target/recent.h"
#include "tests/unit/unit.h"

#include <glib.h>

/* Keys that differ in one field only, many of which share a place. */
START_TEST(an_entry_is_found_only_under_its_own_key_and_stamp)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct bh_recent *recent = bh_recent_new();
    struct bh_index_shard entry = {0};
    ck_assert(!bh_recent_find(recent, &(struct bh_shard_key){0}, 0, &entry));
    int found = 0;
    for (int i = 0; i < 5000; i++) {
        struct bh_shard_key key = {.family = 1024UL * g_rand_boolean(random),
                                   .chunk = 512UL * g_rand_int_range(random, 0, 4),
                                   .shard = g_rand_boolean(random)};
        uint64_t stamp = g_rand_boolean(random);
        uint64_t mark = key.family << 32 | key.chunk << 2 | key.shard << 1 | stamp;
        if (bh_recent_find(recent, &key, stamp, &entry)) {
            ck_assert(entry.offset == mark);
            found++;
        } else {
            bh_recent_add(recent, &key, stamp, &(struct bh_index_shard){.offset = mark});
        }
    }
    ck_assert_int_gt(found, 100);
    bh_recent_free(recent);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, an_entry_is_found_only_under_its_own_key_and_stamp);
}
