#include "common/checksum.h"
#include "tests/unit/unit.h"

#include <glib.h>

static uint32_t bit_by_bit(uint32_t state, const uint8_t *data, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        state ^= data[i];
        for (int bit = 0; bit < 8; bit++)
            state = state >> 1 ^ (state & 1 ? 0x82f63b78 : 0);
    }
    return state;
}

START_TEST(crc32c_is_the_standard_one)
{
    ck_assert_uint_eq(bh_crc32c(0, "123456789", 9), 0xe3069283);
    ck_assert_uint_eq(bh_crc32c(bh_crc32c(0, "1234", 4), "56789", 5), 0xe3069283);
    ck_assert_uint_eq(bh_crc32c(7, NULL, 0), 7);
    ck_assert_uint_eq(bh_table_crc("123456789", 2), bh_crc32c(0, "12345678", 8));
}
END_TEST

START_TEST(unit_checksums_are_pinned)
{
    uint8_t unit[BH_UNIT_BYTES];
    for (size_t i = 0; i < sizeof(unit); i++)
        unit[i] = (uint8_t)(i * i >> 3);
    const uint8_t place[16] = {1, 2, 3, 4, 5, 6, 7, 8, 5, 0, 0, 0, 200, 0, 0, 0};
    uint32_t seed = ~bit_by_bit(UINT32_MAX, place, sizeof(place));
    ck_assert_uint_eq(bh_unit_checksum(0x0807060504030201, 5, 200, unit),
                      bit_by_bit(seed, unit, sizeof(unit)));
}
END_TEST

START_TEST(holes_and_misplaced_units_do_not_verify)
{
    static const uint8_t zeros[BH_UNIT_BYTES];
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (uint32_t place = 0; place < 4 * 32 * 256; place++) {
        uint32_t checksum = bh_unit_checksum(place >> 13, place >> 8 & 31, place & 255, zeros);
        ck_assert(checksum && g_hash_table_add(seen, GUINT_TO_POINTER(checksum)));
    }

    /* Run the register backwards to find a place whose own CRC is 0. */
    uint8_t place[12] = {9};
    uint32_t state = UINT32_MAX;
    for (int bit = 0; bit < 32; bit++)
        state = state & 0x80000000 ? (state ^ 0x82f63b78) << 1 | 1 : state << 1;
    uint32_t unit = bit_by_bit(UINT32_MAX, place, sizeof(place)) ^ state;
    ck_assert_uint_eq(bh_unit_checksum(9, 0, unit, zeros), bit_by_bit(1, zeros, sizeof(zeros)));
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, crc32c_is_the_standard_one);
    tcase_add_test(tests, unit_checksums_are_pinned);
    tcase_add_test(tests, holes_and_misplaced_units_do_not_verify);
}
