/*
 * The inside of compaction. A pass goes once through the index, and makes jobs of what it finds.
 * A job is ready, then out with a node, then written, and ends when its extents are swapped.
 * What returns nothing can fail only by stopping the store.
 */
#pragma once

#include "mds/family/compact.h"
#include "mds/family/compact_format.h"
#include "mds/family/compact_rules.h"
#include "mds/family/extents.h"

#define BH_COMPACT_MAX_READY 8
#define BH_COMPACT_NEVER UINT64_MAX

/* One entry of the index. */
struct bh_untidy {
    uint64_t kind;
    uint64_t volume;
    uint64_t id; /* an inode or a chunk */
    uint64_t window;
    struct bh_untidy_record record;
};

struct bh_source {
    uint64_t chunk;
    struct bh_geometry_record record;
    /* Unless 0, it moves though others hold it, for as long as the family's next_member is this. */
    uint64_t rolling_until;
};

struct bh_compact_job {
    enum bh_untidy_kind kind;
    uint64_t member;       /* 0 for widening */
    GArray *sources;       /* of struct bh_source */
    GHashTable *positions; /* one more than each source's index, by chunk */
    GArray *stretches;
    GArray *windows; /* of struct bh_untidy: the entries that it settles */
    GArray *runs;
    uint32_t units;         /* an upper bound until it is laid out */
    uint64_t source_blocks; /* that it would free */

    /* Once it is out. */
    uint64_t chunk;
    uint64_t node;
    uint64_t handed_ms;
    bool busy;

    /* Once it is written. */
    struct bh_geometry written;
    bool fits_quota; /* as its swap began */
    guint swapped;   /* stretches */
    bool recorded;   /* an extent has named the new chunk */
    bool partial;    /* something that it was to move has stayed */
};

/* What a pass knows of a chunk whose references it has read. */
struct bh_watch {
    int64_t growth; /* of its count, in the change under way */
    bool stays;     /* moving it could part copies that share units */
};

struct bh_pass {
    struct bh_untidy cursor; /* the next key; a kind of 0 while there is no pass */
    uint64_t window_offset;  /* how far the window at the cursor is done */
    bool window_stuck;
    bool draining; /* it goes on when no job is left */
    uint64_t began_ms;
    uint64_t forced_until_ms; /* it takes what clients are changing too */
    bool skipped;             /* such an entry */
    bool moved;
    bool hindered; /* something must be tried again */
    bool left_shards;
    struct bh_compact_job *draft;
    GHashTable *watches; /* by chunk */
};

struct bh_compaction {
    struct bh_compaction_record record;
    uint64_t quiet_ms; /* what was touched since this long ago is left alone */

    /* The StorageSet, as last seen. */
    struct bh_code code; /* zeros until then */
    uint64_t map_epoch;
    bool has_full_stripe;

    /* What starts the next pass. */
    uint64_t first_touched_ms; /* since the last one began; 0 for none */
    uint64_t last_touched_ms;
    uint64_t again_ms;
    uint64_t backoff_ms;
    uint64_t skipping_since_ms; /* each pass since then has skipped something; or 0 */

    /* A new era begins when what is parked may have come free. */
    uint64_t era;
    uint64_t departures; /* of members and pins, when it began */
    uint64_t next_era_ms;
    bool parked;            /* something, in this era */
    bool parked_by_copies;  /* likewise */
    GHashTable *unreadable; /* chunks, until next_era_ms */

    struct bh_pass pass;
    GQueue ready;
    GQueue out;
    GQueue written;
    struct bh_id_range ids; /* reserved, and not yet used */
    uint64_t hinted_ms;
    uint64_t handed_ms;
    uint64_t resting_until_ms; /* for nodes that are busy */
    bool swapping;             /* the change under way is compaction's own */
};

/* compact_index.c. Changes join the one under way. */

/* Fills `entries` with the next of the cursor's kind, from the cursor on. How many, or -EIO. */
int bh_untidy_list(struct bh_family *family, const struct bh_untidy *cursor,
                   struct bh_untidy *entries, int capacity);
void bh_untidy_delete(struct bh_family *family, const struct bh_untidy *entry);
/* Deletes it, unless it has been touched since it was listed. */
void bh_untidy_settle(struct bh_family *family, const struct bh_untidy *entry);
void bh_untidy_park(struct bh_family *family, const struct bh_untidy *entry);
/* A pass must follow, once things have been quiet since then. */
void bh_untidy_touch(struct bh_family *family, uint64_t touched_ms);
/* A new era will begin in a while. */
void bh_untidy_revisit(struct bh_family *family);

/* compact_sources.c */

/* Brings the code and has_full_stripe up to date. */
void bh_compact_read_map(struct bh_family *family);

struct bh_room {
    uint64_t free_units;
    bool tight; /* there is room only for jobs that free space at once */
};

struct bh_room bh_compact_room(const struct bh_family *family);

bool bh_source_is_set_aside(const struct bh_family *family, uint64_t chunk);
/* Whether no backup pins it, and it is not set aside. */
bool bh_source_may_move(const struct bh_family *family, const struct bh_source *source);
/* Reads the record. 1 if it may move and is the member's alone, else 0; -ENOENT or -EIO. */
int bh_source_get_private(struct bh_family *family, const struct bh_member *member,
                          struct bh_source *source);
struct bh_stretch bh_stretch_of(const struct bh_volume *volume, uint64_t ino,
                                const struct bh_extent *extent);
/* Appends a stretch for each of the member's extents in a chunk. -E2BIG for too many, or -EIO. */
int bh_source_survey(struct bh_member *member, uint64_t chunk, GArray *stretches);
/* NULL if the pass has none. */
struct bh_watch *bh_source_watch(const struct bh_family *family, uint64_t chunk);
struct bh_watch *bh_source_start_watch(struct bh_family *family, uint64_t chunk, bool stays);

/* compact_rolling.c */

/* Whether so little is held that a second copy of that is worth its price. */
bool bh_rolling_is_sparse(const struct bh_geometry_record *record);
/* The head that holds it with none but scheduled snapshots. NULL if that cannot be shown. */
struct bh_member *bh_rolling_head(struct bh_family *family, const struct bh_source *source,
                                  int *reads_left);
/* Whether the family can well afford to be charged this many more. */
bool bh_rolling_fits_quota(const struct bh_family *family, uint64_t units);

/* compact_plan.c */

struct bh_compact_job *bh_compact_job_new(enum bh_untidy_kind kind, uint64_t member);
void bh_compact_job_free(void *pointer);
/* The index of one of its sources. */
uint32_t bh_compact_job_position(const struct bh_compact_job *job, uint64_t chunk);

enum bh_plan_result {
    BH_PLAN_GOES_ON,
    BH_PLAN_WAITS, /* for jobs to end */
    BH_PLAN_DONE,
};

/* One bounded step of the pass, and a change of its own. */
enum bh_plan_result bh_compact_plan(struct bh_family *family);

/* compact_swap.c */

/* One bounded step for a written job, and a change of its own. True once nothing is left. */
bool bh_compact_swap(struct bh_family *family, struct bh_compact_job *job);

/* compact_jobs.c */

/* Takes back overdue jobs, and calls for nodes. Returns when it is next due. */
uint64_t bh_compact_tend_jobs(struct bh_family *family);
