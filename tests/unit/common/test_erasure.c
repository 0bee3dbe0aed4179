#include "common/erasure.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

#define LENGTH 192

struct stripe {
    uint8_t bytes[32][LENGTH];
    uint8_t *shards[32];
};

static void encode(struct stripe *stripe, uint32_t k, uint32_t m)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(k * 32 + m);
    for (size_t shard = 0; shard < 32; shard++) {
        stripe->shards[shard] = stripe->bytes[shard];
        for (size_t i = 0; i < LENGTH; i++)
            stripe->bytes[shard][i] = (uint8_t)g_rand_int(random);
    }
    bh_erasure_encode(k, m, LENGTH, stripe->shards);
}

static bool survives(struct stripe *stripe, uint32_t k, uint32_t m, uint32_t lost)
{
    struct stripe rebuilt = {0};
    for (size_t shard = 0; shard < k + m; shard++)
        rebuilt.shards[shard] = lost >> shard & 1 ? rebuilt.bytes[shard] : stripe->bytes[shard];
    bh_erasure_decode(k, m, LENGTH, rebuilt.shards, (uint32_t)((1ULL << (k + m)) - 1) & ~lost,
                      lost);
    for (size_t shard = 0; shard < k + m; shard++) {
        if (memcmp(rebuilt.shards[shard], stripe->bytes[shard], LENGTH) != 0)
            return false;
    }
    return true;
}

START_TEST(unsafe_codes_are_refused)
{
    static const uint32_t good[][2] = {{1, 1}, {1, 31}, {3, 29}, {4, 21}, {5, 5}, {21, 4}, {29, 3}};
    static const uint32_t bad[][2] = {{0, 2}, {4, 0},  {4, 22}, {5, 6},
                                      {6, 5}, {22, 4}, {30, 3}, {UINT32_MAX, 2}};
    struct bh_error error;
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++)
        ck_assert_int_eq(bh_erasure_check(good[i][0], good[i][1], &error), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        ck_assert_int_eq(bh_erasure_check(bad[i][0], bad[i][1], &error), -EINVAL);
        ck_assert_ptr_nonnull(strstr(error.text, "; use at "));
    }
}
END_TEST

START_TEST(the_first_parities_are_those_of_raid6)
{
    struct stripe stripe;
    encode(&stripe, 10, 3);
    for (size_t i = 0; i < LENGTH; i++) {
        uint8_t p = 0;
        uint8_t q = 0;
        for (int shard = 9; shard >= 0; shard--) {
            p ^= stripe.bytes[shard][i];
            q = (uint8_t)(q << 1 ^ (q & 0x80 ? 0x1d : 0)) ^ stripe.bytes[shard][i];
        }
        ck_assert(p == stripe.bytes[10][i] && q == stripe.bytes[11][i]);
    }
}
END_TEST

/* Every loss for codes of up to ten shards, and a sample of the worst for all wider ones. */
START_TEST(safe_codes_survive_their_losses)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (uint32_t k = 1; k < 32; k++) {
        for (uint32_t m = 1; !bh_erasure_check(k, m, NULL); m++) {
            struct stripe stripe;
            encode(&stripe, k, m);
            for (uint32_t lost = 0; k + m <= 10 && lost < 1U << (k + m); lost++) {
                if ((uint32_t)__builtin_popcount(lost) <= m)
                    ck_assert(survives(&stripe, k, m, lost));
            }
            for (int round = 0; round < 10; round++) {
                uint32_t lost = 0;
                while ((uint32_t)__builtin_popcount(lost) < m)
                    lost |= 1U << g_rand_int_range(random, 0, (int32_t)(k + m));
                ck_assert(survives(&stripe, k, m, lost));
            }
        }
    }
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, unsafe_codes_are_refused);
    tcase_add_test(tests, the_first_parities_are_those_of_raid6);
    tcase_add_test(tests, safe_codes_survive_their_losses);
}
