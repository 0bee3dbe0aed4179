#include "client/supervisor/control.h"

#include "client/mount_point.h"
#include "client/supervisor/child.h"
#include "client/supervisor/rebirth.h"
#include "client/supervisor/replace.h"
#include "common/log.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define REQUEST_MS 2000
/* The supervisor may be waiting for a daemon that waits for the realm. */
#define OFFER_MS BH_LINK_PREPARE_MS

static char *socket_path(dev_t device)
{
    g_autofree char *directory = bh_link_directory();
    return bh_link_path(directory, device);
}

void bh_control_listen(struct bh_supervisor *supervisor)
{
    g_autofree char *directory = bh_link_directory();
    g_autofree char *path = socket_path(supervisor->device);
    int fd = g_mkdir_with_parents(directory, 0700) < 0 ? -errno : bh_link_listen(path);
    struct stat status;
    if (fd < 0)
        bh_log_warning("cannot listen at %s: %s; only SIGUSR2 can upgrade this mount, unless "
                       "BULKHEAD_RUN_DIRECTORY names a better place",
                       path, g_strerror(-fd));
    else if (stat(path, &status) == 0)
        supervisor->socket_ino = status.st_ino;
    supervisor->listen_fd = MAX(fd, -1);
}

/* While this mount drained, a new one may have got its device's number. */
void bh_control_close(struct bh_supervisor *supervisor)
{
    if (supervisor->listen_fd < 0)
        return;
    g_autofree char *path = socket_path(supervisor->device);
    struct stat status;
    if (stat(path, &status) == 0 && status.st_ino == supervisor->socket_ino)
        unlink(path);
    close(supervisor->listen_fd);
    supervisor->listen_fd = -1;
}

static int check_may_change(const struct bh_supervisor *supervisor, struct bh_error *error)
{
    if (supervisor->stopping || supervisor->daemon.ending)
        return bh_fail(error, -ESHUTDOWN, "the mount is ending: mount it again");
    if (supervisor->device_fd < 0)
        return bh_fail(error, -EOPNOTSUPP,
                       "a mount through bulkhead.ko cannot change its daemon: unmount it, and "
                       "mount it again");
    return 0;
}

static void refuse(const struct bh_supervisor *supervisor, int caller_fd, const char *what,
                   struct bh_error *error)
{
    bh_error_set(error, "%s was not %s: %s", supervisor->mount_point, what, error->text);
    bh_log_warning("%s", error->text);
    bh_link_say(caller_fd, BH_LINK_FAILED, 0, error->text);
}

void bh_control_upgrade(struct bh_supervisor *supervisor, int caller_fd)
{
    struct bh_error error;
    if (check_may_change(supervisor, &error) < 0 ||
        bh_replace_daemon(supervisor, supervisor->program, &error) < 0) {
        refuse(supervisor, caller_fd, "upgraded", &error);
        return;
    }
    g_autofree char *done = g_strdup_printf("%s %d %s", supervisor->release.text,
                                            supervisor->daemon.pid, supervisor->mount_point);
    bh_link_say(caller_fd, BH_LINK_SERVING, supervisor->device, done);
    bh_rebirth_leave(supervisor);
}

static bool hand_over(struct bh_supervisor *supervisor, struct bh_peer_daemon *heir)
{
    struct bh_error error;
    struct bh_letter letter = {.kind = BH_LINK_INHERIT,
                               .fd_count = 2,
                               .fds = {supervisor->device_fd, supervisor->ledger_fd}};
    int rc = check_may_change(supervisor, &error);
    /* The lock would be freed, and the next mount with that directory would evict this one. */
    if (rc == 0 && supervisor->lock_fd >= 0)
        rc = bh_fail(&error, -EBUSY, "it has a state directory: use 'bulkhead client upgrade'");
    if (rc == 0 && (bh_link_send(heir->link_fd, &letter) < 0 ||
                    bh_child_hear(supervisor, heir, BH_LINK_PREPARE_MS, true, &letter) < 0 ||
                    letter.kind != BH_LINK_RETIRE))
        rc = bh_fail(&error, -ECANCELED, "the other client did not get ready");
    if (rc == 0)
        rc = bh_replace_retire(supervisor, &error);
    if (rc < 0)
        refuse(supervisor, heir->link_fd, "handed over", &error);
    if (rc < 0 || bh_link_say(heir->link_fd, BH_LINK_RETIRED, 0, "") < 0)
        return false;
    bh_log_info("another supervisor has taken the mount over");
    close(supervisor->listen_fd); /* the file is the other's to replace */
    supervisor->listen_fd = -1;
    return true;
}

/* Whoever has /dev/fuse sees all that programs write. */
static bool is_trusted(int link_fd)
{
    struct ucred peer;
    return getsockopt(link_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

bool bh_control_serve(struct bh_supervisor *supervisor)
{
    struct bh_peer_daemon caller = {.link_fd =
                                        accept4(supervisor->listen_fd, NULL, NULL, SOCK_CLOEXEC)};
    struct bh_letter letter;
    bool relieved = false;
    if (caller.link_fd < 0)
        return false;
    if (!is_trusted(caller.link_fd)) {
        bh_link_say(caller.link_fd, BH_LINK_FAILED, 0, "this mount is another user's: run as root");
    } else if (bh_child_hear(supervisor, &caller, REQUEST_MS, true, &letter) == 0) {
        bh_letter_close(&letter);
        if (letter.kind == BH_LINK_UPGRADE)
            bh_control_upgrade(supervisor, caller.link_fd);
        else if (letter.kind == BH_LINK_TAKE_OVER)
            relieved = hand_over(supervisor, &caller);
        else
            bh_link_say(
                caller.link_fd, BH_LINK_FAILED, 0,
                "this mount's release does not know that request: send its supervisor SIGUSR2");
    }
    close(caller.link_fd);
    return relieved;
}

int bh_control_take_over(struct bh_supervisor *supervisor, struct bh_error *error)
{
    dev_t device = bh_mount_device_at(supervisor->mount_point);
    g_autofree char *path = socket_path(device);
    struct bh_peer_daemon other = {.link_fd = bh_link_connect(path)};
    if (other.link_fd < 0)
        return 1;
    struct bh_letter letter = {0};
    int rc =
        is_trusted(other.link_fd) ? bh_link_say(other.link_fd, BH_LINK_TAKE_OVER, 0, "") : -EPERM;
    if (rc == 0)
        rc = bh_child_hear(supervisor, &other, OFFER_MS, true, &letter);
    if (rc < 0 || letter.kind != BH_LINK_INHERIT || letter.fd_count != 2) {
        close(other.link_fd);
        return rc < 0
                   ? bh_fail(error, rc, "the supervisor at %s does not answer: see its log", path)
                   : bh_fail(error, -EBUSY, "%s", letter.says.text);
    }
    if (supervisor->arguments->ready_fd >= 0)
        setsid();
    supervisor->device = device;
    supervisor->device_fd = letter.fds[0];
    supervisor->ledger_fd = letter.fds[1];
    supervisor->daemon = other;
    rc = bh_replace_daemon(supervisor, BH_OWN_PROGRAM, error);
    if (rc == 0 || supervisor->daemon.link_fd != other.link_fd || supervisor->daemon.pid)
        return 0; /* the mount is this one's, to heal if need be */
    close(other.link_fd);
    supervisor->daemon = BH_NO_DAEMON;
    return rc;
}
