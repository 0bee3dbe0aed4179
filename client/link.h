/*
 * What a supervisor says to its daemon, to the CLI, and to the supervisor that relieves it. The two
 * ends may be of different releases, so the message's layout and its kinds never change.
 */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <stdint.h>
#include <sys/types.h>

#define BH_LINK_VERSION 1
#define BH_LINK_MAX_FDS 2
/* As /proc shows it. */
#define BH_SUPERVISOR_NAME "bulkhead-super"

#define BH_LINK_PREPARE_MS 120000
#define BH_LINK_RETIRE_MS 60000

enum bh_link_kind {
    BH_LINK_FAILED = 0, /* the text says why; a value of 1: so would every later try */

    /* To a daemon. */
    BH_LINK_BEGIN = 1,   /* mount */
    BH_LINK_INHERIT = 2, /* prepare to take over; brings /dev/fuse and the ledger */
    BH_LINK_GO = 3,     /* the predecessor is gone; a value of 1: its requests may have killed it */
    BH_LINK_RETIRE = 4, /* RETIRED, or FAILED and nothing changes */

    /* From a daemon. */
    BH_LINK_MOUNTED = 5, /* brings /dev/fuse and the ledger */
    BH_LINK_STACKED = 6, /* instead, under bulkhead.ko; brings the connection's `abort` file */
    BH_LINK_PREPARED = 7,
    BH_LINK_SERVING = 8, /* the value is the mount's device, and the text its release */
    BH_LINK_RETIRED = 9,
    BH_LINK_ENDING = 10,

    /* To a supervisor's socket. */
    BH_LINK_UPGRADE = 11,   /* SERVING, with the text "RELEASE PID PATH", or FAILED */
    BH_LINK_TAKE_OVER = 12, /* INHERIT or FAILED; the caller may then send RETIRE */
};

struct bh_letter {
    uint32_t kind;
    uint32_t fd_count;
    uint64_t value;
    struct bh_error says;
    int fds[BH_LINK_MAX_FDS];
};

int bh_link_send(int link_fd, const struct bh_letter *letter);
int bh_link_say(int link_fd, enum bh_link_kind kind, uint64_t value, const char *text);
/* Waits. -EPIPE at the end, or -EPROTO. A letter of a newer version comes as FAILED. */
int bh_link_receive(int link_fd, struct bh_letter *letter);
/* Closes the descriptors that are still its own. */
void bh_letter_close(struct bh_letter *letter);

/* Where this user's supervisors listen. These two are for g_free. */
char *bh_link_directory(void);
char *bh_link_path(const char *directory, dev_t device);
/* These two return a descriptor. */
int bh_link_listen(const char *path);
int bh_link_connect(const char *path);
