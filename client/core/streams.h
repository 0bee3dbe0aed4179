/* Spots the runs of reads in sequence on one handle, and says how far to read ahead of each. */
#pragma once

#include <stdint.h>

#define BH_STREAMS 8

struct bh_stream {
    uint64_t next; /* where its next read should start */
    uint64_t run_bytes;
    uint64_t used_tick;
};

/* Zero has seen no read. */
struct bh_streams {
    struct bh_stream streams[BH_STREAMS];
    uint64_t tick;
};

/* Notes a read, and returns how many bytes after it are worth fetching; 0 if it looks random. */
uint64_t bh_streams_note(struct bh_streams *streams, uint64_t offset, uint64_t length);
