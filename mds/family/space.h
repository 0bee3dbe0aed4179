/*
 * Space that clients were promised and the nodes' reports may not show yet, for each StorageSet.
 * There is one such ledger in a process, since families of all workers share it. Any thread.
 */
#pragma once

#include "proto/mount.pb-c.h"

/* What one client was last promised. Zero is nothing. */
struct bh_promise {
    uint64_t bytes;
    uint64_t until_ms;
};

/* What clients may fill of a StorageSet's free space. The rest covers uneven targets. */
uint64_t bh_space_usable(uint64_t capacity_bytes, uint64_t free_bytes);

/* Each of this many MDS hands out an equal part, so that they need not ask each other. */
void bh_space_share(uint32_t mds_count);

/*
 * Replaces the promise. Returns the bytes granted; -EAGAIN while earlier promises are in the way;
 * or -ENOSPC.
 */
int64_t bh_space_grant(uint32_t storageset, uint64_t usable_bytes, const Bh__Reserve *request,
                       struct bh_promise *promise, uint64_t now_ms);
