/* Getting a daemon to serve the mount. Each waits until that is done, or has failed. */
#pragma once

#include "client/supervisor/state.h"

/* This very program, whatever has been installed since. */
#define BH_OWN_PROGRAM "/proc/self/exe"

/* The first, which mounts. */
int bh_replace_begin(struct bh_supervisor *supervisor, struct bh_error *error);

/*
 * Prepares a daemon of `program`, and only then has the current one retire, if there is one. After
 * a failure that one goes on, or there is none. -EIDRM if no later try can succeed.
 */
int bh_replace_daemon(struct bh_supervisor *supervisor, const char *program,
                      struct bh_error *error);

/* After a success there is no daemon, and none has lost anything. */
int bh_replace_retire(struct bh_supervisor *supervisor, struct bh_error *error);
