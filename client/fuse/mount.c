#include "client/fuse/mount.h"

#include "client/fuse/device.h"
#include "client/fuse/loop.h"
#include "client/fuse/places.h"
#include "client/fuse/request.h"
#include "client/fuse/trays.h"
#include "client/mount_point.h"
#include "common/log.h"

#include <glib.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/*
 * The kernel holds back read-ahead and write-back beyond this many requests, with their pages
 * locked. A recall cannot go around pages that it has not heard of, so there is room for all that
 * the threads can take. Read-ahead that no program waits for stops much sooner.
 */
#define BACKGROUND_REQUESTS (BH_MOUNT_MAX_THREADS - BH_MOUNT_MAX_LOCK_WAITS - 128)
#define CONGESTED_REQUESTS 128
#define KERNEL_READ_AHEAD_KIB "8192"

static int drop_attr(void *context, uint64_t ino)
{
    struct bh_mount *mount = context;
    if (!mount->serving)
        return 0;
    return fuse_lowlevel_notify_inval_inode(mount->session, bh_mount_node(mount, ino), -1, 0);
}

static void drop_pages(void *context, uint64_t ino, uint64_t offset, uint64_t length)
{
    struct bh_mount *mount = context;
    if (mount->serving)
        fuse_lowlevel_notify_inval_inode(mount->session, ino, (off_t)offset, (off_t)length);
}

/* Removing a directory's entry would break getcwd below it, and unmount what is mounted on it. */
static bool drop_name(void *context, uint64_t parent, const char *name, bool is_directory)
{
    struct bh_mount *mount = context;
    if (!mount->serving)
        return true;
    if (is_directory && !mount->expires_names)
        return false;
    int rc =
        fuse_lowlevel_notify_expire_entry(mount->session, bh_mount_node(mount, parent), name,
                                          strlen(name), is_directory ? FUSE_LL_EXPIRE_ONLY : 0);
    return rc == 0 || rc == -ENOENT;
}

struct bh_outer_cache bh_mount_outer_cache(struct bh_mount *mount)
{
    return (struct bh_outer_cache){
        .context = mount, .drop_attr = drop_attr, .drop_pages = drop_pages, .drop_name = drop_name};
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    struct bh_mount *mount = context;
    mount->expires_names = connection->capable & FUSE_CAP_EXPIRE_ONLY;
    /* The kernel truncates at open and clears setuid bits itself, with the checks that they need.
     */
    connection->want &=
        ~(unsigned)(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_AUTO_INVAL_DATA);
    connection->want |=
        connection->capable & (FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK | FUSE_CAP_CACHE_SYMLINKS |
                               FUSE_CAP_EXPLICIT_INVAL_DATA);
    connection->max_write = BH_IO_MAX_BYTES;
    connection->max_background = BACKGROUND_REQUESTS;
    connection->congestion_threshold = CONGESTED_REQUESTS;
}

/* libfuse explains a failure only in its log. */
static struct bh_error last_complaint = {"no reason given"};
static GMutex complaint_lock;

__attribute__((format(printf, 2, 0))) static void on_log(G_GNUC_UNUSED enum fuse_log_level level,
                                                         const char *format, va_list arguments)
{
    g_autofree char *text = g_strchomp(g_strdup_vprintf(format, arguments));
    bh_log_warning("%s", text);
    g_mutex_lock(&complaint_lock);
    bh_error_set(&last_complaint, "%s", text);
    g_mutex_unlock(&complaint_lock);
}

int bh_mount_check(const char *path, struct bh_error *error)
{
    if (access("/dev/fuse", F_OK) < 0)
        return bh_fail(error, -ENODEV,
                       "there is no /dev/fuse: run 'modprobe fuse', or give the container that "
                       "device");
    if (access("/dev/fuse", R_OK | W_OK) < 0)
        return bh_fail(error, -EACCES, "cannot open /dev/fuse: run as root, or give it mode 0666");
    struct stat status;
    if (stat(path, &status) < 0)
        return bh_fail(error, -EINVAL, "cannot mount on %s: %m; %s", path,
                       errno == ENOTCONN ? "unmount the dead mount there first"
                                         : "name an existing directory");
    if (!S_ISDIR(status.st_mode))
        return bh_fail(error, -ENOTDIR, "cannot mount on %s: it is not a directory; name one",
                       path);
    return 0;
}

static struct fuse_session *new_session(struct bh_mount *mount, const char *source, bool read_only)
{
    struct fuse_lowlevel_ops operations = {.init = on_init};
    bh_add_name_operations(&operations);
    bh_add_directory_operations(&operations);
    bh_add_attribute_operations(&operations);
    bh_add_file_operations(&operations);
    bh_add_lock_operations(&operations);
    if (mount->amend_operations)
        mount->amend_operations(&operations);

    g_autofree char *options =
        g_strdup_printf("-ofsname=%s,subtype=bulkhead,default_permissions,noatime%s%s", source,
                        geteuid() == 0 ? ",allow_other" : "", read_only ? ",ro" : "");
    char *words[] = {"bulkhead-client", options, NULL};
    struct fuse_args arguments = FUSE_ARGS_INIT(2, words);
    fuse_set_log_func(on_log);
    struct fuse_session *session =
        fuse_session_new(&arguments, &operations, sizeof operations, mount);
    fuse_opt_free_args(&arguments);
    return session;
}

static int make_parts(struct bh_mount *mount, struct bh_error *error)
{
    int rc = bh_trays_new(mount->ledger, &mount->trays, error);
    if (rc == 0 && bh_places_new(mount, &mount->places) < 0) {
        bh_trays_free(mount->trays);
        return bh_fail(error, -EAGAIN, "cannot start a thread: raise 'ulimit -u' or pids.max");
    }
    return rc;
}

static void take_session(struct bh_mount *mount, struct fuse_session *session, int device_fd)
{
    bh_assert(fuse_session_custom_io(session, &bh_device_io, device_fd) == 0);
    bh_assert(fuse_set_signal_handlers(session) == 0);
    mount->session = session;
}

int bh_mount_attach(struct bh_mount *mount, const char *source, bool read_only,
                    struct bh_error *error)
{
    int rc = make_parts(mount, error);
    if (rc < 0)
        return rc;
    struct fuse_session *session = new_session(mount, source, read_only);
    if (!session || fuse_session_mount(session, mount->path) != 0) {
        if (session)
            fuse_session_destroy(session);
        bh_places_free(mount->places);
        bh_trays_free(mount->trays);
        return bh_fail(error, -EIO,
                       "cannot mount on %s (%s): run as root, or install fuse3 and own that "
                       "directory",
                       mount->path, last_complaint.text);
    }
    take_session(mount, session, fuse_session_fd(session));
    return 0;
}

int bh_mount_adopt(struct bh_mount *mount, const char *source, int device_fd,
                   struct bh_error *error)
{
    int rc = make_parts(mount, error);
    if (rc < 0)
        return rc;
    struct fuse_session *session = new_session(mount, source, false);
    bh_assert(session);
    take_session(mount, session, device_fd);
    struct bh_ledger_mount kept = mount->ledger->file->header.mount;
    mount->root = kept.root;
    mount->device = kept.device;
    bh_device_take(mount, kept.init, kept.init_bytes);
    fuse_session_process_buf(session,
                             &(struct fuse_buf){.mem = kept.init, .size = kept.init_bytes});
    return 0;
}

static bool set_in_sysfs(const char *path, const char *value)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool set = fd >= 0 && write(fd, value, strlen(value)) > 0;
    if (fd >= 0)
        close(fd);
    return set;
}

/* Only root may raise it. It matters to mappings, and to all reads on kernels before 6.6. */
static void raise_read_ahead(dev_t device)
{
    g_autofree char *setting =
        g_strdup_printf("/sys/class/bdi/%u:%u/read_ahead_kb", major(device), minor(device));
    set_in_sysfs(setting, KERNEL_READ_AHEAD_KIB);
}

bool bh_mount_is_connected(const struct bh_mount *mount)
{
    return poll(&(struct pollfd){.fd = fuse_session_fd(mount->session)}, 1, 0) == 0;
}

/* After a lazy unmount the connection lives on, and the path may be another mount's. */
static bool has_lost_its_path(const struct bh_mount *mount)
{
    return bh_mount_device_at(mount->path) != mount->device;
}

bool bh_mount_holds_its_path(const struct bh_mount *mount)
{
    return bh_mount_is_connected(mount) && !has_lost_its_path(mount);
}

void bh_mount_cut_off(void *context)
{
    struct bh_mount *mount = context;
    bool mounted = !has_lost_its_path(mount);
    if (!bh_mount_is_connected(mount) ||
        (mounted && umount2(mount->path, MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW) == 0))
        return;
    g_autofree char *control =
        g_strdup_printf("/sys/fs/fuse/connections/%u/abort", minor(mount->device));
    /* libfuse unmounts only what it mounted itself, and what is still connected. */
    if ((set_in_sysfs(control, "1") || mount->inherited) && mounted)
        bh_mount_remove_lazily(mount->path);
}

void bh_mount_note_device(struct bh_mount *mount)
{
    mount->device = bh_mount_device_at(mount->path);
    mount->ledger->file->header.mount.device = mount->device;
    raise_read_ahead(mount->device);
}

void bh_mount_greet(struct bh_mount *mount)
{
    struct fuse_session *session = mount->session;
    /* The answer to the kernel's first request resets the read-ahead, so that goes first. */
    struct fuse_buf first = {0};
    if (fuse_session_receive_buf(session, &first) > 0)
        fuse_session_process_buf(session, &first);
    free(first.mem);
    mount->serving = true;
    bh_mount_note_device(mount);
}

void bh_mount_serve(struct bh_mount *mount)
{
    if (!mount->inherited)
        bh_mount_greet(mount);
    mount->announce(mount);
    bh_loop_run(mount, bh_mount_cut_off, mount);
    mount->serving = false;
}

/* Puts a device with no connection in the place of the session's. */
static bool disconnect(const struct bh_mount *mount)
{
    int blank = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (blank < 0)
        return false;
    bool replaced = dup3(blank, fuse_session_fd(mount->session), O_CLOEXEC) >= 0;
    close(blank);
    return replaced;
}

void bh_mount_detach(struct bh_mount *mount)
{
    bh_places_free(mount->places);
    bh_trays_free(mount->trays);
    fuse_remove_signal_handlers(mount->session);
    if (bh_mount_is_connected(mount) && has_lost_its_path(mount) && !disconnect(mount))
        return; /* libfuse would unmount whatever is there now */
    fuse_session_unmount(mount->session);
    fuse_session_destroy(mount->session);
}
