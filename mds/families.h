/*
 * The tenants' families that this MDS serves: namespaces, clients, leases and reclaim. Each family
 * belongs to one worker thread. Any other thread may call these.
 */
#pragma once

#include "common/error.h"
#include "mds/family/root.h"
#include "mds/peer.h"

struct bh_families;
struct bh_loan;
struct bh_station;

/* What the families need from the realm. Called on worker threads; none may wait for I/O. */
struct bh_realm_link {
    void *realm;
    /* A fresh capability, good only on that network unless it is 0. */
    void (*mint)(void *realm, uint64_t family, uint32_t volume, uint64_t client, bool read_only,
                 uint32_t network, uint8_t token[32], uint8_t secret[32]);
    /* The StorageSet's packed Bh__StorageMap, for g_free; NULL if `known_epoch` is current. */
    uint8_t *(*map)(void *realm, uint64_t family, uint64_t known_epoch, size_t *length);
    /* Sets capacity_bytes and free_bytes. */
    void (*space)(void *realm, uint64_t family, Bh__Usage *usage);
    /* Whether the chunk's group and slots exist in the family's StorageSet, with all parities. */
    bool (*placed)(void *realm, uint64_t family, const Bh__Chunk *chunk);
    /* The log holds the proof that this chunk is dead. A hint: it may be dropped. */
    void (*chunk_died)(void *realm, uint64_t family, const Bh__Chunk *chunk);
    /* Chunk ids that no extent ever named have been closed: the nodes should sweep. */
    void (*sweep)(void *realm, uint64_t family);
    /*
     * The volume's packed Bh__Policy, for g_free; NULL if `known_serial` is current, or the realm
     * has no record of the volume (not yet, or no more).
     */
    uint8_t *(*policy)(void *realm, uint64_t family, uint64_t known_serial, size_t *length);
    Bh__Quota (*quota)(void *realm, uint64_t family);
    /* What the family now holds and has promised, for the quota of its tenant's other volumes. */
    void (*charge)(void *realm, uint64_t family, uint64_t bytes, uint64_t inodes);
    /* It has compaction jobs for its StorageSet's nodes. A hint, to repeat while it is true. */
    void (*untidy)(void *realm, uint64_t family);
};

struct bh_family_stats {
    uint64_t used_bytes; /* held by all members together */
    uint64_t inodes;     /* of all volumes */
    uint32_t clients;
    struct bh_error failure; /* why the family is stopped; empty if it is not */
    bool compacting;
    uint64_t compacted_bytes;
};

/* Of one volume. Zeros if the family does not have it. */
struct bh_volume_stats {
    uint64_t used_bytes; /* by its files, shared or not */
    uint64_t own_bytes;  /* that no snapshot or other volume holds */
    uint64_t inodes;
    uint32_t clients; /* those of its snapshots too */
    uint32_t snapshots;
    int64_t last_used_sec; /* while it has no clients */
    int64_t retained_until_sec;
};

/* With several MDS, the realm's calls below reach a family wherever it is, through these. */
struct bh_families_cluster {
    void *context;
    /* Takes over a store that was just made here, and waits until it is replicated. */
    int (*adopt)(void *context, uint64_t family, struct bh_error *error);
    int (*retire)(void *context, uint64_t family, struct bh_error *error);
    struct bh_family_stats (*stats)(void *context, uint64_t family);
    struct bh_volume_stats (*volume_stats)(void *context, uint64_t family, uint64_t volume);
};

struct bh_families_options {
    const char *directory;
    uint32_t threads;
    uint32_t lease_ms;
    uint32_t client_timeout_ms; /* a silent client that hinders nobody is evicted after this */
    struct bh_station *station; /* with NULL, nothing is limited or counted */
};

int bh_families_start(const struct bh_families_options *options, const struct bh_realm_link *link,
                      struct bh_families **families, struct bh_error *error);
/* Families are then served only while they are lent. Copies `cluster`. */
int bh_families_start_replicated(const struct bh_families_options *options,
                                 const struct bh_realm_link *link,
                                 const struct bh_families_cluster *cluster,
                                 struct bh_families **families, struct bh_error *error);
/* Blocks until each worker has ended the round that it is in. */
void bh_families_settle(struct bh_families *families);
void bh_families_stop(struct bh_families *families);

/* How many databases each of that many threads may keep open. */
uint32_t bh_families_open_databases(uint32_t threads);

/* Neither waits. The first takes `volume`, which was unpacked; the second has the loan returned. */
void bh_families_borrow(struct bh_families *families, Bh__VolumeInfo *volume, struct bh_loan *loan);
void bh_families_give_back(struct bh_families *families, uint64_t family);

/* These three block until done. `volume` is what Attach will answer, less the wrapped key. */

/* Makes a family with one empty volume, durably, in place of any remains of an earlier attempt. */
int bh_families_create(struct bh_families *families, const Bh__VolumeInfo *volume,
                       struct bh_root root, struct bh_error *error);
/*
 * At start, for each family that the realm has. After an error the family is stopped: each request
 * gets EIO with the cause. -EPROTONOSUPPORT is a newer format.
 */
int bh_families_load(struct bh_families *families, const Bh__VolumeInfo *volume,
                     struct bh_error *error);
/* Stops serving a family, so that the realm can record its deletion. -EBUSY if it has clients. */
int bh_families_retire(struct bh_families *families, uint64_t family, struct bh_error *error);

/* Removes the files of a family whose deletion is recorded. May be repeated. */
void bh_families_erase(struct bh_families *families, uint64_t family);

/* -ENOSPC while the disk is so full that growth is refused. */
int bh_families_check_room(const struct bh_families *families, struct bh_error *error);

/* These do not wait for the worker. */
struct bh_family_stats bh_families_stats(struct bh_families *families, uint64_t family);
struct bh_volume_stats bh_families_volume_stats(struct bh_families *families, uint64_t family,
                                                uint64_t volume);
/* Zeros for a family that is not served here. */
struct bh_family_stats bh_families_local_stats(struct bh_families *families, uint64_t family);
struct bh_volume_stats bh_families_local_volume_stats(struct bh_families *families, uint64_t family,
                                                      uint64_t volume);

/*
 * Takes a request that the peer is allowed to make of this family: AskDead, CompactRequest, Attach,
 * or any that follows Attach. Answers through the peer, and frees it with bh_peer_request_free.
 */
void bh_families_submit(struct bh_families *families, uint64_t family, struct bh_peer *peer,
                        Bh__Request *request);

/* The last word about a peer that attached to this family. */
void bh_families_peer_closed(struct bh_families *families, uint64_t family, struct bh_peer *peer);
