#include "tools/cli/bench/workload.h"

#include "common/size.h"

#include <glib.h>

const struct bh_workload bh_workloads[BH_WORKLOAD_COUNT] = {
    {"checkpoint", BH_FILES_RANKS, BH_ACCESS_CREATE, false, 2, 4 * BH_MIB},
    {"weight-load", BH_FILES_RANKS, BH_ACCESS_READ, false, 2, 4 * BH_MIB},
    {"weight-map", BH_FILES_RANKS, BH_ACCESS_MAP, true, 2, 4 * BH_MIB},
    {"kv-cache", BH_FILES_RANKS, BH_ACCESS_DIRECT, true, 8, 128 * BH_KIB},
    {"data-loader", BH_FILES_SAMPLES, BH_ACCESS_READ, true, 8, 128 * BH_KIB},
};

const struct bh_workload bh_workload_inference = {
    "inference", BH_FILES_RANKS, BH_ACCESS_DIRECT, true, 16, 128 * BH_KIB};
const struct bh_workload bh_workload_storm = {
    "metadata-storm", BH_FILES_SAMPLES, BH_ACCESS_CREATE, false, 4, 0};

const struct bh_workload *bh_workload_writer(enum bh_file_kind kind)
{
    static const struct bh_workload unpack = {"unpack", BH_FILES_SAMPLES, BH_ACCESS_CREATE, false,
                                              4,        4 * BH_MIB};
    return kind == BH_FILES_SAMPLES ? &unpack : &bh_workloads[0];
}

bool bh_bench_job_place(const struct bh_bench_job *job, const struct bh_pattern *pattern,
                        uint64_t round, unsigned thread, uint64_t step, struct bh_place *place)
{
    uint64_t file_blocks = (job->files.file_bytes + job->block_bytes - 1) / job->block_bytes;
    uint64_t all_blocks = file_blocks * job->files.count;
    uint64_t block =
        job->workload->shuffled
            ? step * job->threads + thread
            : (step / file_blocks * job->threads + thread) * file_blocks + step % file_blocks;
    if (block >= all_blocks)
        return false;
    if (job->workload->shuffled)
        block = bh_pattern_shuffle(pattern, round, block, all_blocks);
    place->file = block / file_blocks;
    place->offset = block % file_blocks * job->block_bytes;
    place->length = MIN(job->block_bytes, job->files.file_bytes - place->offset);
    return true;
}
