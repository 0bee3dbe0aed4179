/* What the files of server/target share. */
#pragma once

#include "common/size.h"
#include "server/target/index.h"
#include "server/target/recent.h"
#include "server/target/target.h"

#include <stdatomic.h>

#define BH_PACK_NAME_BYTES 48

/* The appending end of a pack. Only the thread of the ring that made the pack touches it. */
struct bh_tail {
    struct bh_ring *ring;
    uint64_t end_bytes; /* where the next record goes */
    uint64_t file_bytes;
    uint64_t zeroed_bytes; /* blocks below this are written, or will be */
    uint32_t small_streak;
    GQueue writes;     /* not yet answered, by offset */
    GList *first_held; /* it and those after it wait for the zeros */
    uint32_t syncing;  /* how many of `writes` the sync under way covers */
    bool named;        /* the directory entry is durable */
    int directory_fd;  /* while that is being synced */
    struct bh_completion zeroed, directory_synced, synced;
    struct bh_deferred consider_sync;
};

struct bh_pack {
    struct bh_target *target;
    uint64_t id;
    uint64_t family;
    uint32_t writer; /* the ring's id, if it was made in this run */

    /* Under the target's lock; `fd` may be read without it by a user. */
    uint64_t indexed_bytes;
    uint64_t live_bytes;
    uint32_t users;
    uint32_t writers; /* users that are writes */
    bool removed;     /* the last user frees it */
    int fd;
    GList idle_link;

    struct bh_tail tail;
};

struct bh_target {
    char *path;
    int fd; /* holds the directory's lock */
    int packs_fd;
    uint64_t capacity_bytes;
    uint64_t pack_bytes;
    uint32_t reserve_percent;
    struct bh_superblock superblock;
    struct bh_index *index; /* NULL if recovery failed */
    struct bh_recent *recent;
    atomic_bool failed;
    _Atomic uint64_t io_errors;
    _Atomic uint64_t deletions; /* rises once records are unindexed or replaced, before any punch */

    GMutex reclaiming; /* held while deleting; before `lock` */
    GMutex storing;    /* held while storing the fences; before `lock` */

    /* Guards the rest, and orders the index's commits. */
    GMutex lock;
    GHashTable *packs;  /* by id; owns them */
    GHashTable *tails;  /* the packs that take appends, by family and writer */
    GHashTable *claims; /* the shards being written */
    GHashTable *fences; /* by group */
    GArray *barred;     /* families, in order; NULL for none */
    bool fences_lost;   /* a group that is not in the table may have any fence */
    bool fences_unsaved;
    GQueue idle; /* open packs without users, longest unused first */
    uint64_t used_bytes;
    uint64_t writing_bytes;
    uint64_t owed_bytes;    /* by rebuilds */
    uint64_t credit_bytes;  /* may be written before the file system is asked again */
    uint64_t unsaved_bytes; /* indexed since the last flush */
    uint64_t unsaved_since_ms;
    bool holes_owed; /* a replaced record is not punched yet */
};

/* target.c */

/* Stops writes for good, and logs once: "cannot `action`". Returns -EIO. */
int bh_target_fail(struct bh_target *target, const char *action, int code);
/* Passes on 0, -ENOENT and -ENOSPC from an index call. Anything else fails the target. */
int bh_target_index_result(struct bh_target *target, int rc);
/* With the lock: adds `bytes` to writing_bytes, or fails with -ENOSPC. */
int bh_target_reserve(struct bh_target *target, uint64_t bytes, bool repair);

/* fence.c */

struct bh_fences {
    struct bh_fence live;
    struct bh_fence stored;
};

/* Fails only with -EPROTONOSUPPORT, and makes the table even then. */
int bh_fences_load(struct bh_target *target);
/* Without the lock. */
void bh_fences_raise(struct bh_target *target, struct bh_group_key group, struct bh_fence fence);
/* With the lock. */
struct bh_fences bh_fences_find(struct bh_target *target, struct bh_group_key group);

/* pack.c; with the lock, unless said. */

void bh_packs_init(struct bh_target *target);
void bh_packs_clear(struct bh_target *target);
/* Neither needs the lock. */
void bh_pack_name(uint64_t family, uint64_t id, char name[BH_PACK_NAME_BYTES]);
bool bh_pack_parse_name(const char *name, uint64_t *family, uint64_t *id);

struct bh_pack *bh_pack_add(struct bh_target *target, uint64_t family, uint64_t id);
struct bh_pack *bh_pack_find(struct bh_target *target, uint64_t id);
/* Becomes a user of the pack to which `ring` appends for `family`, making one if need be. */
int bh_pack_use_tail(struct bh_target *target, struct bh_ring *ring, uint64_t family,
                     struct bh_pack **pack);
int bh_pack_use(struct bh_pack *pack);
void bh_pack_release(struct bh_pack *pack);
/* Takes it out of the tables, and frees it once it has no users. The file stays. */
void bh_pack_forget(struct bh_pack *pack);

/* Adds to the batch, and commits it, the pack's new numbers; on success it takes them. */
int bh_pack_commit(struct bh_pack *pack, rocksdb_writebatch_t *batch, uint64_t indexed_bytes,
                   uint64_t live_bytes);
/*
 * Indexes a durable record. Every record before it in the pack must be dealt with. `replaced` is
 * the shard's present entry, or NULL; its record is left for bh_reclaim_resume.
 */
int bh_pack_index(struct bh_pack *pack, const struct bh_shard_key *key,
                  const struct bh_index_shard *entry, const struct bh_index_shard *replaced);
/* Needs no lock. */
int bh_pack_punch(int fd, uint64_t offset, uint64_t length_bytes);

/* claim.c: shards never change, even when two writes race. With the lock, unless said. */

GHashTable *bh_claims_new(void);
/* These two need no lock. */
void bh_entry_make(struct bh_index_shard *entry, const struct bh_record *record,
                   const uint8_t *block);
bool bh_entry_same_contents(const struct bh_index_shard *a, const struct bh_index_shard *b);
/*
 * Returns 1 if the shard is stored already, with no bad unit, and -EEXIST if it is stored or being
 * written with other contents. After 0, the caller must drop the claim.
 */
int bh_claim_take(struct bh_target *target, const struct bh_shard_key *key,
                  const struct bh_index_shard *entry);
/* Indexes the entry. Returns 1, and does not, if a twin write got there first. */
int bh_claim_fulfil(struct bh_pack *pack, const struct bh_shard_key *key,
                    const struct bh_index_shard *entry);
void bh_claim_drop(struct bh_target *target, const struct bh_shard_key *key);
/* The least map epoch among the group's writes in flight, or UINT64_MAX. */
uint64_t bh_claims_oldest_epoch(struct bh_target *target, struct bh_group_key group);

/* reclaim.c; without the lock. */

/* Punches the holes that the index lists: those of replaced records, and those a crash left. */
int bh_reclaim_resume(struct bh_target *target);
/* Unlinks the pack if it holds nothing and nothing is being written to it; returns 1 if so. */
int bh_reclaim_pack(struct bh_target *target, uint64_t id);

/* purge.c */

/* With the lock. */
bool bh_target_bars(const struct bh_target *target, uint64_t family);

/* recover.c */

/* Opens the index and brings it up to date with the packs, rebuilding it if it is damaged. */
int bh_target_recover(struct bh_target *target, rocksdb_cache_t *cache, struct bh_error *error);

/* scan.c */

struct bh_scan_damage {
    uint64_t shards;          /* indexed with bad units */
    uint64_t doubtful_blocks; /* not empty, and in no indexed record */
    uint64_t failed_reads;    /* of single blocks */
};

/* The path of the pack's second name, which keeps its bytes for a later scan. For g_free. */
char *bh_pack_damaged_path(const struct bh_pack *pack);
/* Gives the pack that name too. */
int bh_pack_mark_damaged(const struct bh_pack *pack);
/* Indexes the records past indexed_bytes, and adds to `damage`. Marks it if a read fails. */
int bh_pack_scan(struct bh_pack *pack, struct bh_scan_damage *damage);
