#include "tools/cli/mount.h"

#include "client/link.h"
#include "client/mount_point.h"
#include "client/settings.h"
#include "common/address.h"
#include "tools/cli/command.h"
#include "tools/cli/files.h"
#include "tools/cli/launch.h"
#include "tools/cli/mount_guard.h"
#include "tools/cli/report.h"
#include "tools/cli/spelling.h"
#include "tools/cli/volume_key.h"

#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

bool bh_mount_type_is_ours(const char *type)
{
    return strcmp(type, "fuse.bulkhead") == 0 || strcmp(type, "bulkhead") == 0;
}

bool bh_mount_is_listed(const char *path)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    bool listed = false;
    for (const struct mntent *entry; (entry = getmntent(table));)
        if (strcmp(entry->mnt_dir, path) == 0)
            listed = bh_mount_type_is_ours(entry->mnt_type);
    endmntent(table);
    return listed;
}

static int unmount_as_user(const char *path, bool lazy, struct bh_error *error)
{
    const char *argv[] = {"fusermount3", lazy ? "-uz" : "-u", path, NULL};
    g_autofree char *complaint = NULL;
    int status = 0;
    if (!g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, &complaint,
                      &status, NULL))
        return bh_fail(error, -ENOENT, "cannot run fusermount3: install the package fuse3");
    if (status != 0)
        return bh_fail(error, -EBUSY, "%s; end the programs that use it, then try again",
                       g_strchomp(complaint));
    return 0;
}

static int unmount(const char *path, bool lazy, struct bh_error *error)
{
    int rc = umount2(path, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) < 0 ? -errno : 0;
    if (rc == -EPERM)
        rc = unmount_as_user(path, lazy, error);
    else if (rc == -EBUSY)
        bh_error_set(error, "%s is busy: end or move the programs that use it, then try again",
                     path);
    else if (rc < 0)
        bh_error_set(error, "cannot unmount %s: %m; unmount it by hand", path);
    return rc < 0 && bh_mount_is_listed(path) ? rc : 0;
}

int bh_mount_remove(const char *path, struct bh_error *error)
{
    return unmount(path, false, error);
}

int bh_mount_clear_dead(const char *path, struct bh_error *error)
{
    struct statfs status;
    if (bh_mount_is_listed(path) && statfs(path, &status) < 0 &&
        (errno == ENOTCONN || errno == ECONNABORTED))
        return unmount(path, true, error);
    return 0;
}

/* Makes no call on the mount, which may have no daemon just now. */
static bool is_supervised(const char *path)
{
    g_autofree char *directory = bh_link_directory();
    g_autofree char *socket = bh_link_path(directory, bh_mount_device_at(path));
    int fd = bh_mount_is_listed(path) ? bh_link_connect(socket) : -1;
    return fd >= 0 && close(fd) == 0;
}

/* Resolves the links in a mount point's path, and makes sure that it is free or can be taken over.
 */
static int prepare_mount_point(const char *given, bool take_over, char **path,
                               struct bh_error *error)
{
    g_autofree char *resolved = bh_mount_resolve(given);
    bool supervised = is_supervised(resolved);
    if (supervised && take_over) {
        *path = g_steal_pointer(&resolved);
        return 0;
    }
    g_autofree char *absolute = g_canonicalize_filename(given, NULL);
    int rc = supervised ? 0 : bh_mount_clear_dead(absolute, error);
    if (rc < 0)
        return rc;
    *path = realpath(resolved, NULL);
    if (!*path)
        return bh_fail(error, -ENOENT, "cannot mount at %s: %m; name a directory that exists",
                       given);
    rc = supervised ? 0 : bh_mount_clear_dead(*path, error);
    if (rc == 0 && take_over && bh_mount_is_listed(*path))
        return bh_fail(error, -EBUSY,
                       "the mount at %s has no supervisor that this process can reach: share its "
                       "run directory, or unmount it first",
                       *path);
    if (rc == 0 && bh_mount_is_listed(*path))
        return bh_fail(error, -EBUSY, "a volume is already mounted at %s: unmount it first", *path);
    if (rc == 0 && !g_file_test(*path, G_FILE_TEST_IS_DIR))
        return bh_fail(error, -ENOTDIR, "%s is not a directory: mount on a directory", *path);
    return rc;
}

static GStrv client_arguments(const struct bh_call *call, const char *program, const char *config,
                              const char *mount_point)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, program, "--config", config, NULL);
    if (call->option[BH_OPTION_KEY_FILE]) {
        g_autofree char *key_file = g_canonicalize_filename(call->option[BH_OPTION_KEY_FILE], NULL);
        g_strv_builder_add_many(builder, "--key-file", key_file, NULL);
    }
    if (call->option[BH_OPTION_SUBDIRECTORY])
        g_strv_builder_add_many(builder, "--subdirectory", call->option[BH_OPTION_SUBDIRECTORY],
                                NULL);
    if (call->option[BH_OPTION_METRICS])
        g_strv_builder_add_many(builder, "--metrics", call->option[BH_OPTION_METRICS], NULL);
    if (call->option[BH_OPTION_PID_FILE]) {
        g_autofree char *pid_file = g_canonicalize_filename(call->option[BH_OPTION_PID_FILE], NULL);
        g_strv_builder_add_many(builder, "--pid-file", pid_file, NULL);
    }
    if (call->option[BH_OPTION_TAKE_OVER])
        g_strv_builder_add(builder, "--take-over");
    if (call->option[BH_OPTION_READ_ONLY])
        g_strv_builder_add(builder, "--read-only");
    if (call->option[BH_OPTION_COMMIT_ON_CLOSE])
        g_strv_builder_add(builder, "--commit-on-close");
    if (call->option[BH_OPTION_KERNEL])
        g_strv_builder_add(builder, "--kernel");
    g_strv_builder_add_many(builder, bh_call_argument(call, 0), mount_point, NULL);
    return g_strv_builder_end(builder);
}

/* One log for each mount point, so that remounts do not pile up files. */
static int start_detached(const char *const *argv, const char *log_directory,
                          const char *mount_point, struct bh_error *error)
{
    g_autofree char *fallback = g_build_filename(g_get_user_state_dir(), "bulkhead", NULL);
    const char *directory = log_directory ? log_directory : fallback;
    g_autofree char *base = g_path_get_basename(mount_point);
    g_autofree char *log_path =
        g_strdup_printf("%s/mount-%.64s-%08x.log", directory, base, g_str_hash(mount_point));
    struct bh_launch launch;
    int rc = bh_directory_make(directory, 0700, error);
    if (rc == 0)
        rc = bh_launch_start(argv, log_path, &launch, error);
    if (rc == 0)
        rc = bh_launch_finish(&launch, error);
    if (rc == 0)
        printf("Mounted at %s. The client's log is %s\n", mount_point, log_path);
    return rc;
}

/* Of a range of ports, only the client knows which it took. */
static void announce_metrics(const char *wanted, const char *mount_point)
{
    if (!wanted || g_ascii_strcasecmp(wanted, "off") == 0)
        return;
    char address[BH_ADDRESS_MAX_BYTES + 1] = "";
    if (getxattr(mount_point, BH_XATTR_METRICS, address, sizeof address - 1) > 0)
        printf("Its metrics are at http://%s/metrics\n", address);
    else
        bh_report_warning("this mount serves no metrics: see why in the client's log");
}

int bh_run_mount(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name;
    struct bh_settings settings;
    g_autofree char *program = NULL;
    g_autofree char *mount_point = NULL;
    int rc = bh_spelling_member(bh_call_argument(call, 0), &name, error);
    if (rc == 0)
        rc = bh_launch_find("bulkhead-client", &program, error);
    if (rc == 0 && call->option[BH_OPTION_GUARD])
        rc = bh_mount_guard(bh_call_argument(call, 1), error);
    if (rc == 0)
        rc = prepare_mount_point(bh_call_argument(call, 1), call->option[BH_OPTION_TAKE_OVER],
                                 &mount_point, error);
    if (rc == 0)
        rc = bh_key_pass_on(call, error);
    if (rc == 0)
        rc = bh_settings_load(call->option[BH_OPTION_CONFIG], &settings, error);
    if (rc != 0)
        return rc;

    g_auto(GStrv) argv = client_arguments(call, program, settings.path, mount_point);
    if (call->option[BH_OPTION_FOREGROUND]) {
        execv(program, argv);
        rc = bh_fail(error, -EIO, "cannot run %s: %m; install it again", program);
    } else {
        rc = start_detached((const char *const *)argv, settings.log_directory, mount_point, error);
        if (rc == 0)
            announce_metrics(call->option[BH_OPTION_METRICS] ?: settings.metrics_listen,
                             mount_point);
    }
    bh_settings_clear(&settings);
    return rc;
}

int bh_mount_check_device(struct bh_error *error)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return bh_fail(error, -ENODEV, "cannot open /dev/fuse: %m; %s",
                       errno == EACCES ? "run as root, or let this user read and write it"
                                       : "run 'modprobe fuse', or give the container that device");
    close(fd);
    return 0;
}
