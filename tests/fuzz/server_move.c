/* A compaction job from the MDS: changes to a good one, which reach past the first checks. */
#include "common/log.h"
#include "server/compact/move.h"

#define SOURCES 2
#define RUNS 3
#define MAX_UNITS 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct bh_move move;
    static uint8_t buffer[MAX_UNITS * BH_UNIT_BYTES];
    struct {
        uint32_t runs[RUNS][3];
        uint32_t sources[SOURCES][3];
        uint8_t slots[BH_STRIPE_MAX_SHARDS];
    } numbers = {{{1, 0, 8}, {0, 3, 2}, {1, 20, 12}}, {{1, 8, 1}, {2, 32, 1}}, {0, 1, 2}};
    for (size_t i = 0; i + 1 < size; i += 2)
        ((uint8_t *)&numbers)[data[i] % sizeof numbers] = data[i + 1];

    Bh__Chunk chunks[SOURCES], *sources[SOURCES];
    for (size_t i = 0; i < SOURCES; i++) {
        bh__chunk__init(sources[i] = &chunks[i]);
        chunks[i].id = numbers.sources[i][0];
        chunks[i].units = numbers.sources[i][1];
        chunks[i].data_shards = numbers.sources[i][2];
        chunks[i].slots = (ProtobufCBinaryData){3, numbers.slots};
    }
    Bh__CompactRun parts[RUNS], *runs[RUNS];
    for (size_t i = 0; i < RUNS; i++) {
        bh__compact_run__init(runs[i] = &parts[i]);
        parts[i].source = numbers.runs[i][0];
        parts[i].unit = numbers.runs[i][1];
        parts[i].units = numbers.runs[i][2];
    }
    Bh__CompactJob job = {
        .chunk = 9, .n_sources = SOURCES, .sources = sources, .n_runs = RUNS, .runs = runs};
    if (bh_move_prepare(&move, &job, buffer, MAX_UNITS) < 0)
        return 0;
    uint64_t units = 0;
    for (const struct bh_stripe_range *run = move.runs; run < move.runs + RUNS; run++) {
        bh_assert((uint64_t)run->first_unit + run->unit_count <= run->geometry->units);
        bh_assert((size_t)((uint8_t *)run->units - buffer) / BH_UNIT_BYTES + run->unit_count <=
                  move.written.units);
        units += run->unit_count;
    }
    bh_assert(units == move.written.units && units <= MAX_UNITS);
    return 0;
}
