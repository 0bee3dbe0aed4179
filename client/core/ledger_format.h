/*
 * The ledger's layout. Daemons of different releases hand it on, within one host, so it is in the
 * host's byte order. A daemon may die between any two stores.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define BH_LEDGER_MAGIC UINT64_C(0x726567646c6b6c62)
#define BH_LEDGER_VERSION 1

#define BH_LEDGER_MARK_BITS 17
#define BH_LEDGER_MARKS (1U << BH_LEDGER_MARK_BITS)
#define BH_LEDGER_RECORDS (1U << 22)
/*
 * From here on the file has trays, each for one request that the layer above has taken. A tray
 * starts with its witness. The request starts BH_TRAY_HEAD_BYTES before its second page.
 */
#define BH_LEDGER_REQUESTS_AT (UINT64_C(1) << 30)
#define BH_LEDGER_TRAYS 4096
#define BH_TRAY_PAGES 258
#define BH_TRAY_HEAD_BYTES 80

/* What the layer above keeps of the mount. */
struct bh_ledger_mount {
    uint8_t instance[16];
    uint8_t options[16]; /* a digest of those that a successor must share */
    uint64_t root;
    uint64_t device;
    uint32_t request_trays; /* that have ever been in use */
    uint32_t maps_direct_files;
    uint32_t init_bytes;
    uint32_t reserved;
    uint8_t init[256];   /* the kernel's first request */
    uint8_t agreed[128]; /* the answer's fuse_init_out, which binds every later daemon */
};

enum bh_ledger_flag {
    BH_LEDGER_READ_ONLY = 1,
    BH_LEDGER_ROOT_SQUASH = 2,
    BH_LEDGER_LOST_ANY = 4, /* these three are those of struct bh_losses */
    BH_LEDGER_LOST_UNTRACED = 8,
    BH_LEDGER_LOST_REFUSED = 16,
    BH_LEDGER_HAS_HAD_LOSSES = 32, /* some mark may have an error */
    BH_LEDGER_OUTER_EMPTY = 64,    /* the outer cache's names and attributes have timed out */
};

struct bh_ledger_header {
    uint64_t magic;
    uint32_t version;
    _Atomic uint32_t flags;
    uint8_t lineage[16];
    uint64_t family;
    uint64_t volume;
    uint64_t snapshot;
    _Atomic uint64_t generation;
    _Atomic uint64_t client_id;
    _Atomic uint64_t term_until_ms; /* of the leases, by the monotonic clock */
    _Atomic uint64_t next_alias_slot;
    /* Numbers in the journal, which go on from daemon to daemon. Those above `committed` count. */
    _Atomic uint64_t committed;
    _Atomic uint64_t last;
    _Atomic uint64_t unmarked; /* the latest change of which an inode has no mark */
    _Atomic uint64_t records_end;
    struct bh_ledger_mount mount;
    uint8_t reserved[3528];
};

/* An open hash table. A mark that says nothing any more is free, and an inode may have two. */
struct bh_ledger_mark {
    _Atomic uint64_t ino;
    _Atomic uint64_t change; /* its latest */
    _Atomic uint64_t parent; /* where it was then; 0 if unknown */
    _Atomic int32_t error;   /* a loss that no fsync has reported yet */
    uint32_t reserved;
};

enum bh_record_kind {
    BH_RECORD_FREE,
    BH_RECORD_HANDLE,
    BH_RECORD_LISTING,
    BH_RECORD_PAGES, /* the outer cache may hold pages of an open file */
    BH_RECORD_LOCK,
    BH_RECORD_HOLDER, /* of locks that were taken through a handle */
};

enum bh_record_flag {
    BH_RECORD_ACCESS = 3, /* O_RDONLY, O_WRONLY or O_RDWR */
    BH_RECORD_SYNCS = 4,
    BH_RECORD_BEGAN_EMPTY = 8,
    BH_RECORD_HAS_LOCKED = 16,
    BH_RECORD_FLOCK = 32,
};

/* Its id is its index, with `serial` above that. Index 0 is never used. */
struct bh_ledger_record {
    _Atomic uint8_t kind; /* stored last */
    _Atomic uint8_t flags;
    _Atomic int16_t value; /* a handle's error, the mode of the pages' lease, or a lock's type */
    uint32_t serial;       /* rises with each use */
    uint32_t next;         /* in a chain, which each daemon builds for itself */
    uint32_t pid;
    uint64_t subject; /* an inode; for a holder, the handle's id */
    uint64_t owner;   /* of a lock; for a handle, the directory that its file was last seen in */
    uint64_t start;
    uint64_t last;
};

struct bh_ledger_file {
    struct bh_ledger_header header;
    struct bh_ledger_mark marks[BH_LEDGER_MARKS];
    struct bh_ledger_record records[BH_LEDGER_RECORDS];
};

/* Kept with each request, and zero at its start. */
struct bh_witness {
    _Atomic uint64_t opened;  /* the id of a handle or listing that it made */
    _Atomic uint64_t changed; /* it may have taken effect, so it must not run again */
};

_Static_assert(sizeof(struct bh_ledger_header) == 4096, "shared format");
_Static_assert(sizeof(struct bh_ledger_mark) == 32, "shared format");
_Static_assert(sizeof(struct bh_ledger_record) == 48, "shared format");
_Static_assert(sizeof(struct bh_ledger_file) <= BH_LEDGER_REQUESTS_AT, "shared format");
