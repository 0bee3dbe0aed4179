#include "common/stripe.h"
#include "server/qos/toll.h"
#include "tests/unit/unit.h"

#include <endian.h>

static struct bh_served price_of_chunk(uint32_t units, uint8_t data_shards, uint8_t claimed_parity,
                                       uint32_t parity_shards)
{
    struct bh_served total = {0};
    for (uint32_t shard = 0; shard < data_shards + parity_shards; shard++) {
        struct bh_wire_request request = {.op = BH_WIRE_WRITE,
                                          .chunk_units = htole32(units),
                                          .shard = shard,
                                          .data_shards = data_shards,
                                          .parity_shards = claimed_parity};
        struct bh_served served = bh_toll_price(&request, parity_shards);
        total.bytes += served.bytes;
        total.milliops += served.milliops;
    }
    return total;
}

START_TEST(a_chunks_shards_add_up_to_it_whatever_parity_they_claim)
{
    for (uint32_t units = 1; units <= 1024; units += 31) {
        for (uint32_t data_shards = 1; data_shards <= bh_stripe_data_shards(units, 12);
             data_shards++) {
            struct bh_served honest = price_of_chunk(units, data_shards, _i, _i);
            struct bh_served inflated = price_of_chunk(units, data_shards, 20, _i);
            bh_assert(honest.bytes == (uint64_t)units * BH_UNIT_BYTES && honest.milliops == 1000);
            bh_assert(inflated.bytes == honest.bytes && inflated.milliops == honest.milliops);
        }
    }
}

START_TEST(a_small_chunk_is_no_cheaper_for_claiming_many_data_shards)
{
    struct bh_wire_request request = {
        .op = BH_WIRE_WRITE, .chunk_units = htole32(1), .data_shards = 30, .parity_shards = 2};
    struct bh_served served = bh_toll_price(&request, 2);
    ck_assert(served.bytes >= BH_UNIT_BYTES / 3 && served.milliops >= 1000 / 3);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, a_small_chunk_is_no_cheaper_for_claiming_many_data_shards);
    tcase_add_loop_test(tests, a_chunks_shards_add_up_to_it_whatever_parity_they_claim, 1, 5);
}
