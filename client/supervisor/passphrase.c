#include "client/supervisor/passphrase.h"

#include "client/crypto/secret.h"
#include "client/daemon.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define VARIABLE "BULKHEAD_PASSPHRASE_FILE"
/* Enough for the daemon to see that one is too long. */
#define KEPT_BYTES (2 * (size_t)BH_SECRET_MAX_BYTES)

int bh_passphrase_keep(void)
{
    const char *path = g_getenv(VARIABLE);
    struct stat status;
    int ends[2];
    if (!path || stat(path, &status) < 0 || !S_ISFIFO(status.st_mode) || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    int source = open(path, O_RDONLY | O_CLOEXEC);
    fcntl(ends[1], F_SETPIPE_SZ, 1 << 20); /* each write to the source may take a page of it */
    ssize_t moved = 1;
    for (size_t left = KEPT_BYTES; source >= 0 && left && moved > 0; left -= (size_t)moved)
        moved = splice(source, NULL, ends[1], NULL, left, 0);
    if (source >= 0)
        close(source);
    close(ends[1]);
    return ends[0];
}

int bh_passphrase_copy(int kept_fd, GStrv *environment)
{
    int ends[2];
    if (kept_fd < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    fcntl(ends[1], F_SETPIPE_SZ, fcntl(kept_fd, F_GETPIPE_SZ));
    tee(kept_fd, ends[1], KEPT_BYTES, SPLICE_F_NONBLOCK);
    close(ends[1]);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", BH_DAEMON_PASSPHRASE_FD);
    *environment = g_environ_setenv(*environment, VARIABLE, path, TRUE);
    return ends[0];
}
