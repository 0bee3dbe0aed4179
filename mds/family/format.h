/*
 * The keys and records of a tenant's family. A key is a tag, then big-endian 64-bit numbers, then
 * perhaps a name. Records are little-endian.
 */
#pragma once

#include "common/op.h"

#include <linux/types.h>

/* Covers everything here. Each database records it. */
#define BH_FAMILY_FORMAT_VERSION 1

enum bh_tag {
    /* In the family's database. */
    BH_TAG_FAMILY = 'F',      /* struct bh_family_record */
    BH_TAG_WRAPPED_KEY = 'K', /* as the client sent it */
    BH_TAG_KEY_SOURCE = 'S',  /* the reference that the key is wrapped under */
    BH_TAG_CLIENT = 'C',      /* client: the packed Join that made it */
    BH_TAG_PROGRESS = 'P',    /* client: struct bh_progress_record */
    BH_TAG_GEOMETRY = 'G',    /* chunk: struct bh_geometry_record */
    BH_TAG_UPKEEP = 'U',      /* struct bh_upkeep_record; all zeros if absent */
    BH_TAG_PIN = 'B',         /* backup: struct bh_pin_record */
    BH_TAG_RETAINED = 'R',    /* the id that shards are stored as: struct bh_retained_record */

    BH_TAG_BRANCH = 'V',      /* volume: struct bh_branch_record */
    BH_TAG_MEMBER = 'M',      /* member: struct bh_member_record */
    BH_TAG_MEMBER_NAME = 'N', /* member: a snapshot's name */
    BH_TAG_RECEIPT = 'T',     /* the first byte of a request's token: the token */
    BH_TAG_REVIEW = 'Q',      /* chunk: empty; who holds it may have changed */
    BH_TAG_ALIAS = 'A',  /* the id that a moved chunk is stored as: the chunk's own, one word */
    BH_TAG_UNTIDY = 'W', /* see mds/family/compact_format.h */

    /* In a member's. */
    BH_TAG_VOLUME = 'v',    /* struct bh_volume_record */
    BH_TAG_INODE = 'i',     /* ino: struct bh_inode_record */
    BH_TAG_TARGET = 'l',    /* ino: a link's target */
    BH_TAG_XATTRS = 'x',    /* ino: its xattrs */
    BH_TAG_NAME = 'n',      /* directory, name: struct bh_entry_record */
    BH_TAG_COOKIE = 'c',    /* directory, cookie: struct bh_entry_record, then the name */
    BH_TAG_EXTENT = 'e',    /* ino, the offset at which it ends: struct bh_extent_record */
    BH_TAG_UNITS = 'u',     /* chunk: the units that extents span in it, one word; never zero */
    BH_TAG_REFERENCE = 'b', /* chunk, ino, the offset at which the extent ends: empty */
    BH_TAG_ORPHAN = 'o',    /* ino: empty; outlives the inode until its extents are gone */
};

#define BH_STORED_KEY_MAX_BYTES 16384
#define BH_KEY_SOURCE_MAX_BYTES 1024

#define BH_RANGE_INODES (1U << 16)
#define BH_RANGE_CHUNKS (1U << 20) /* a range of chunk ids starts at a multiple of this */
#define BH_CLIENT_MAX_RANGES 32    /* of each kind */

/* These are all 64-bit words, kept in host order in memory: see bh_record_put_words. */

struct bh_family_record {
    uint64_t version;
    uint64_t family;
    uint64_t volume; /* the first one, whose first member had this id too */
    uint64_t cipher;
    uint64_t next_client;
    uint64_t next_ino;
    uint64_t next_chunk;
    uint64_t next_member;
    uint64_t held_units; /* by all members together */
};

/* A volume, as the realm numbers them. It outlives the volume, so that its id stays spent. */
struct bh_branch_record {
    uint64_t head;               /* the member that clients change; 0 once the volume is deleted */
    uint64_t last_used_sec;      /* when it was made, or a client last came or went */
    uint64_t retention_sec;      /* unless 0, it is write-once */
    uint64_t retained_until_sec; /* the latest of its files' */
    uint64_t closed;             /* write-once, and about to be erased */
    uint64_t reserved[3];
};

enum bh_member_kind {
    BH_MEMBER_HEAD = 1,
    BH_MEMBER_SNAPSHOT = 2,
    BH_MEMBER_LEAVING = 3, /* deleted; its database stays until its chunks are reviewed */
};

/* A member's id names its database. Ids rise with each fork, and so serve as a clock. */
struct bh_member_record {
    uint64_t volume;
    uint64_t kind;
    uint64_t origin; /* the member that it was forked from, which may be gone; 0 for none */
    uint64_t created_sec;
    uint64_t scheduled;
    uint64_t live_units; /* these two as of its fork */
    uint64_t inodes;
    uint64_t forked;         /* next_member, after it was last on either side of a fork */
    uint64_t own_units;      /* what the family would hold less without it */
    uint64_t reviewed_below; /* while leaving: a chunk id */
    uint64_t reserved[2];
};

struct bh_volume_record {
    uint64_t version;
    uint64_t live_units;
    uint64_t inodes;
};

struct bh_id_ranges {
    uint64_t count;
    struct bh_id_range {
        uint64_t first;
        uint64_t end;
    } ranges[BH_CLIENT_MAX_RANGES]; /* rising */
};

struct bh_progress_record {
    uint64_t lease_ms; /* the longest that it may be counting on */
    uint64_t commit_sequence;
    uint64_t mutate_sequences[BH_MUTATE_SLOTS];
    struct bh_id_ranges inodes;
    struct bh_id_ranges chunks; /* only what is still open */
};

struct bh_upkeep_record {
    uint64_t clock;          /* the pins ever made */
    uint64_t retained_units; /* of the chunks under BH_TAG_RETAINED */
    uint64_t releasing;      /* a pin has gone, and some of those may be free */
    uint64_t held;           /* restored from a backup, and not yet resumed */
    uint64_t restore;        /* a stamp of the last restore; 0 for none */
};

/* It pins the chunks with born < tick <= died. */
struct bh_pin_record {
    uint64_t tick;        /* the clock, just after it was made */
    uint64_t expires_sec; /* Unix time; 0 for never */
};

/* Some member's part of the chunk has grown while others held it. Bits 8 and up are compaction's.
 */
#define BH_CHUNK_REGROWN 1U

/* A chunk lives for as long as it has one. A member's part of it is its count, up to `units`. */
struct bh_geometry_record {
    __le32 group;
    __le32 units;
    __le32 data_shards;
    __le32 shards;
    __u8 slots[BH_STRIPE_MAX_SHARDS];
    __le64 born;      /* the clock of pins when its shards were first named */
    __le64 stored_as; /* as in Bh__Chunk */
    /* `owner` has the largest part by `own_units`, unless `owned_since` is before its `forked`. */
    __le64 owner;
    __le64 owned_since;
    __le64 first_member; /* no snapshot with a lower id holds it */
    __le32 held_units;   /* the largest part; more than that only while a review is due */
    __le32 own_units;
    __le32 flags;
    __le32 reserved;
};

/* Shards that would be dead but for a pin. Their chunk has died, or moved. */
struct bh_retained_record {
    __le64 died;
    __le64 units;
    struct bh_geometry_record geometry; /* as it last was */
};

#define BH_INODE_HAS_XATTRS 1U
#define BH_INODE_SEALED 2U

struct bh_inode_record {
    __le64 size;
    __le64 rdev;
    __le64 allocated_bytes;
    __le64 xattr_version;
    __le64 parent;
    __le64 entry_count;
    __le64 next_cookie;
    __le64 atime_sec;
    __le64 mtime_sec;
    __le64 ctime_sec;
    __le32 atime_nsec;
    __le32 mtime_nsec;
    __le32 ctime_nsec;
    __le32 mode;
    __le32 uid;
    __le32 gid;
    __le32 nlink;
    __le32 flags;
    __le64 extent_count;
    __le64 retained_until_sec;
};

struct bh_entry_record {
    __le64 ino;
    __le64 cookie;
    __le32 type;
    __le32 reserved;
};

struct bh_extent_record {
    __le64 chunk;
    __le32 length;
    __le32 unit;
    __le32 skip;
    __le32 unit_number;
    __u8 salt[BH_SALT_BYTES];
};

_Static_assert(sizeof(struct bh_family_record) == 72, "stored format");
_Static_assert(sizeof(struct bh_branch_record) == 64, "stored format");
_Static_assert(sizeof(struct bh_member_record) == 96, "stored format");
_Static_assert(sizeof(struct bh_volume_record) == 24, "stored format");
_Static_assert(sizeof(struct bh_progress_record) == 1312, "stored format");
_Static_assert(sizeof(struct bh_upkeep_record) == 40, "stored format");
_Static_assert(sizeof(struct bh_pin_record) == 16, "stored format");
_Static_assert(sizeof(struct bh_retained_record) == 120, "stored format");
_Static_assert(sizeof(struct bh_geometry_record) == 104, "stored format");
_Static_assert(sizeof(struct bh_inode_record) == 128, "stored format");
_Static_assert(sizeof(struct bh_entry_record) == 24, "stored format");
_Static_assert(sizeof(struct bh_extent_record) == 40, "stored format");
