#include "client/fuse/handover.h"

#include "client/core/succession.h"
#include "client/fuse/trays.h"
#include "client/link.h"
#include "common/clock.h"
#include "common/log.h"

#include <signal.h>
#include <unistd.h>

/*
 * A call that has changed something may wait for a request that the pause holds back. So the pause
 * is short at first, and the mount runs again between tries.
 */
#define FIRST_PAUSE_MS 250
#define LONGEST_PAUSE_MS 8000
#define BETWEEN_PAUSES_US 100000

struct waiter {
    struct bh_caller caller;
    const struct bh_mount *mount;
    uint64_t until_ms;
};

static bool is_ending(const struct bh_mount *mount)
{
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT) ||
           sigismember(&pending, SIGHUP) || !bh_mount_is_connected(mount);
}

static bool gives_up(struct bh_caller *caller)
{
    const struct waiter *waiter = (const struct waiter *)caller;
    return bh_now_ms() > waiter->until_ms || is_ending(waiter->mount);
}

/* Returns only if the supervisor is gone, and so nobody would follow. */
static int leave(struct bh_mount *mount)
{
    if (bh_link_say(mount->link_fd, BH_LINK_RETIRED, 0, "") == 0) {
        bh_log_info("everything is committed; the next daemon takes over");
        _exit(EXIT_SUCCESS);
    }
    bh_client_unretire(mount->client);
    return -EPIPE;
}

/* Returns only if it fails. */
static int retire(struct bh_mount *mount, struct bh_loop *loop, struct bh_error *error)
{
    bh_log_info("this daemon is making way for another");
    uint64_t until_ms = bh_now_ms() + BH_LINK_RETIRE_MS;
    struct waiter waiter = {{.gives_up = gives_up}, mount, until_ms};
    int rc = bh_client_begin_retiring(mount->client, &waiter.caller);
    for (uint64_t pause_ms = FIRST_PAUSE_MS; rc == 0;
         pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        waiter.until_ms = bh_now_ms() + pause_ms;
        bh_loop_pause(loop, true);
        rc = bh_client_retire(mount->client, &waiter.caller) ?: leave(mount);
        bh_loop_pause(loop, false);
        g_usleep(BETWEEN_PAUSES_US);
        if (rc == -EINTR && bh_now_ms() < until_ms && !is_ending(mount))
            rc = 0;
    }
    bh_client_stay(mount->client);
    if (rc != -EINTR || is_ending(mount))
        return bh_fail(error, rc, "this mount has ended: mount it again");
    return bh_fail(error, -ETIMEDOUT,
                   "the client could not commit its changes within %d s, and goes on as it is: see "
                   "'bulkhead status' and its log, then try again",
                   BH_LINK_RETIRE_MS / 1000);
}

void bh_handover_listen(struct bh_mount *mount, struct bh_loop *loop)
{
    struct bh_letter letter;
    struct bh_error error;
    if (bh_link_receive(mount->link_fd, &letter) < 0) {
        bh_log_warning(
            "the supervisor is gone: this mount goes on, but cannot heal or be upgraded");
        mount->link_fd = -1;
        return;
    }
    bh_letter_close(&letter);
    if (letter.kind == BH_LINK_RETIRE)
        retire(mount, loop, &error);
    else
        bh_error_set(&error, "this client's release does not know that request");
    bh_link_say(mount->link_fd, BH_LINK_FAILED, 0, error.text);
}

void bh_handover_end(const struct bh_mount *mount)
{
    bh_link_say(mount->link_fd, BH_LINK_ENDING, 0, "");
}

int bh_handover_succeed(struct bh_mount *mount, struct bh_error *error)
{
    struct bh_letter letter;
    bh_link_say(mount->link_fd, BH_LINK_PREPARED, 0, "");
    if (bh_link_receive(mount->link_fd, &letter) < 0 || letter.kind != BH_LINK_GO)
        return bh_fail(error, -ECANCELED, "the handover was called off");
    mount->serving = true;
    g_autoptr(GArray) unheard =
        bh_trays_survey(mount->trays, fuse_session_fd(mount->session), letter.value);
    struct waiter waiter = {{.gives_up = gives_up}, mount, UINT64_MAX};
    return bh_client_inherit(mount->client, &waiter.caller, unheard, error);
}
