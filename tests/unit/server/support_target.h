/* A real target in a scratch directory, and shards whose contents follow from their numbers. */
#pragma once

#include "server/target/target.h"
#include "tests/unit/unit.h"

#define FAMILY ((UINT64_C(7) << 32) + 1)

struct shard {
    uint64_t family;
    uint64_t chunk;
    uint32_t units;
    uint32_t variant; /* other contents under the same key */
    uint32_t number;
};

static inline struct shard shard_of(uint64_t chunk, uint32_t units)
{
    return (struct shard){.family = FAMILY, .chunk = chunk, .units = units};
}

struct bench {
    char *root;
    char *path;
    struct bh_target_options options;
    struct bh_target *target;
    struct bh_ring ring;
};

struct pending_write {
    struct bh_shard_write write;
    bool finished;
    int result;
};

struct pending_read {
    struct bh_shard_read read;
    bool finished;
    int result;
};

/* A fixture, so each test has one, open and empty. */
extern struct bench bench;
void bench_set_up(void);
void bench_tear_down(void);

void bench_open(void);
void bench_close(void);
/* Opens a copy of the files as they are now: what the index has not saved is lost. */
void bench_crash(void);
/* The same, but leaves the copy closed. */
void bench_crash_and_stay_down(void);

/* The paths in a directory of the target that end in `suffix`. */
GPtrArray *bench_files(const char *directory, const char *suffix);
char *bench_only_pack(void);
uint64_t bench_allocated_bytes(void);
void remove_tree(const char *path);
void overwrite(const char *path, uint64_t offset, const void *data, size_t length);
void fill(const char *path, uint64_t offset, uint8_t byte, size_t length);

struct bh_record shard_record(struct shard shard);
/* A record with its checksums and units set, for g_aligned_free. */
uint8_t *shard_block(struct shard shard);

void write_prepare(struct pending_write *pending, struct shard shard);
void write_begin(struct pending_write *pending, struct shard shard);
int write_end(struct pending_write *pending);
int put(struct shard shard);

void read_begin(struct pending_read *pending, struct shard shard, uint32_t first, uint32_t count);
/* On success, asserts that the checksums and units are the shard's. */
int read_end(struct pending_read *pending, struct shard shard);
int get(struct shard shard);
/* Reads it whole, and counts the units that a client would reject; or gives the read's errno. */
int count_bad_units(struct shard shard);

void drop(struct shard shard);
