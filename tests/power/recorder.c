/*
 * These take the place of the C library's calls in the whole process. No sync reaches the kernel,
 * and O_DIRECT is left out, so that a tmpfs will do. A change made by some other call is noticed
 * when the trace is compared with the files.
 */
#include "tests/power/recorder.h"

#include "common/error.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define REPLACES(symbol) __asm__(symbol)
#define SAME_AS(other) __attribute__((alias(other)))

int spy_openat(int at, const char *path, int flags, ...) REPLACES("openat");
int spy_open(const char *path, int flags, ...) REPLACES("open");
int spy_open64(const char *path, int flags, ...) REPLACES("open64") SAME_AS("open");
int spy_mkdirat(int at, const char *path, mode_t mode) REPLACES("mkdirat");
int spy_mkdir(const char *path, mode_t mode) REPLACES("mkdir");
int spy_linkat(int old_at, const char *old, int at, const char *path, int flags) REPLACES("linkat");
int spy_renameat(int old_at, const char *old, int at, const char *path) REPLACES("renameat");
int spy_rename(const char *old, const char *path) REPLACES("rename");
int spy_unlinkat(int at, const char *path, int flags) REPLACES("unlinkat");
int spy_unlink(const char *path) REPLACES("unlink");
ssize_t spy_write(int fd, const void *data, size_t length) REPLACES("write");
ssize_t spy_pwrite(int fd, const void *data, size_t length, off_t offset) REPLACES("pwrite");
ssize_t spy_writev(int fd, const struct iovec *pieces, int count) REPLACES("writev");
int spy_ftruncate(int fd, off_t size) REPLACES("ftruncate");
int spy_fallocate(int fd, int mode, off_t offset, off_t length) REPLACES("fallocate");
int spy_fsync(int fd) REPLACES("fsync");
int spy_fdatasync(int fd) REPLACES("fdatasync") SAME_AS("fsync");

/* Held across each call and its note, so that the trace has the order that the files saw. */
static GRecMutex lock;
static GArray *recording;
static GHashTable *nodes; /* by inode number */
static dev_t device;
static uint32_t last_node = ROOT_NODE;

void recorder_bind(const char *path, uint32_t node)
{
    struct stat status;
    bh_assert(stat(path, &status) == 0);
    if (!nodes)
        nodes = g_hash_table_new(NULL, NULL);
    device = status.st_dev;
    g_hash_table_insert(nodes, GSIZE_TO_POINTER(status.st_ino), GUINT_TO_POINTER(node));
}

void recorder_start(GArray *trace)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    recording = trace;
}

void recorder_stop(void)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    recording = NULL;
    g_clear_pointer(&nodes, g_hash_table_unref);
}

void recorder_promise(enum event_kind kind, uint32_t shard)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    if (recording)
        g_array_append_vals(recording, &(struct event){.kind = kind, .node = shard}, 1);
}

guint recorder_position(void)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    return recording->len;
}

/* 0 for what is not being recorded. */
static uint32_t node_at(int at, const char *path)
{
    struct stat status;
    if (!recording || fstatat(at, path, &status, AT_EMPTY_PATH) < 0 || status.st_dev != device)
        return 0;
    return GPOINTER_TO_UINT(g_hash_table_lookup(nodes, GSIZE_TO_POINTER(status.st_ino)));
}

static void note_file(int fd, struct event event, const void *data)
{
    event.node = node_at(fd, "");
    if (!event.node)
        return;
    event.data = data ? g_bytes_new(data, event.length_bytes) : NULL;
    g_array_append_val(recording, event);
}

static uint32_t split(int at, const char *path, char name[NAME_BYTES])
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *last = g_path_get_basename(path);
    uint32_t node = node_at(at, parent);
    bh_assert(g_strlcpy(name, last, NAME_BYTES) < NAME_BYTES || !node);
    return node;
}

static void note_name(int at, const char *path, struct event event)
{
    if (!recording || !(event.node = split(at, path, event.name)))
        return;
    if (event.kind == EVENT_CREATE || event.kind == EVENT_MKDIR) {
        struct stat status;
        bh_assert(fstatat(at, path, &status, 0) == 0);
        g_hash_table_insert(nodes, GSIZE_TO_POINTER(status.st_ino), GUINT_TO_POINTER(++last_node));
    }
    event.child = event.kind == EVENT_UNLINK ? 0 : node_at(at, path);
    g_array_append_val(recording, event);
}

static int open_noted(int at, const char *path, int flags, va_list more)
{
    mode_t mode = flags & O_CREAT ? va_arg(more, mode_t) : 0;
    if (!(flags & (O_CREAT | O_TRUNC)))
        return syscall(SYS_openat, at, path, flags & ~O_DIRECT, mode);

    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    bool existed = node_at(at, path) != 0;
    int fd = syscall(SYS_openat, at, path, flags & ~O_DIRECT, mode);
    if (fd >= 0 && !existed)
        note_name(at, path, (struct event){.kind = EVENT_CREATE});
    else if (fd >= 0 && flags & O_TRUNC)
        note_file(fd, (struct event){.kind = EVENT_TRUNCATE}, NULL);
    return fd;
}

int spy_openat(int at, const char *path, int flags, ...)
{
    va_list more;
    va_start(more, flags);
    int fd = open_noted(at, path, flags, more);
    va_end(more);
    return fd;
}

int spy_open(const char *path, int flags, ...)
{
    va_list more;
    va_start(more, flags);
    int fd = open_noted(AT_FDCWD, path, flags, more);
    va_end(more);
    return fd;
}

int spy_mkdirat(int at, const char *path, mode_t mode)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    int rc = syscall(SYS_mkdirat, at, path, mode);
    if (rc == 0)
        note_name(at, path, (struct event){.kind = EVENT_MKDIR});
    return rc;
}

int spy_mkdir(const char *path, mode_t mode)
{
    return spy_mkdirat(AT_FDCWD, path, mode);
}

int spy_linkat(int old_at, const char *old, int at, const char *path, int flags)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    int rc = syscall(SYS_linkat, old_at, old, at, path, flags);
    if (rc == 0)
        note_name(at, path, (struct event){.kind = EVENT_LINK});
    return rc;
}

int spy_renameat(int old_at, const char *old, int at, const char *path)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    int rc = syscall(SYS_renameat2, old_at, old, at, path, 0);
    if (rc == 0 && recording) {
        struct event event = {.kind = EVENT_RENAME};
        /* The model has no renames between directories. */
        bh_assert(split(old_at, old, event.old_name) == split(at, path, event.name));
        note_name(at, path, event);
    }
    return rc;
}

int spy_rename(const char *old, const char *path)
{
    return spy_renameat(AT_FDCWD, old, AT_FDCWD, path);
}

int spy_unlinkat(int at, const char *path, int flags)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    int rc = syscall(SYS_unlinkat, at, path, flags);
    if (rc == 0)
        note_name(at, path, (struct event){.kind = EVENT_UNLINK});
    return rc;
}

int spy_unlink(const char *path)
{
    return spy_unlinkat(AT_FDCWD, path, 0);
}

ssize_t spy_write(int fd, const void *data, size_t length)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    ssize_t written = syscall(SYS_write, fd, data, length);
    if (written > 0 && node_at(fd, "")) {
        off_t offset = lseek(fd, 0, SEEK_CUR) - written;
        note_file(fd, (struct event){EVENT_WRITE, .offset = offset, .length_bytes = written}, data);
    }
    return written;
}

ssize_t spy_writev(int fd, const struct iovec *pieces, int count)
{
    g_autoptr(GByteArray) joined = g_byte_array_new();
    for (int i = 0; i < count; i++)
        g_byte_array_append(joined, pieces[i].iov_base, pieces[i].iov_len);
    return spy_write(fd, joined->data, joined->len);
}

ssize_t spy_pwrite(int fd, const void *data, size_t length, off_t offset)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    ssize_t written = syscall(SYS_pwrite64, fd, data, length, offset);
    if (written > 0)
        note_file(fd, (struct event){EVENT_WRITE, .offset = offset, .length_bytes = written}, data);
    return written;
}

int spy_ftruncate(int fd, off_t size)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    int rc = syscall(SYS_ftruncate, fd, size);
    if (rc == 0)
        note_file(fd, (struct event){EVENT_TRUNCATE, .offset = size}, NULL);
    return rc;
}

int spy_fallocate(int fd, int mode, off_t offset, off_t length)
{
    if (mode == FALLOC_FL_KEEP_SIZE)
        return 0; /* it changes nothing that can be read, and a tmpfs would spend memory on it */
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    int rc = syscall(SYS_fallocate, fd, mode, offset, length);
    if (rc == 0 && mode & FALLOC_FL_PUNCH_HOLE)
        note_file(fd, (struct event){EVENT_PUNCH, .offset = offset, .length_bytes = length}, NULL);
    else if (rc == 0)
        note_file(fd, (struct event){EVENT_GROW, .offset = offset + length}, NULL);
    return rc;
}

int spy_fsync(int fd)
{
    g_autoptr(GRecMutexLocker) held = g_rec_mutex_locker_new(&lock);
    note_file(fd, (struct event){.kind = EVENT_SYNC}, NULL);
    return 0;
}
