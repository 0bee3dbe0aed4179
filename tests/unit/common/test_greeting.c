#include "common/greeting.h"
#include "common/unknown_fields.h"
#include "proto/control.pb-c.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <string.h>

START_TEST(both_ends_take_the_highest_version_in_common)
{
    static const struct {
        struct bh_versions first, second;
        uint16_t agreed;
    } cases[] = {{{1, 1}, {1, 1}, 1}, {{1, 1}, {1, 2}, 1}, {{1, 2}, {1, 2}, 2}, {{1, 2}, {2, 3}, 2},
                 {{1, 9}, {3, 4}, 4}, {{1, 1}, {2, 3}, 0}, {{1, 2}, {2, 1}, 0}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ck_assert_uint_eq(bh_versions_agree(cases[i].first, cases[i].second), cases[i].agreed);
        ck_assert_uint_eq(bh_versions_agree(cases[i].second, cases[i].first), cases[i].agreed);
    }
}

START_TEST(a_greeting_may_grow_and_its_release_stays_text)
{
    static const char longer[48] = "\1\0\7\0"
                                   "2.0\33[2J";
    struct bh_greeting greeting;
    ck_assert(bh_greeting_parse(longer, sizeof longer, &greeting));
    ck_assert_uint_eq(greeting.version, MIN(bh_this_release.control.newest, 7));
    ck_assert_str_eq(greeting.release, "2.0??2J");
    ck_assert(!bh_greeting_parse(longer, sizeof(struct bh_wire_greeting) - 1, &greeting));

    struct bh_wire_greeting wire = bh_greeting_own();
    memset(wire.release, 'x', sizeof wire.release);
    ck_assert(bh_greeting_parse(&wire, sizeof wire, &greeting));
    ck_assert_uint_eq(strlen(greeting.release), BH_RELEASE_MAX_BYTES);
    wire.newest_version = 0;
    ck_assert(!bh_greeting_parse(&wire, sizeof wire, &greeting));
    wire.oldest_version = 0;
    ck_assert(!bh_greeting_parse(&wire, sizeof wire, &greeting));
}

START_TEST(unknown_fields_are_found_and_dropped_at_any_depth)
{
    /* A NodeReport with two targets; the second has `failed`, and then a field 100. */
    static const uint8_t packed[] = {0x1a, 9, 0x1a, 0, 0x1a, 5, 0x30, 1, 0xa0, 6, 1};
    Bh__Request *request = bh__request__unpack(NULL, sizeof packed, packed);
    ck_assert(bh_unknown_fields_found(&request->base));
    bh_unknown_fields_drop(&request->base);
    ck_assert(!bh_unknown_fields_found(&request->base));
    ck_assert(request->node_report->targets[1]->failed);
    ck_assert_uint_eq(bh__request__get_packed_size(request), sizeof packed - 3);
    bh__request__free_unpacked(request, NULL);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, both_ends_take_the_highest_version_in_common);
    tcase_add_test(tests, a_greeting_may_grow_and_its_release_stays_text);
    tcase_add_test(tests, unknown_fields_are_found_and_dropped_at_any_depth);
}
