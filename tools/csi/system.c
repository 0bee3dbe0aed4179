#include "tools/csi/system.h"

#include <glib.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

int bh_csi_file_write(const char *directory, const char *name, const char *text,
                      struct bh_error *error)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    g_autoptr(GError) problem = NULL;
    if (!g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, &problem))
        return bh_fail(error, -EIO, "%s; check the run directory's free space", problem->message);
    return 0;
}

int bh_csi_directory_remove(const char *path, struct bh_error *error)
{
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        unlink(file);
    }
    if (rmdir(path) < 0 && errno != ENOENT)
        return bh_fail(error, -EIO, "cannot remove %s: %m; remove it by hand", path);
    return 0;
}

int bh_csi_socket_address(const char *path, struct sockaddr_un *address, struct bh_error *error)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (g_strlcpy(address->sun_path, path, sizeof address->sun_path) >= sizeof address->sun_path)
        return bh_fail(error, -EIO, "%s is too long for a socket: choose a shorter path", path);
    return 0;
}

int bh_csi_listen(const char *path, int type, struct bh_error *error)
{
    struct sockaddr_un address;
    int rc = bh_csi_socket_address(path, &address, error);
    if (rc < 0)
        return rc;
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        chmod(path, 0660) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    rc = bh_fail(error, -EIO, "cannot listen at %s: %m; name a free path in a writable directory",
                 path);
    if (fd >= 0)
        close(fd);
    return rc;
}

int bh_csi_watch_signals(void)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
    int fd = signalfd(-1, &endings, SFD_CLOEXEC);
    bh_assert(fd >= 0);
    return fd;
}
