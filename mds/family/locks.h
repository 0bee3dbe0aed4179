/*
 * One volume's file locks and those who wait for them. No I/O, no clock. After any change, take
 * the waits that it ended with bh_locks_next_granted.
 */
#pragma once

#include "common/lock_set.h"

#include <stdbool.h>

#define BH_LOCKS_PER_CLIENT 16384

struct bh_locks;

/* The caller zeroes it, and keeps it in place until it is granted or cancelled. */
struct bh_lock_wait {
    Bh__Lock lock;
    GQueue *queue; /* its file's, or that of the granted; NULL if in neither */
    GList place;
    GList of_client;
    uint64_t visit; /* the last search for a deadlock that reached it */
};

struct bh_locks *bh_locks_new(void);
/* After every wait has ended. */
void bh_locks_free(struct bh_locks *locks);

bool bh_locks_valid(const Bh__Lock *lock);

/*
 * 0, -ENOLCK, or on a conflict -EAGAIN. With `wait`, a conflict gives -EDEADLK or -EINPROGRESS
 * instead; and, as on Linux, a flock that waits gives up what its holder had.
 */
int bh_locks_set(struct bh_locks *locks, const Bh__Lock *lock, struct bh_lock_wait *wait);
/* Takes a wait in any state. */
void bh_locks_cancel(struct bh_locks *locks, struct bh_lock_wait *wait);
struct bh_lock_wait *bh_locks_next_granted(struct bh_locks *locks);

/*
 * Makes `held` all that the client has; it has no waits. Conflicts are let through: they come from
 * an unlock whose reply was lost, which its client is about to repeat.
 */
void bh_locks_replace(struct bh_locks *locks, uint64_t client, const Bh__Lock *held, size_t count);

/* Good until the next change. */
const Bh__Lock *bh_locks_conflict(const struct bh_locks *locks, const Bh__Lock *wanted);
size_t bh_locks_count(const struct bh_locks *locks, uint64_t client);
/* Whether another client waits for one of its locks. */
bool bh_locks_hinders(const struct bh_locks *locks, uint64_t client);
void bh_locks_each(const struct bh_locks *locks, void (*visit)(void *context, const Bh__Lock *lock),
                   void *context);
