/*
 * Where the benchmark keeps its files: a new directory of its own, reached through the kernel or
 * through libbulkhead. Failures are negative errnos. Any thread may call, but a queue serves one.
 */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <stdint.h>

/* What may still hold the data when reading begins; from the best case to the worst. */
enum bh_warmth {
    BH_WARMTH_COLD,
    BH_WARMTH_UNKNOWN, /* not the page cache, but the file system may have caches of its own */
    BH_WARMTH_WARM,
};

enum bh_access {
    BH_ACCESS_CREATE,
    BH_ACCESS_READ,
    BH_ACCESS_DIRECT, /* reads, with O_DIRECT where there is such a thing */
    BH_ACCESS_MAP,    /* reads, by copying out of a mapping */
};

struct bh_bench_store_file {
    enum bh_access access; /* set these two before opening; DIRECT may become READ */
    uint64_t size_bytes;
    int fd;
    void *handle; /* the mapping, or the library's file */
};

/* A write if the file is being created, and otherwise a read. */
struct bh_bench_transfer {
    struct bh_bench_store_file *file;
    char *buffer;
    uint64_t length;
    uint64_t offset;
    int64_t result; /* from a queue: the bytes moved, or the failure */
};

struct bh_bench_store {
    const struct bh_bench_store_ops *ops;
    char *directory;
    uint64_t free_bytes; /* at the start; UINT64_MAX if not known */
};

struct bh_bench_store_ops {
    int (*open)(struct bh_bench_store *store, const char *name, struct bh_bench_store_file *file);
    int (*close)(struct bh_bench_store_file *file);
    /* Returns the bytes moved, which may be too few. */
    int64_t (*transfer)(const struct bh_bench_transfer *transfer);
    int (*sync_file)(struct bh_bench_store_file *file);
    int (*sync_names)(struct bh_bench_store *store);
    int (*unlink)(struct bh_bench_store *store, const char *name);

    /* To empty the caches, with no file open: the first once, then the second for each file. */
    int (*chill)(struct bh_bench_store *store, struct bh_error *error);
    /* Returns an enum bh_warmth. */
    int (*chill_file)(struct bh_bench_store *store, const char *name, uint64_t size_bytes);

    int (*queue_open)(struct bh_bench_store *store, unsigned depth, void **queue,
                      struct bh_error *error);
    /*
     * Starts the first `count` of `batch`, waits until some transfer has ended, and puts those that
     * have in `batch`, which has room for the queue's depth. Returns how many.
     */
    int (*queue_turn)(void *queue, struct bh_bench_transfer **batch, unsigned count);
    void (*queue_close)(void *queue);

    /* Removes the directory, which must be empty, and frees the store whatever the result. */
    int (*destroy)(struct bh_bench_store *store);
};

/* Each makes the directory `name` in `parent`, and fails if it exists. */
int bh_bench_store_on_path(const char *parent, const char *name, struct bh_bench_store **store,
                           struct bh_error *error);

struct bh_bench_store_volume {
    const char *name;
    const char *config;   /* may be NULL */
    const char *key_file; /* may be NULL */
};

int bh_bench_store_on_library(const struct bh_bench_store_volume *volume, const char *parent,
                              const char *name, struct bh_bench_store **store,
                              struct bh_error *error);

/* Words the failure `code` to `verb` the file `name` in `directory`, and returns it. */
int bh_bench_store_fail(struct bh_error *error, int code, const char *verb, const char *directory,
                        const char *name);
