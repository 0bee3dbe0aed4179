/* Grants of space, against a StorageSet whose reports lag. */
#include "common/op.h"
#include "mds/family/space.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <glib.h>

#define CLIENTS 12
#define STEP_MS 50
#define LAG_STEPS 30
#define CAPACITY_BYTES (UINT64_C(1) << 30)
#define WRITE_BYTES (1U << 20)

struct writer {
    struct bh_promise promise;
    uint64_t left_bytes;
    uint64_t taken_bytes;
    uint64_t until_ms;
    bool refused;
};

static bool write_once(struct writer *writer, uint32_t set, uint64_t free_bytes, uint64_t now_ms)
{
    if (writer->left_bytes < WRITE_BYTES || now_ms >= writer->until_ms) {
        Bh__Reserve request = BH__RESERVE__INIT;
        request.least_bytes = WRITE_BYTES;
        request.wanted_bytes = 4 * writer->taken_bytes;
        request.stored_bytes = writer->taken_bytes;
        int64_t granted = bh_space_grant(set, free_bytes, &request, &writer->promise, now_ms);
        writer->refused = granted == -ENOSPC;
        writer->left_bytes = (uint64_t)MAX(granted, 0);
        writer->taken_bytes = 0;
        writer->until_ms = now_ms + BH_SPACE_GRANT_MS;
    }
    if (writer->left_bytes < WRITE_BYTES)
        return false;
    writer->left_bytes -= WRITE_BYTES;
    writer->taken_bytes += WRITE_BYTES;
    return true;
}

START_TEST(writers_fill_a_set_but_never_overfill_it)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    struct writer writers[CLIENTS] = {0};
    uint64_t reported[LAG_STEPS] = {0};
    uint64_t used_bytes = 0;
    for (uint64_t step = 0; step < 4000; step++) {
        uint64_t free_bytes = CAPACITY_BYTES - reported[step % LAG_STEPS];
        struct writer *writer = &writers[g_rand_int_range(random, 0, CLIENTS)];
        for (int burst = g_rand_int_range(random, 1, 2 << _i % 8); burst > 0; burst--)
            used_bytes +=
                write_once(writer, (uint32_t)_i, free_bytes, 1000 + step * STEP_MS) * WRITE_BYTES;
        ck_assert_uint_le(used_bytes, CAPACITY_BYTES);
        reported[step % LAG_STEPS] = used_bytes;
    }
    ck_assert_uint_eq(used_bytes, CAPACITY_BYTES);
    for (int i = 0; i < CLIENTS; i++)
        ck_assert(writers[i].refused);
}

START_TEST(a_client_cannot_claim_more_than_it_was_promised)
{
    Bh__Reserve request = BH__RESERVE__INIT;
    request.stored_bytes = request.buffered_bytes = UINT64_MAX;
    struct bh_promise liar = {0};
    for (int i = 0; i < 10; i++)
        ck_assert_int_eq(bh_space_grant(99, CAPACITY_BYTES, &request, &liar, 1000), 1);
    request = (Bh__Reserve)BH__RESERVE__INIT;
    request.least_bytes = WRITE_BYTES;
    ck_assert_int_eq(bh_space_grant(99, 2 * WRITE_BYTES, &request, &(struct bh_promise){0}, 1000),
                     WRITE_BYTES);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, writers_fill_a_set_but_never_overfill_it, 1, 25);
    tcase_add_test(tests, a_client_cannot_claim_more_than_it_was_promised);
}
