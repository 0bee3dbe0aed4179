/* The supervisor's state. A descriptor that it does not have is -1. */
#pragma once

#include "client/arguments.h"
#include "client/link.h"

#include <stdbool.h>

/* Whoever serves the mount, or is about to. */
struct bh_peer_daemon {
    int link_fd;
    pid_t pid;   /* 0 if it is another supervisor's, which speaks for it */
    bool ending; /* it has said that the mount is */
};

#define BH_NO_DAEMON ((struct bh_peer_daemon){.link_fd = -1})

struct bh_supervisor {
    const struct bh_arguments *arguments;
    char *program; /* the path that it was started from, where an upgrade puts the next release */
    char *mount_point;
    int signal_fd;
    bool stopping;
    bool upgrade_wanted;

    struct bh_peer_daemon daemon;
    struct bh_error release; /* the daemon's */
    uint64_t serving_since_ms;
    unsigned quick_crashes;

    dev_t device;
    int device_fd;
    int ledger_fd;
    int abort_fd; /* instead of those two, under bulkhead.ko */
    int lock_fd;
    int passphrase_fd;
    int listen_fd;
    ino_t socket_ino; /* of its file */
};
