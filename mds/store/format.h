/* What a store keeps on disk. Numbers are little-endian, and checksums are CRC32C. */
#pragma once

#include <linux/types.h>

#define BH_LOG_VERSION 1
#define BH_LOG_MAGIC "BHMDSLOG"

/*
 * A segment's header and each of its entries start on a block, so that a torn write cannot damage
 * what was synced before it.
 */
#define BH_LOG_BLOCK_BYTES 4096U
#define BH_LOG_ENTRY_MAX_BYTES (1U << 30)

struct bh_log_segment_header {
    char magic[8];
    __le32 version;
    __le32 seed; /* of its entries' checksums: random, so that no payload can pose as an entry */
    __le64 first_index;
    __le32 reserved;
    __le32 crc; /* of the bytes above */
};

enum bh_log_entry_type {
    BH_LOG_BATCH = 1,
};

struct bh_log_entry_header {
    __le64 index; /* 1, 2, 3... */
    __le64 epoch; /* of the primary that wrote it; zero for an MDS that runs alone */
    __le32 type;
    __le32 length_bytes; /* of the payload that follows */
    __le32 payload_crc;
    __le32 crc; /* of the bytes above */
};

/* A batch is a series of sections, at most one for each database; a section, of writes. */
struct bh_batch_section {
    __le64 database;
    __le64 length_bytes;
};

#define BH_BATCH_DELETE 0xffffffffU

struct bh_batch_write {
    __le32 key_bytes;
    __le32 value_bytes; /* or BH_BATCH_DELETE; the key and the value follow */
};

/*
 * The last section may be for this in place of a database. Each of its keys is a database's id, as
 * a __le64. A delete drops that database, and a put makes it.
 */
#define BH_BATCH_CATALOG 0xffffffffffffffffULL
#define BH_DATABASE_FROZEN 1U

struct bh_batch_fork {
    __le64 source;
    __le32 flags;
    __le32 reserved;
};

#define BH_DATABASE_VERSION 1

/* Under the empty key of each database. A fork keeps its source's until it is written. */
struct bh_database_state {
    __le32 version;
    __le32 reserved;
    __le64 author;  /* the database that the entry below was for */
    __le64 applied; /* the last entry that changed it */
};

#define BH_CATALOG_NAME "catalog"
#define BH_CATALOG_VERSION 1
#define BH_CATALOG_MAGIC "BHMDSCAT"

/* An item for each database follows, by rising id. */
struct bh_catalog_header {
    char magic[8];
    __le32 crc; /* of the rest of the file, in every version */
    __le32 version;
    __le64 level;       /* the databases have every entry up to this one on disk */
    __le64 level_epoch; /* of that entry */
    __le64 changed;     /* the last entry whose forks and drops the items show */
    __le64 reserved;
};

struct bh_catalog_item {
    __le64 database;
    __le64 base;
    __le64 author; /* these two: a state that it has reached on disk */
    __le64 applied;
    __le32 flags;
    __le32 reserved;
};

_Static_assert(sizeof(struct bh_log_segment_header) == 32, "stored format");
_Static_assert(sizeof(struct bh_log_entry_header) == 32, "stored format");
_Static_assert(sizeof(struct bh_batch_section) == 16, "stored format");
_Static_assert(sizeof(struct bh_batch_write) == 8, "stored format");
_Static_assert(sizeof(struct bh_batch_fork) == 16, "stored format");
_Static_assert(sizeof(struct bh_database_state) == 24, "stored format");
_Static_assert(sizeof(struct bh_catalog_header) == 48, "stored format");
_Static_assert(sizeof(struct bh_catalog_item) == 40, "stored format");
