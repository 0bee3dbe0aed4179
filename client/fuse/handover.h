/* The daemon's side of passing a mount on. All run on its main thread. */
#pragma once

#include "client/fuse/loop.h"

/* Takes the supervisor's next message. If that is to retire, and it can, the process exits. */
void bh_handover_listen(struct bh_mount *mount, struct bh_loop *loop);
/* Tells the supervisor that the mount is ending, so that no successor is wanted. */
void bh_handover_end(const struct bh_mount *mount);

/*
 * After bh_mount_adopt: says that this daemon is prepared, waits until its predecessor is gone, and
 * takes over what that has left. -EINTR if the mount is to end instead.
 */
int bh_handover_succeed(struct bh_mount *mount, struct bh_error *error);
