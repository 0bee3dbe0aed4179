/* Starting a daemon, listening to it, and seeing it end. */
#pragma once

#include "client/supervisor/state.h"

/* A daemon can stay half dead, which nothing announces. So waits look up this often. */
#define BH_CHILD_LOOK_MS 500
#define BH_CHILD_STUCK (-1)

int bh_child_start(const struct bh_supervisor *supervisor, const char *program,
                   struct bh_peer_daemon *child, struct bh_error *error);

/*
 * Waits for its next letter, and meanwhile takes signals. -EPIPE once it is dead; -ETIMEDOUT. With
 * `stoppable`, -EINTR if the supervisor is to stop.
 */
int bh_child_hear(struct bh_supervisor *supervisor, struct bh_peer_daemon *child,
                  uint64_t timeout_ms, bool stoppable, struct bh_letter *letter);
void bh_child_take_signals(struct bh_supervisor *supervisor);

/*
 * Of one that is dead or exiting. Returns its wait status, or BH_CHILD_STUCK if a thread is left in
 * the kernel. That waits for the answer to a request, and can do nothing more.
 */
int bh_child_bury(struct bh_peer_daemon *child);
void bh_child_kill(struct bh_peer_daemon *child);
/* For g_free. */
char *bh_child_describe_end(int status);
/* Collects those that were stuck. */
void bh_child_reap_others(const struct bh_supervisor *supervisor);
