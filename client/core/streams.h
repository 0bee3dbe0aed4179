/* Spots the runs of reads in sequence on one handle, and says how far to read ahead of each. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BH_STREAMS 32

/* What read-ahead remembers of a stream. Zero at first. */
struct bh_lookout {
    uint64_t offset; /* before which it has seen to everything */
    uint64_t
        reach_bytes;   /* as far as a stream's share of buffers goes in this file; 0 if unknown */
    uint64_t since_ms; /* when it last started from the reader's position */
};

struct bh_stream {
    uint64_t next; /* where its next read should start */
    uint64_t run_bytes;
    uint64_t used_tick;
    uint64_t due; /* a read that ends here or later looks ahead again; 0 until the first has */
    uint64_t first_tick;
    struct bh_lookout lookout;
};

/* Zero has seen no read. */
struct bh_streams {
    struct bh_stream streams[BH_STREAMS];
    uint64_t tick;
};

struct bh_outlook {
    bool streaming;       /* else the read looks random */
    uint64_t ahead_bytes; /* after it, that are worth fetching now */
    uint64_t first_tick;  /* of its stream */
    struct bh_lookout lookout;
};

struct bh_outlook bh_streams_note(struct bh_streams *streams, uint64_t offset, uint64_t length);
/* Keeps the lookout for the stream's next outlook. */
void bh_streams_looked(struct bh_streams *streams, const struct bh_outlook *outlook);
