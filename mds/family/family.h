/*
 * One tenant's family, as its worker drives it. One thread calls everything but the two that give
 * stats. The times are the worker's: see worker.h.
 */
#pragma once

#include "mds/families.h"
#include "mds/replica/loan.h"
#include "mds/turns/desk.h"

struct bh_family;

/* Outlives the families that are opened with it. */
struct bh_family_setting {
    struct bh_store_pool *pool;
    const struct bh_realm_link *link;
    const char *directory; /* holds each family's */
    uint32_t lease_ms;
    uint32_t client_timeout_ms;
    bool replicated; /* a family that is not here may be on another MDS */
    /* Starts a round, from any thread. */
    void (*wake)(void *worker);
    void *worker;
    struct bh_desk *desk;   /* without one, requests run as they come, and are not counted */
    const uint64_t *now_ms; /* the worker's, for those that the desk starts */
};

/* For g_free. */
char *bh_family_path(const char *directory, uint64_t family);

/* Makes the files, and leaves them closed. */
int bh_family_create(const struct bh_family_setting *setting, const Bh__VolumeInfo *volume,
                     struct bh_root root, struct bh_error *error);
/* With a loan, it uses that store, and leaves it open in the end. */
int bh_family_open(const struct bh_family_setting *setting, const Bh__VolumeInfo *volume,
                   struct bh_loan *loan, uint64_t now_ms, struct bh_family **family,
                   struct bh_error *error);
/* Sends what is decided and closes its connections. Its clients stay on record. */
void bh_family_close(struct bh_family *family);

/* Takes the request, and a reference to the peer. */
void bh_family_serve(struct bh_family *family, struct bh_peer *peer, Bh__Request *request,
                     uint64_t now_ms);
void bh_family_peer_closed(struct bh_family *family, struct bh_peer *peer, uint64_t now_ms);

/*
 * Does what is due, syncs, and lets out the round's messages. Returns when to call it again if
 * nothing else happens, or UINT64_MAX. Cheap when there is nothing to do.
 */
uint64_t bh_family_end_round(struct bh_family *family, uint64_t now_ms);

/* Zero once its store has stopped. */
size_t bh_family_client_count(const struct bh_family *family);
/* As of the last sync. */
struct bh_family_stats bh_family_stats(const struct bh_family *family);
struct bh_volume_stats bh_family_volume_stats(struct bh_family *family, uint64_t volume);
