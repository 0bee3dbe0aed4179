/*
 * What every daemon does alike. Daemons stay in the foreground and log to standard error.
 * Whoever starts one may pass `--ready-fd N`, a pipe that gets one line: "ready", or why not.
 */
#pragma once

#include "common/error.h"

/* Call first: sets up the crypto libraries, ignores SIGPIPE, and raises the limit on open files. */
void bh_daemon_init(void);

/* `ready_fd` may be -1. Both close it. The second logs the error and returns the exit status. */
void bh_daemon_ready(int ready_fd);
int bh_daemon_failed(int ready_fd, const struct bh_error *error);

/* Makes `directory` if need be and locks it for this process. Returns the lock's descriptor. */
int bh_daemon_lock(const char *directory, struct bh_error *error);
