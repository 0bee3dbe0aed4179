#include "tools/csi/mounts.h"

#include "mds/realm/name.h"
#include "tools/cli/mount.h"
#include "tools/csi/access.h"

#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROBE_TIMEOUT_SEC 3
#define MAX_PROBES 256

int bh_csi_path_resolve(const char *given, char **path, struct bh_error *error)
{
    if (*given != '/' || !bh_text_is_line(given, PATH_MAX - 1))
        return bh_fail(error, -EINVAL, "'%.300s' is no place for a mount: give an absolute path",
                       given);
    g_autofree char *plain = g_canonicalize_filename(given, NULL);
    g_autofree char *parent = g_path_get_dirname(plain);
    g_autofree char *last = g_path_get_basename(plain);
    g_autofree char *real = realpath(parent, NULL);
    *path = g_build_filename(real && g_utf8_validate(real, -1, NULL) ? real : parent, last, NULL);
    return 0;
}

enum bh_csi_occupant bh_csi_mount_find(const char *path, const char *volume)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    bh_assert(table);
    enum bh_csi_occupant found = BH_CSI_VACANT;
    struct mntent entry;
    char line[5 * PATH_MAX]; /* a path's bytes may each be spelt with four */
    while (getmntent_r(table, &entry, line, sizeof line))
        if (g_str_equal(entry.mnt_dir, path))
            found = bh_mount_type_is_ours(entry.mnt_type) && g_str_equal(entry.mnt_fsname, volume)
                        ? BH_CSI_THIS_VOLUME
                        : BH_CSI_SOMETHING_ELSE;
    endmntent(table);
    return found;
}

/* A statfs on a thread of its own. Counted; callers that come while it waits share it. */
struct probe {
    bool done;
    int rc;
    struct statfs status;
    char path[PATH_MAX];
};

static GMutex lock; /* for `probes`, and each one's `done` */
static GCond probe_ended;
static GSList *probes;

static void *run_probe(void *data)
{
    struct probe *probe = data;
    probe->rc = statfs(probe->path, &probe->status) < 0 ? -errno : 0;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    probe->done = true;
    probes = g_slist_remove(probes, probe);
    g_cond_broadcast(&probe_ended);
    g_atomic_rc_box_release(probe);
    return NULL;
}

static struct probe *join_probe(const char *path)
{
    for (const GSList *at = probes; at; at = at->next)
        if (g_str_equal(((struct probe *)at->data)->path, path))
            return g_atomic_rc_box_acquire(at->data);
    if (g_slist_length(probes) == MAX_PROBES)
        return NULL;
    struct probe *probe = g_atomic_rc_box_new0(struct probe);
    g_strlcpy(probe->path, path, sizeof probe->path);
    probes = g_slist_prepend(probes, g_atomic_rc_box_acquire(probe));
    g_thread_unref(g_thread_new("probe", run_probe, probe));
    return probe;
}

int bh_csi_mount_probe(const char *path, struct statfs *status)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    struct probe *probe = join_probe(path);
    if (!probe)
        return -ETIMEDOUT;
    gint64 deadline = g_get_monotonic_time() + PROBE_TIMEOUT_SEC * G_TIME_SPAN_SECOND;
    for (bool in_time = true; in_time && !probe->done;)
        in_time = g_cond_wait_until(&probe_ended, &lock, deadline);
    int rc = probe->done ? probe->rc : -ETIMEDOUT;
    if (rc == 0)
        *status = probe->status;
    g_atomic_rc_box_release(probe);
    return rc == -ECONNABORTED ? -ENOTCONN : rc;
}

bool bh_csi_mount_is_alive(const char *path, const char *volume)
{
    struct statfs status;
    return bh_csi_mount_find(path, volume) == BH_CSI_THIS_VOLUME &&
           bh_csi_mount_probe(path, &status) != -ENOTCONN;
}

int bh_csi_mount_point_prepare(const char *path, const char *volume, struct bh_error *error)
{
    enum bh_csi_occupant occupant = bh_csi_mount_find(path, volume);
    if (occupant == BH_CSI_THIS_VOLUME)
        return 0;
    if (occupant == BH_CSI_SOMETHING_ELSE)
        return bh_fail(error, -EPERM, "something else is mounted at %s: unmount it first", path);
    struct stat status;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) || lstat(path, &status) < 0)
        return bh_fail(error, -EPERM,
                       "cannot make %s: %m; give the driver the kubelet's directory, at the same "
                       "path",
                       path);
    if (!S_ISDIR(status.st_mode))
        return bh_fail(error, -EPERM, "%s is not a directory: remove it", path);
    return 0;
}

/* A remount would not reach the other namespaces, so the options are set before it is attached. */
int bh_csi_mount_bind(const char *source, const char *target, unsigned options,
                      struct bh_error *error)
{
    struct mount_attr wanted = {.attr_set = (options & BH_CSI_READ_ONLY ? MOUNT_ATTR_RDONLY : 0) |
                                            (options & BH_CSI_NO_EXEC ? MOUNT_ATTR_NOEXEC : 0)};
    struct statx status = {0};
    int place = open(source, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (place >= 0)
        statx(place, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status);
    int tree = open_tree(place, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    int rc = 0;
    /* Else a pod would write to the node's own disk. */
    if (!(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        rc = bh_fail(error, -EAGAIN, "%s was unmounted meanwhile: try again", source);
    else if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &wanted, sizeof wanted) < 0 ||
             move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        rc = bh_fail(error, -EIO,
                     "cannot mount at %s: %m; run the driver privileged, on Linux 5.12 or later",
                     target);
    if (tree >= 0)
        close(tree);
    if (place >= 0)
        close(place);
    return rc;
}

int bh_csi_mount_detach(const char *path, const char *volume, struct bh_error *error)
{
    while (bh_csi_mount_find(path, volume) == BH_CSI_THIS_VOLUME) {
        int problem = umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) < 0 ? errno : 0;
        if (problem && bh_csi_mount_find(path, volume) == BH_CSI_THIS_VOLUME)
            return bh_fail(error, -EIO, "cannot unmount %s: %s; run the driver privileged", path,
                           g_strerror(problem));
    }
    return 0;
}
