#include "tests/power/bench.h"

#include "common/checksum.h"
#include "common/log.h"
#include "server/target/internal.h"
#include "tests/power/recorder.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#define PACK_BYTES (160 * BH_KIB)
#define FAMILIES 2
#define FENCED_GROUP ((struct bh_group_key){0, 9})

static _Alignas(BH_UNIT_BYTES) uint8_t room[(BH_SHARD_MAX_UNITS + 1) * BH_UNIT_BYTES];

struct sending {
    struct bh_shard_write write;
    struct bench *bench;
    uint32_t shard;
};

struct reading {
    struct bh_shard_read read;
    int result;
};

static uint32_t units_of(uint32_t shard)
{
    if (shard == SHARDS - 1)
        return BH_SHARD_MAX_UNITS;
    return shard % 16 == 15 ? 24 : 1 + shard % 3;
}

static struct bh_record record_of(uint32_t shard)
{
    return (struct bh_record){.key = {1 + shard / 32 % FAMILIES, 100 + shard, shard % 6},
                              .shape = {.chunk_units = htole32(4 * units_of(shard)),
                                        .shard_units = htole32(units_of(shard)),
                                        .data_shards = 4,
                                        .parity_shards = 2,
                                        .slots = {0, 1, 2, 3, 4, 5}},
                              .map_epoch = 1};
}

/* Its record, with checksums and units set. */
static const uint8_t *block_of(uint32_t shard)
{
    static uint8_t *blocks[SHARDS + 1];
    if (blocks[shard])
        return blocks[shard];
    uint32_t units = units_of(shard);
    struct bh_shard_key key = record_of(shard).key;
    uint8_t *block = g_malloc0(bh_record_bytes(units));
    g_autoptr(GRand) random = g_rand_new_with_seed(shard);
    for (uint32_t unit = 0; unit < units; unit++) {
        uint32_t *words = (void *)(block + bh_record_bytes(unit));
        for (size_t i = 0; i < BH_UNIT_BYTES / sizeof *words; i++)
            words[i] = g_rand_int(random);
        __le32 checksum = htole32(bh_unit_checksum(key.chunk, key.shard, unit, words));
        memcpy(block + bh_record_table_offset(units - unit), &checksum, sizeof checksum);
    }
    return blocks[shard] = block;
}

bool bench_open(struct bench *bench, const char *directory)
{
    *bench = (struct bench){.cache = rocksdb_cache_create_lru(BH_MIB)};
    for (uint32_t i = 0; i < RINGS; i++)
        bh_assert(bh_ring_init(&bench->rings[i], i, NULL) == 0);
    g_autofree char *path = g_build_filename(directory, "target", NULL);
    struct bh_target_options options = {.pack_bytes = PACK_BYTES, .cache = bench->cache};
    struct bh_error error;
    if (bh_target_open(path, &options, &bench->target, &error) == 0)
        return !bh_target_usage(bench->target).failed;
    bh_log_error("%s", error.text);
    return false;
}

void bench_close(struct bench *bench)
{
    bench_settle(bench);
    bh_target_close(g_steal_pointer(&bench->target));
    for (uint32_t i = 0; i < RINGS; i++)
        bh_ring_clear(&bench->rings[i]);
    rocksdb_cache_destroy(bench->cache);
}

void bench_bind(struct bench *bench)
{
    static const uint8_t realm[] = "a realm";
    if (bh_target_bind(bench->target, realm, sizeof realm, NULL) == 0)
        recorder_promise(EVENT_BOUND, 0);
    else
        bench->refusals++;
}

static void on_written(struct bh_shard_write *write, int result)
{
    struct sending *sending = BH_OWNER(write, struct sending, write);
    if (result == 0)
        recorder_promise(EVENT_ACKNOWLEDGED, sending->shard);
    else
        sending->bench->refusals++;
    sending->bench->in_flight[sending->shard]--;
    g_aligned_free(write->block);
    g_free(sending);
}

void bench_send(struct bench *bench, uint32_t shard, uint32_t ring)
{
    size_t length_bytes = bh_record_bytes(units_of(shard));
    uint8_t *block = g_aligned_alloc(1, length_bytes, BH_UNIT_BYTES);
    memcpy(block, block_of(shard), length_bytes);
    struct sending *sending = g_new(struct sending, 1);
    *sending = (struct sending){
        {.record = record_of(shard), .block = block, .done = on_written}, bench, shard};
    bench->in_flight[shard]++;
    recorder_promise(EVENT_SENT, shard);
    bh_target_write(bench->target, &bench->rings[ring], &sending->write);
}

void bench_delete(struct bench *bench, uint64_t shards)
{
    for (uint64_t family = 1; family <= FAMILIES; family++) {
        uint32_t numbers[SHARDS];
        uint64_t chunks[SHARDS];
        size_t count = 0;
        for (uint32_t shard = 0; shard < SHARDS; shard++) {
            if (!(shards >> shard & 1) || record_of(shard).key.family != family)
                continue;
            while (bench->in_flight[shard] > 0)
                bench_turn(bench);
            numbers[count] = shard;
            chunks[count++] = record_of(shard).key.chunk;
            recorder_promise(EVENT_DELETING, shard);
        }
        int rc = bh_target_delete(bench->target, family, chunks, count);
        bench->refusals += rc < 0;
        for (size_t i = 0; rc == 0 && i < count; i++)
            recorder_promise(EVENT_DELETED, numbers[i]);
    }
}

uint64_t bench_fence_epoch(struct bench *bench)
{
    return bh_fences_find(bench->target, FENCED_GROUP).live.epoch;
}

void bench_fence(struct bench *bench)
{
    uint64_t epoch = bench_fence_epoch(bench) + 1;
    bh_target_fence(bench->target, FENCED_GROUP, epoch, epoch);
    if (bh_target_store_fences(bench->target) == 0)
        recorder_promise(EVENT_FENCED, epoch);
    else
        bench->refusals++;
}

void bench_rot(struct bench *bench, uint32_t shard)
{
    struct bh_shard_key key = record_of(shard).key;
    struct bh_index_shard entry;
    bh_assert(bh_index_find(bench->target->index, &key, &entry) == 0);
    char name[BH_PACK_NAME_BYTES];
    bh_pack_name(key.family, le64toh(entry.pack), name);

    recorder_promise(EVENT_ROTTING, shard);
    int fd = openat(bench->target->packs_fd, name, O_WRONLY | O_CLOEXEC);
    bh_assert(pwrite(fd, "rot", 3, le64toh(entry.offset) + BH_RECORD_BLOCK_BYTES) == 3);
    fsync(fd);
    close(fd);
}

void bench_condemn(struct bench *bench, uint32_t shard)
{
    struct bh_shard_key key = record_of(shard).key;
    bench->refusals += bh_target_verify(bench->target, &key, room) != -EBADMSG ||
                       bh_target_save(bench->target) < 0;
}

bool bench_turn(struct bench *bench)
{
    bool busy = false;
    for (uint32_t i = 0; i < RINGS; i++) {
        if (bench->rings[i].pending == 0)
            continue;
        bh_ring_turn(&bench->rings[i]);
        busy = true;
    }
    return busy;
}

void bench_settle(struct bench *bench)
{
    while (bench_turn(bench))
        ;
}

static void on_read(struct bh_shard_read *read, int result)
{
    BH_OWNER(read, struct reading, read)->result = result;
}

enum finding bench_read(struct bench *bench, uint32_t shard)
{
    uint8_t *block = room;
    struct bh_record record = record_of(shard);
    struct reading reading = {
        {.key = record.key, .unit_count = units_of(shard), .block = block, .done = on_read}, 1};
    bh_target_read(bench->target, &bench->rings[0], &reading.read);
    bench_settle(bench);
    if (reading.result != 0)
        return reading.result == -ENOENT ? FOUND_NOTHING : FOUND_ERROR;

    enum finding finding = FOUND_WHOLE;
    for (uint32_t unit = 0; unit < units_of(shard); unit++) {
        size_t start = bh_record_bytes(unit);
        if (!bh_record_unit_intact(&record, block, unit))
            finding = FOUND_DAMAGED;
        else if (memcmp(block + start, block_of(shard) + start, BH_UNIT_BYTES) != 0)
            return FOUND_WRONG;
    }
    return finding;
}
