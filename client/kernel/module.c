#include "client/kernel/module.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define DEVICE_PATH "/dev/" BH_KERNEL_DEVICE
#define INSTEAD "or leave out --kernel to mount with FUSE"

int bh_module_ask(int device_fd, unsigned long request, void *argument)
{
    int rc = ioctl(device_fd, request, argument);
    return rc < 0 ? -errno : rc;
}

/* A mount helper gets no useful PATH. */
static void load(void)
{
    char *argv[] = {"/sbin/modprobe", "-qa", "fuse", "bulkhead", NULL};
    g_spawn_sync(NULL, argv, NULL, G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL, NULL, NULL, NULL);
}

static int greet(int fd, struct bh_error *error)
{
    struct bh_kernel_hello hello = {.daemon_version = BH_KERNEL_VERSION};
    int rc = bh_module_ask(fd, BH_KERNEL_HELLO, &hello);
    if (rc == -EPROTO)
        return bh_fail(error, rc,
                       "bulkhead.ko has interface version %u, and this client has version %u: "
                       "install both from one release and reload the module, " INSTEAD,
                       hello.module_version, hello.daemon_version);
    if (rc < 0)
        return bh_fail(error, rc,
                       DEVICE_PATH " refuses the client: %s; reload the module, " INSTEAD,
                       g_strerror(-rc));
    return 0;
}

int bh_module_open(struct bh_error *error)
{
    if (geteuid() != 0)
        return bh_fail(error, -EPERM, "only root can use the kernel client: run as root, " INSTEAD);
    if (access(DEVICE_PATH, F_OK) < 0 || access("/dev/fuse", F_OK) < 0)
        load();
    int fd = open(DEVICE_PATH, O_RDWR | O_CLOEXEC);
    if (fd < 0 && (errno == ENOENT || errno == ENODEV || errno == ENXIO))
        return bh_fail(error, -ENODEV,
                       "the module bulkhead.ko is not loaded, and modprobe cannot load it: install "
                       "it for this kernel, " INSTEAD);
    if (fd < 0)
        return bh_fail(error, -EACCES,
                       "cannot open " DEVICE_PATH ": %m; run as the host's root, " INSTEAD);
    int rc = greet(fd, error);
    if (rc < 0)
        close(fd);
    return rc < 0 ? rc : fd;
}

static bool set_descriptor(int context, const char *key, int fd)
{
    char text[16];
    g_snprintf(text, sizeof text, "%d", fd);
    return fsconfig(context, FSCONFIG_SET_STRING, key, text, 0) == 0;
}

/* Closes `context`. -1 and errno on failure. */
static int finish_mount(int context, bool configured, unsigned attributes)
{
    int fd = configured && fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0
                 ? fsmount(context, FSMOUNT_CLOEXEC, attributes)
                 : -1;
    int cause = errno;
    if (context >= 0)
        close(context);
    errno = cause;
    return fd;
}

int bh_module_stack(int device_fd, const char *source, const char *path, bool read_only,
                    struct bh_error *error)
{
    int lower = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int context = lower < 0 ? -1 : fsopen("bulkhead", FSOPEN_CLOEXEC);
    bool configured =
        context >= 0 && fsconfig(context, FSCONFIG_SET_STRING, "source", source, 0) == 0 &&
        set_descriptor(context, "device", device_fd) && set_descriptor(context, "lower", lower) &&
        (!read_only || fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) == 0);
    int fd = finish_mount(context, configured,
                          MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOATIME |
                              (read_only ? MOUNT_ATTR_RDONLY : 0));
    if (fd < 0)
        fd = bh_fail(error, -EIO, "the module refuses to mount on %s: %m; see dmesg, " INSTEAD,
                     path);
    if (lower >= 0)
        close(lower);
    return fd;
}

int bh_module_swap(int mount_fd, const char *path, struct bh_error *error)
{
    if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) < 0 ||
        move_mount(mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return bh_fail(error, -EIO, "cannot put the mount on %s: %m; try again, " INSTEAD, path);
    return 0;
}

/* Through a mount of its own, since the host need not have one of that file system. */
int bh_module_open_abort(dev_t fuse_device, struct bh_error *error)
{
    g_autofree char *name = g_strdup_printf("%u/abort", minor(fuse_device));
    int context = fsopen("fusectl", FSOPEN_CLOEXEC);
    int root = finish_mount(context, context >= 0, 0);
    int fd = root < 0 ? -1 : openat(root, name, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        fd = bh_fail(error, -EIO,
                     "cannot open FUSE's controls: %m; run as the host's root, " INSTEAD);
    if (root >= 0)
        close(root);
    return fd;
}
