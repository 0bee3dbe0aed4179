/*
 * The parts of `bulkhead warm`. The client keeps names, attributes and extents, and the kernel's
 * page cache keeps the data. Either may push out what was fetched, so all is checked at the end.
 */
#pragma once

#include "tools/cli/import/commands.h"
#include "tools/cli/import/meter.h"
#include "tools/cli/import/tree.h"

/* As BH_XATTR_CACHE. */
enum {
    BH_WARM_NOW,
    BH_WARM_TRIMMED,
    BH_WARM_OVER,
    BH_WARM_NUMBERS
};

struct bh_warm_mount {
    dev_t device;
    int fd; /* of anything on it */
    uint64_t session[2];
    uint64_t first_tick;
    uint64_t trimmed_tick; /* at the end */
    _Atomic bool full;     /* what was warmed is being pushed out */
    bool lost;             /* its client was replaced or evicted */
};

/* No more of these exist than the clients' caches hold, and a few that are queued. */
struct bh_warm_file {
    struct bh_warm_mount *mount;
    ino_t ino;
    uint64_t size;
    bool wants_data;
    _Atomic uint64_t tick; /* when it was fetched; 0 if it was not */
    _Atomic bool failed;
    char path[];
};

struct bh_warm_counts {
    _Atomic uint64_t files; /* whose metadata is cached */
    _Atomic uint64_t cached_bytes;
    _Atomic uint64_t unchecked_bytes;
};

struct bh_warm {
    struct bh_meter meter;
    struct bh_warm_counts counts;
};

/* Any thread. Fetches the metadata, and that range of the data. Names a failure. */
void bh_warm_fetch(struct bh_warm *warm, struct bh_warm_file *file, uint64_t offset,
                   uint64_t length);
/* Any thread. Adds what is still cached to the counts. */
void bh_warm_check(struct bh_warm *warm, const struct bh_warm_file *file);

/* How much the page cache could take without pushing out programs' memory. */
uint64_t bh_warm_room_bytes(void);
