/* What a target stores. Numbers are little-endian, except in index keys, which must sort. */
#pragma once

#include "proto/wire.h"

#include <stddef.h>

#define BH_UUID_BYTES 16
#define BH_REALM_MAX_BYTES 64

#define BH_SUPERBLOCK_MAGIC 0x54484b42U /* "BKHT" */
#define BH_SUPERBLOCK_VERSION 1

struct bh_superblock {
    __le32 magic;
    __le32 version;
    __u8 uuid[BH_UUID_BYTES];
    __u8 realm[BH_REALM_MAX_BYTES];
    __le32 realm_bytes; /* zero until the first contact with an MDS */
    __le32 crc;         /* of the bytes above */
};

/* A shard's size and its chunk's geometry. */
struct bh_shape {
    __le32 group;
    __le32 chunk_units;
    __le32 shard_units;
    __u8 data_shards;
    __u8 parity_shards;
    __u8 padding[2];
    __u8 slots[BH_STRIPE_MAX_SHARDS];
};

#define BH_RECORD_MAGIC 0x52484b42U /* "BKHR" */
#define BH_RECORD_VERSION 1
#define BH_RECORD_BLOCK_BYTES BH_UNIT_BYTES

/*
 * A record is one block, then shard_units units. The block starts with this header and ends with
 * a checksum for each unit, so checksums and units lie together, as they do on the wire.
 */
struct bh_record_header {
    /* These four keep their place in every version. */
    __le32 magic;
    __le32 version;
    __le64 pack; /* random, and never shown to a client, so no payload can hold it */
    __le64 offset;

    __le64 family;
    __le64 chunk;
    __le64 map_epoch;
    struct bh_shape shape;
    __le32 shard;
    __le32 crc; /* of the bytes above, then the checksums */
};

#define BH_INDEX_VERSION 1

enum bh_index_kind {
    BH_INDEX_MEMBER = 'g', /* group, family, chunk, shard: a bh_index_shard without checksums */
    BH_INDEX_HOLE = 'h',   /* pack, offset: __le64 length. Deleted, but maybe not yet punched. */
    BH_INDEX_PACK = 'p',   /* pack: struct bh_index_pack */
    BH_INDEX_SHARD = 's',  /* family, chunk, shard: struct bh_index_shard */
    BH_INDEX_FORMAT = 'v', /* __le32 version */
};

/* Unused parts are zero. */
struct bh_index_key {
    __u8 kind;
    __be32 group;
    __be64 major;
    __be64 minor;
    __u8 shard;
} __attribute__((packed));

struct bh_index_pack {
    __le64 indexed_bytes; /* recovery scans from here */
    __le64 live_bytes;
};

struct bh_index_shard {
    __le64 pack;
    __le64 offset;
    __le64 map_epoch;
    struct bh_shape shape;
    __le32
        bad_units; /* as recovery or a scrub found them; a copy with fewer takes this one's place */
    __le32 checksums[BH_SHARD_MAX_UNITS]; /* only shard_units of them are stored */
};

#define BH_NOTE_MAGIC 0x4e484b42U /* "BKHN" */
#define BH_NOTE_VERSION 1

/* The start of a small file that is replaced whole. */
struct bh_note_header {
    __le32 magic;
    __le32 version;
    __le32 length_bytes; /* of what follows */
    __le32 crc;          /* likewise */
};

/* The note `fences` is a list of these. */
struct bh_stored_fence {
    __le32 storageset;
    __le32 group;
    __le64 epoch;
    __le64 dropped_epoch;
};

/* The note `scrub`. */
struct bh_stored_scrub {
    __le64 rested_since_sec; /* Unix time; 0 while a pass is under way */
    __le64 ended_sec;        /* of the last whole pass */
    __le64 token;            /* under which the latest pass began */
    __le64 ended_token;      /* likewise, the last whole one */
    __le64 scrubbed_bytes;
    __le64 family; /* these three say where the pass goes on */
    __le64 chunk;
    __le32 group;
    __le32 padding;
};

_Static_assert(sizeof(struct bh_note_header) == 16, "stored format");
_Static_assert(sizeof(struct bh_stored_fence) == 24, "stored format");
_Static_assert(sizeof(struct bh_stored_scrub) == 64, "stored format");
_Static_assert(sizeof(struct bh_superblock) == 96, "stored format");
_Static_assert(sizeof(struct bh_shape) == 48, "stored format");
_Static_assert(sizeof(struct bh_record_header) == 104, "stored format");
_Static_assert(sizeof(struct bh_index_key) == 22, "stored format");
_Static_assert(sizeof(struct bh_index_pack) == 16, "stored format");
_Static_assert(offsetof(struct bh_index_shard, checksums) == 76, "stored format");
