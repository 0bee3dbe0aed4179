/* The process that serves a mount, for as long as its supervisor wants it to. */
#pragma once

#include "client/arguments.h"

/* What it is started with. A supervisor of an earlier release may do that, so they stay. */
enum {
    BH_DAEMON_LINK_FD = 3,
    BH_DAEMON_PASSPHRASE_FD, /* if the passphrase came through a pipe */
    BH_DAEMON_LOCK_FD,       /* if there is a state directory */
    BH_DAEMON_END_FD,
};

/* Returns the exit status. */
int bh_daemon_run(const struct bh_arguments *arguments);
