/* Spots the runs of reads in sequence on one handle, and says how far to read ahead of each. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BH_STREAMS 32

struct bh_stream {
    uint64_t next; /* where its next read should start */
    uint64_t run_bytes;
    uint64_t used_tick;
    uint64_t due; /* a read that ends here or later looks ahead again; 0 until the first has */
};

/* Zero has seen no read. */
struct bh_streams {
    struct bh_stream streams[BH_STREAMS];
    uint64_t tick;
};

struct bh_outlook {
    bool streaming;       /* else the read looks random */
    uint64_t ahead_bytes; /* after it, that are worth fetching now */
};

struct bh_outlook bh_streams_note(struct bh_streams *streams, uint64_t offset, uint64_t length);
