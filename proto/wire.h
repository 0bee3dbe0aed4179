/*
 * The data plane: fixed little-endian headers, fit for kernel code to include.
 *
 * The server opens a connection with a hello, which offers a range of versions. The client takes
 * the highest that it speaks too, and sends requests of that version. The server answers each one,
 * in any order and in its version. A WRITE request and a good READ or LIST reply are followed by
 * their body: unit_count checksums (__le32), then unit_count units. An op that is added without a
 * new version has no body in its request, so that an older server can refuse it and go on.
 *
 * Over RDMA the hello comes with the acceptance, and each request and reply is one SEND. The body
 * lies in the client's buffer, which the server reads, or writes before it replies.
 */
#ifndef BULKHEAD_WIRE_H
#define BULKHEAD_WIRE_H

#include <linux/types.h>

#define BH_WIRE_MAGIC 0x44484b42U /* "BKHD" */
#define BH_WIRE_VERSION 1

#define BH_UNIT_BYTES 4096U
#define BH_SHARD_MAX_UNITS 256U
#define BH_STRIPE_MAX_SHARDS 32U
#define BH_WIRE_NONCE_BYTES 16
#define BH_WIRE_DIGEST_BYTES 32 /* Linux has no BLAKE2b-128, so the MAC is cut from this */
#define BH_WIRE_MAC_BYTES 16
#define BH_WIRE_SECRET_BYTES 32
#define BH_WIRE_BODY_BYTES(units) ((units) * (4 + BH_UNIT_BYTES))
#define BH_WIRE_RDMA_MAX_CREDITS 32U
#define BH_WIRE_HELD_MS 1000

enum bh_wire_op {
    BH_WIRE_READ = 1,  /* some units of a shard */
    BH_WIRE_WRITE = 2, /* a whole shard; answered once it is on stable storage */
    BH_WIRE_LIST = 3,  /* a page of a group's shards, from the capability's family and `chunk` on */
};

enum bh_wire_right {
    BH_WIRE_MAY_READ = 1,
    BH_WIRE_MAY_WRITE = 2,
    BH_WIRE_MAY_LIST = 4, /* the whole StorageSet; only storage nodes have it */
};

/* Background work, which takes the place of a volume in a capability. */
enum bh_wire_class {
    BH_WIRE_FIRST_CLASS = 0x7fffff00,
    BH_WIRE_REPAIR = BH_WIRE_FIRST_CLASS,
    BH_WIRE_SCRUB, /* fsck too */
    BH_WIRE_COMPACTION,
};

enum bh_wire_status {
    BH_WIRE_OK = 0,
    BH_WIRE_NO_SHARD = 1,
    BH_WIRE_NO_TARGET = 2, /* this node does not serve that target */
    BH_WIRE_NO_SPACE = 3,
    BH_WIRE_IO_ERROR = 4,
    BH_WIRE_DENIED = 5,   /* the capability is expired, or its rights, key or network do not fit */
    BH_WIRE_CONFLICT = 6, /* the shard exists with other contents */
    BH_WIRE_BAD_CHECKSUM = 7,
    BH_WIRE_BAD_RANGE = 8, /* the units lie outside the stored shard */
    BH_WIRE_STALE_MAP = 9, /* the group has changed since map_epoch: fetch the map */
    BH_WIRE_NOT_YET = 10,  /* LIST: the fence is not stored, or older writes are in flight */
    /*
     * No answer, but a notice with sequence 0: the node is alive, and QoS is holding this
     * connection's requests back. It is repeated well within BH_WIRE_HELD_MS while that lasts.
     * Over RDMA the client posts one receive beyond its credits for it, and acknowledges it with an
     * empty SEND once that is posted again. Until then the node sends no other.
     */
    BH_WIRE_HELD = 11,
    BH_WIRE_UNSUPPORTED = 12, /* the node does not know the op */
};

/* The same in every version. */
struct bh_wire_hello {
    __le32 magic;
    __le16 oldest_version;
    __le16 newest_version;
    __le64 node;
    __u8 nonce[BH_WIRE_NONCE_BYTES];
};

/* The private data of an RDMA connection request. Later versions may use the reserved bytes. */
struct bh_wire_rdma_knock {
    __le32 magic;
    __u8 reserved[12];
};

/* The private data of its acceptance. */
struct bh_wire_rdma_welcome {
    struct bh_wire_hello hello;
    __le32 credits; /* how many requests may be unanswered at once */
    __u8 reserved[12];
};

/* Its secret is BLAKE2b-256 of these bytes, keyed with the StorageSet's key. */
struct bh_wire_capability {
    __le64 family; /* the high 32 bits name the family's StorageSet */
    __le64 client;
    __le32 expires_sec; /* Unix time, unsigned */
    __le32 volume;      /* within the family, or a bh_wire_class: who is charged */
    __le16 key_generation;
    __le16 rights;
    __le32 network; /* if not 0, both ends of the connection must lie in its subnet */
};

struct bh_wire_request {
    __le32 magic;
    __le16 version;
    __u8 op;
    __u8 flags;      /* zero */
    __le64 sequence; /* 1, 2, 3... on each connection, so a request cannot be replayed */
    struct bh_wire_capability capability;
    __le64 target;
    __le64 chunk;
    __le64 map_epoch;
    __le32 group;
    __le32 chunk_units;
    __le32 first_unit; /* within the shard; zero for WRITE */
    __le32 unit_count;
    __u8 shard;
    __u8 data_shards;
    __u8 parity_shards;
    __u8 padding;
    __le32 table_crc;                 /* WRITE: CRC32C of the checksums that follow */
    __u8 slots[BH_STRIPE_MAX_SHARDS]; /* the slot of each shard in the group */
    __le64 fence_epoch;               /* LIST: the group's, in the map of map_epoch; else zero */
    __le64 buffer_address;            /* RDMA: where the body lies. Over TCP all three are zero. */
    __le32 buffer_key;
    __le32 buffer_bytes; /* exactly the body's length */
    __u8 reserved[8];    /* zero */
    /*
     * The start of BLAKE2b-256 of the hello's nonce and the bytes above, keyed with the
     * capability's secret.
     */
    __u8 mac[BH_WIRE_MAC_BYTES];
};

struct bh_wire_reply {
    __le32 magic;
    __le16 version;
    __le16 status;
    __le64 sequence;
    __le32 unit_count; /* units that follow */
    __u8 reserved[12];
};

/*
 * The units of a LIST reply hold this, then `count` entries in order of family, chunk and shard.
 * Their checksums are those of shard 0 of the request's chunk.
 */
struct bh_wire_page {
    __le32 count;
    __le32 more;        /* 1 if the page is complete only below the next two, else 0 */
    __le64 next_family; /* where the next page starts */
    __le64 next_chunk;
    __u8 reserved[40];
};

struct bh_wire_entry {
    __le64 family;
    __le64 chunk;
    __le64 map_epoch; /* under which this target stored it */
    __le32 chunk_units;
    __u8 shard;
    __u8 data_shards;
    __u8 parity_shards;
    __u8 damaged; /* 1 if it is known to have bad units */
    __u8 slots[BH_STRIPE_MAX_SHARDS];
};

_Static_assert(sizeof(struct bh_wire_page) == 64, "wire format");
_Static_assert(sizeof(struct bh_wire_entry) == 64, "wire format");
_Static_assert(sizeof(struct bh_wire_hello) == 32, "wire format");
_Static_assert(sizeof(struct bh_wire_rdma_knock) == 16, "wire format");
_Static_assert(sizeof(struct bh_wire_rdma_welcome) == 48, "wire format");
_Static_assert(sizeof(struct bh_wire_capability) == 32, "wire format");
_Static_assert(sizeof(struct bh_wire_request) == 176, "wire format");
_Static_assert(sizeof(struct bh_wire_reply) == 32, "wire format");

#endif
