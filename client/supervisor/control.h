/* The supervisor's socket: upgrades, and one supervisor relieving another. */
#pragma once

#include "client/supervisor/state.h"

/* A failure is only logged: the mount still heals, and SIGUSR2 still upgrades it. */
void bh_control_listen(struct bh_supervisor *supervisor);
void bh_control_close(struct bh_supervisor *supervisor);

/* Serves one caller. Returns true if the mount is now another supervisor's. */
bool bh_control_serve(struct bh_supervisor *supervisor);

/*
 * Changes to the installed program, and tells `caller_fd`, which may be -1. Returns only if this
 * process could not follow its daemon.
 */
void bh_control_upgrade(struct bh_supervisor *supervisor, int caller_fd);

/* Relieves the supervisor of the mount at this one's path. Returns 1 if there is none. */
int bh_control_take_over(struct bh_supervisor *supervisor, struct bh_error *error);
