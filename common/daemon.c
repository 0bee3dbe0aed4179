#include "common/daemon.h"

#include "common/log.h"

#include <fcntl.h>
#include <glib.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

void bh_daemon_init(void)
{
    bh_assert(sodium_init() >= 0);
    /* Idle threads of GLib's pools may outlive main, and still have state in OpenSSL. */
    bh_assert(OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL));
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static void report(int ready_fd, const char *line)
{
    if (ready_fd < 0)
        return;
    dprintf(ready_fd, "%s\n", line);
    close(ready_fd);
}

void bh_daemon_ready(int ready_fd)
{
    report(ready_fd, "ready");
}

int bh_daemon_failed(int ready_fd, const struct bh_error *error)
{
    bh_log_error("%s", error->text);
    report(ready_fd, error->text);
    return EXIT_FAILURE;
}

int bh_daemon_lock(const char *directory, struct bh_error *error)
{
    int fd = -1;
    if (g_mkdir_with_parents(directory, 0700) == 0)
        fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return bh_fail(error, -EIO, "cannot use the directory %s: %m; check its path and owner",
                       directory);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        close(fd);
        return bh_fail(error, -EBUSY, "another process is using %s: stop it first", directory);
    }
    return fd;
}
