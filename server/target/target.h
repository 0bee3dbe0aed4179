/* One drive or directory of shards. Any thread may call, unless a function says otherwise. */
#pragma once

#include "common/error.h"
#include "server/repair/rules.h"
#include "server/ring.h"
#include "server/target/record.h"

#include <rocksdb/c.h>

struct bh_target;
struct bh_pack;

struct bh_target_options {
    uint64_t capacity_bytes;  /* 0 for all of the file system */
    uint64_t pack_bytes;      /* a pack this long takes no more records; 0 for 1 GiB */
    uint32_t reserve_percent; /* of its room, which only repair may use */
    bool keep_blank;          /* touch no missing or empty directory, and fail with -ENOMEDIUM */
    rocksdb_cache_t *cache;   /* for the index; must outlive the target */
};

/*
 * Formats an empty directory, or recovers the target in it. A target that cannot be recovered
 * opens as failed. -EBUSY, -ENOTEMPTY, -EPROTONOSUPPORT and -EOPNOTSUPP are the admin's mistakes;
 * any other failure means that not even the target's identity could be read.
 */
int bh_target_open(const char *path, const struct bh_target_options *options,
                   struct bh_target **target, struct bh_error *error);
/* No read or write may be under way. */
void bh_target_close(struct bh_target *target);

const char *bh_target_path(const struct bh_target *target);

/* These two are for one thread at a time. Binding fails with -EXDEV for another realm's target. */
const struct bh_superblock *bh_target_identity(const struct bh_target *target);
int bh_target_bind(struct bh_target *target, const uint8_t *realm, size_t realm_bytes,
                   struct bh_error *error);

struct bh_target_usage {
    uint64_t capacity_bytes;
    uint64_t free_bytes;
    uint64_t used_bytes;
    uint64_t reserve_bytes; /* beyond free_bytes, for repair */
    uint64_t io_errors;     /* since it was opened */
    bool failed;            /* it takes no more writes, but serves the reads that it can */
};

struct bh_target_usage bh_target_usage(struct bh_target *target);

/* Keeps clients out of the room that rebuilds still need, if that is more than the reserve. */
void bh_target_owe(struct bh_target *target, uint64_t bytes);

struct bh_shard_write {
    struct bh_record record; /* its shape must be valid */
    uint8_t *block;          /* a whole record, aligned to a unit, with checksums and units set */
    bool repair;             /* it may use the reserve */
    /* 0 once it is on stable storage; else -EBADMSG (checksum), -ESTALE (fence), -EEXIST, -ENOSPC,
     * -EACCES or -EIO. */
    void (*done)(struct bh_shard_write *write, int result);

    /* The target's own. */
    struct bh_completion completion;
    struct bh_pack *pack;
    uint64_t offset;
    uint64_t turn;
    bool written;
    int result;
    GList link;
};

struct bh_shard_read {
    struct bh_shard_key key;
    uint32_t first_unit;
    uint32_t unit_count;
    uint8_t *block; /* aligned; gets checksums and units laid out as in a record of unit_count */
    /* 0, -ENOENT, -ERANGE, -EACCES or -EIO. Checking the units is the client's job. */
    void (*done)(struct bh_shard_read *read, int result);

    /* The target's own. */
    struct bh_completion completion;
    struct bh_ring *ring;
    struct bh_pack *pack;
    uint64_t offset;
    uint64_t deletions;
    uint32_t retried_units;
    uint32_t unreadable_units;
};

/* On the ring's thread, which also runs `done`, perhaps before the call returns. */
void bh_target_write(struct bh_target *target, struct bh_ring *ring, struct bh_shard_write *write);
void bh_target_read(struct bh_target *target, struct bh_ring *ring, struct bh_shard_read *read);

/* A stripe group among all those of the realm. */
struct bh_group_key {
    uint32_t storageset;
    uint32_t id;
};

static inline struct bh_group_key bh_group_of(uint64_t family, uint32_t id)
{
    return (struct bh_group_key){(uint32_t)(family >> 32), id};
}

/* Enforces the group's fence of this map from now on; bh_target_store_fences makes it last. */
void bh_target_fence(struct bh_target *target, struct bh_group_key group, uint64_t fence_epoch,
                     uint64_t map_epoch);
/* As bh_rules_may_deny_shard. */
bool bh_target_may_deny(struct bh_target *target, struct bh_group_key group, uint64_t map_epoch);

/* The rest wait for the drive. */

/* Does nothing if they are stored already. A failure leaves the target in service. */
int bh_target_store_fences(struct bh_target *target);

/* A place in the order of chunks. */
struct bh_chunk_key {
    uint64_t family;
    uint64_t chunk;
};

struct bh_list_query {
    uint32_t group; /* of the StorageSet of `from` */
    struct bh_chunk_key from;
    uint64_t map_epoch; /* these two as for bh_rules_may_list */
    uint64_t fence_epoch;
};

/* Fills `unit_count` units with a struct bh_wire_page and its entries. Gives a bh_wire_status. */
enum bh_wire_status bh_target_list_group(struct bh_target *target,
                                         const struct bh_list_query *query, void *units,
                                         uint32_t unit_count);

/*
 * Reads a whole record into `block`, which is aligned and fits any. Returns 0 if it is sound,
 * -ENOENT, or -EBADMSG if it has rotted or cannot be read: the next write of that shard then
 * replaces it, and bh_target_save must come between. Any other error says nothing of the record.
 */
int bh_target_verify(struct bh_target *target, const struct bh_shard_key *key, uint8_t *block);
/* Makes the index durable. */
int bh_target_save(struct bh_target *target);

/* Durably deletes those of the shards that bh_rules_may_drop allows. Returns how many, or an errno.
 */
int bh_target_drop(struct bh_target *target, uint64_t target_id, struct bh_group_key group,
                   const struct bh_group_view *view, const struct bh_shard_key *shards,
                   size_t count);

/*
 * Small files in the target's directory, each replaced whole and durably, by one thread at a time.
 * Loading fails with -ENOENT, -EUCLEAN, or -EPROTONOSUPPORT for a newer format.
 */
int bh_target_store_note(struct bh_target *target, const char *name, const void *data,
                         size_t length_bytes);
int bh_target_load_note(struct bh_target *target, const char *name, GBytes **contents);

/* Durably deletes every shard of these chunks, and gives back their space. */
int bh_target_delete(struct bh_target *target, uint64_t family, const uint64_t *chunks,
                     size_t count);

/* Start with zeros. */
struct bh_chunk_cursor {
    uint64_t family;
    uint64_t chunk;
    bool finished;
};

/* The next chunks in order, all of one family. Returns how many: 0 at the end, or an errno. */
int bh_target_list(struct bh_target *target, struct bh_chunk_cursor *cursor, uint64_t *family,
                   uint64_t *chunks, size_t capacity);

/*
 * Call about once a second. Saves the index when that is due, which keeps recovery short, and gives
 * back the space of replaced records.
 */
void bh_target_maintain(struct bh_target *target);

/*
 * Reads and writes of these families, a sorted array of uint64_t, fail with -EACCES until the next
 * call. Takes a reference, and does not wait for the drive.
 */
void bh_target_bar(struct bh_target *target, GArray *families);
/* Adds those that it has files of to a set of pointers. */
void bh_target_families(struct bh_target *target, GHashTable *families);
/*
 * Durably removes some of a barred family. Returns 1 to be called again, -EAGAIN while writes are
 * in flight, and 0 once it has looked again and found nothing; -ENOTEMPTY if it found something.
 */
int bh_target_purge(struct bh_target *target, uint64_t family);
