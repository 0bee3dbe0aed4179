/*
 * A thread and the families that it owns. It works in rounds: it takes every job that is waiting,
 * runs them or leaves them at its desk, runs those whose turn has come there, and ends the round of
 * each family. Any other thread may call.
 *
 * Its clock follows the real one, but counts no single step as more than a quarter of a lease. So
 * it never runs fast, and clients are not blamed for time in which the MDS could not hear them.
 * It also stands still until `*loaded_ms`, since the MDS does not listen while it loads families.
 */
#pragma once

#include "mds/family/family.h"

struct bh_worker;

/* Copies `setting`, and gives it a pool, and a desk unless `station` is NULL. The pointers must
 * outlive the worker. */
struct bh_worker *bh_worker_start(const struct bh_family_setting *setting,
                                  struct bh_station *station, uint32_t max_open_databases,
                                  const _Atomic uint64_t *loaded_ms);
/* Runs what is waiting, and closes its families. */
void bh_worker_stop(struct bh_worker *worker);

struct bh_job {
    enum {
        BH_JOB_REQUEST,
        BH_JOB_PEER_CLOSED,
        BH_JOB_CREATE,
        BH_JOB_LOAD,
        BH_JOB_RETIRE,
        BH_JOB_UNLOAD, /* clients or not; returns any loan */
        BH_JOB_BORROW, /* takes `loan`, and `volume`, which was unpacked */
        BH_JOB_WAKE,
    } kind;
    uint64_t family;
    struct bh_peer *peer; /* a reference, which the job takes */
    Bh__Request *request;
    const Bh__VolumeInfo *volume;
    struct bh_loan *loan;
    struct bh_root root;
    struct bh_error *error;
};

/* For the first two kinds. The peers' own bounds limit how many can wait. */
void bh_worker_post(struct bh_worker *worker, const struct bh_job *job);
/* For the others. Blocks until it is done. */
int bh_worker_call(struct bh_worker *worker, const struct bh_job *job);

/* Zeros for a family that it does not serve. */
struct bh_family_stats bh_worker_stats(struct bh_worker *worker, uint64_t family);
struct bh_volume_stats bh_worker_volume_stats(struct bh_worker *worker, uint64_t family,
                                              uint64_t volume);
