/* An open file. */
#pragma once

#include "client/core/acquire.h"
#include "client/core/streams.h"

struct bh_handle {
    GList link;
    struct bh_inode *inode;  /* a reference */
    int access;              /* O_RDONLY, O_WRONLY or O_RDWR */
    bool syncs;              /* O_SYNC or O_DSYNC */
    bool began_empty;        /* the file was, when this was opened */
    _Atomic uint32_t losses; /* the inode's count when this was opened */
    GArray *lock_holders;    /* of Bh__Lock: who has locked through it; may be NULL */
    uint64_t id;             /* in the ledger, or 0 */
    uint32_t holder_records; /* likewise: the first of a chain */
    pthread_mutex_t streams_lock;
    struct bh_streams streams;
};

/* The inode has a lease, or is open already. */
struct bh_handle *bh_handle_new(struct bh_inode *inode, int flags);

/* Likewise, for one that the ledger has already. */
struct bh_handle *bh_handle_restore(struct bh_inode *inode, int flags);

/* -EIO for good once writes or locks that the handle relied on are lost. */
int bh_handle_check(const struct bh_handle *handle);

/* Commits the file and its path. */
int bh_handle_commit(const struct bh_handle *handle, struct bh_caller *caller);

/* Frees record locks at a close, and all that were taken through the handle at the last close. */
int bh_locks_flush(struct bh_handle *handle, struct bh_caller *caller, uint64_t owner);
void bh_locks_close(struct bh_handle *handle);
