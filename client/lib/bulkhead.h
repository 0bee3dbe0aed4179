/*
 * libbulkhead: a Bulkhead volume without a mount. It is a client like any other, so it and every
 * mount see each other's changes. docs/reference/library.md is the manual.
 *
 * Failures are negative errnos. Any thread may call, but a queue or a directory serves one thread
 * at a time, and no call may be under way on a handle that is being closed. After fork, every call
 * on the parent's handles fails in the child with -ENOTCONN; the child connects for itself.
 *
 * A program built against this header works with every later libbulkhead.so.1. Structures keep
 * their size and layout, except bulkhead_options, which states its own. Fields named `reserved`
 * must be zero when passed in, and come back as zero until a release gives them a meaning. A
 * flag that a call does not know gives -EINVAL.
 */
#ifndef BULKHEAD_H
#define BULKHEAD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Grows by one with each release that adds to this header. */
#define BULKHEAD_API_LEVEL 2

struct bulkhead_volume;
struct bulkhead_file;
struct bulkhead_dir;
struct bulkhead_queue;

/* The library's release, such as "1.0.0". */
const char *bulkhead_version(void);

/*
 * The cause and the cure of this thread's last failed call, in one line. Good until the thread's
 * next call. Never NULL.
 */
const char *bulkhead_last_error(void);

/*
 * Sends the log of all volumes to `log`, or nowhere if it is NULL, as at first. `level` is "info",
 * "warning" or "error". It is called on any thread, one line at a time, with the library's locks
 * held, so heartbeats and other calls wait for it. It must not block, fork, call the library, or
 * take a lock that some thread holds around a call of the library. Once bulkhead_set_log returns,
 * the former function is not running, and is never called again.
 */
typedef void bulkhead_log_fn(void *context, const char *level, const char *line);
void bulkhead_set_log(bulkhead_log_fn *log, void *context);

/* Volumes. */

#define BULKHEAD_READ_ONLY 0x01000000U       /* every change fails with -EROFS */
#define BULKHEAD_COMMIT_ON_CLOSE 0x02000000U /* closing a file open for writing syncs it */

/* Zero it, then set `size`. Zero or NULL is each field's default. */
struct bulkhead_options {
    uint32_t size; /* sizeof(struct bulkhead_options) */
    uint32_t flags;
    const char *config;    /* default: $BULKHEAD_CONFIG, or else /etc/bulkhead/config */
    const char *key_file;  /* default: follow the volume's key reference */
    uint64_t memory_bytes; /* for caches and buffers, from 128 MiB; default: the config's */
};

/*
 * `name` is "TENANT/VOLUME", or "TENANT/VOLUME@SNAPSHOT", which is read-only. `options` may be
 * NULL. -EAGAIN if the process may not start enough threads, and -ENOMEM if it may not map the
 * buffers.
 */
int bulkhead_connect(const char *name, const struct bulkhead_options *options,
                     struct bulkhead_volume **volume);

/*
 * Closes the volume's queues, files and directories, makes every change durable, and frees the
 * volume, whatever the result. -EIO if a change was lost, or if a queue still has a write or a sync
 * that failed or has not finished, which is abandoned as by bulkhead_queue_close.
 */
int bulkhead_disconnect(struct bulkhead_volume *volume);

/*
 * Names. A path starts at the volume's root, with or without a leading '/', and neither ".." nor a
 * symbolic link leads out of the volume. It may go through .snapshots. Permissions are checked for
 * the user, groups and umask that the process had when it connected.
 */

struct bulkhead_time {
    int64_t sec;
    int64_t nsec;
};

struct bulkhead_attr {
    uint64_t ino;
    uint64_t size;
    uint64_t blocks; /* of 512 bytes */
    uint32_t mode;   /* type and permissions, as st_mode */
    uint32_t nlink;
    uint32_t uid;
    uint32_t gid;
    struct bulkhead_time atime;
    struct bulkhead_time mtime;
    struct bulkhead_time ctime;
    uint64_t reserved[5]; /* the first is kept for a mask of the fields that are added later */
};

#define BULKHEAD_NOFOLLOW 0x04000000U /* describe a symbolic link, not what it names */

int bulkhead_stat(struct bulkhead_volume *volume, const char *path, uint32_t flags,
                  struct bulkhead_attr *attr);
int bulkhead_mkdir(struct bulkhead_volume *volume, const char *path, uint32_t mode);
int bulkhead_rmdir(struct bulkhead_volume *volume, const char *path);
int bulkhead_unlink(struct bulkhead_volume *volume, const char *path);

#define BULKHEAD_NOREPLACE 0x08000000U /* -EEXIST if `to` exists */

int bulkhead_rename(struct bulkhead_volume *volume, const char *from, const char *to,
                    uint32_t flags);

/* Makes every write and change of names so far durable. -EIO if one was lost since the last. */
int bulkhead_sync(struct bulkhead_volume *volume);

/* Directories. */

struct bulkhead_entry {
    struct bulkhead_attr attr; /* of the entry itself, even if it is a symbolic link */
    char name[256];
};

int bulkhead_opendir(struct bulkhead_volume *volume, const char *path, struct bulkhead_dir **dir);
/* Returns how many entries it gave, and 0 at the end. In no order, and without "." and "..". */
int bulkhead_readdir(struct bulkhead_dir *dir, struct bulkhead_entry *entries, uint32_t capacity);
int bulkhead_closedir(struct bulkhead_dir *dir);

/* Files. */

/*
 * Opens a regular file. `flags` are those of <fcntl.h>: O_RDONLY, O_WRONLY or O_RDWR, with any of
 * O_CREAT, O_EXCL, O_TRUNC, O_APPEND, O_NOFOLLOW, O_SYNC and O_DSYNC. O_CLOEXEC, O_DIRECT,
 * O_LARGEFILE, O_NOATIME, O_NOCTTY and O_NONBLOCK do nothing. `mode` is for O_CREAT.
 */
int bulkhead_open(struct bulkhead_volume *volume, const char *path, int flags, uint32_t mode,
                  struct bulkhead_file **file);

/*
 * Frees the handle whatever the result, and reports writes that are known to be lost. It does not
 * sync, except with BULKHEAD_COMMIT_ON_CLOSE. Requests that were submitted on the file still
 * finish, but that sync covers only the writes that have finished already.
 */
int bulkhead_close(struct bulkhead_file *file);

int bulkhead_fstat(struct bulkhead_file *file, struct bulkhead_attr *attr);
int bulkhead_ftruncate(struct bulkhead_file *file, uint64_t size);
/* Makes the file's name and its finished writes durable. */
int bulkhead_fsync(struct bulkhead_file *file);

/*
 * Both take any length and alignment, and return the bytes moved. A read is short only at the end
 * of the file, and a write only if an error, such as a full volume, came after some of it. After a
 * failed read the buffer's contents are undefined.
 */
int64_t bulkhead_pread(struct bulkhead_file *file, void *buffer, uint64_t length, uint64_t offset);
int64_t bulkhead_pwrite(struct bulkhead_file *file, const void *buffer, uint64_t length,
                        uint64_t offset);

/*
 * As copy_file_range between two files of one connection, or within one file: from 64 KiB on, the
 * copy shares the source's storage and no data moves. Returns the bytes copied, which are fewer
 * only at the source's end or if an error came after some. -EINVAL if the ranges overlap, and
 * -EBADF if `to` has O_APPEND. `flags` must be 0.
 */
int64_t bulkhead_copy(struct bulkhead_file *from, uint64_t from_offset, struct bulkhead_file *to,
                      uint64_t to_offset, uint64_t length, uint32_t flags);

/*
 * In a write-once volume, for the file's owner: ends appends for good, durably, and records the
 * SHA-256 of the content, which it reads for that. Does nothing to a sealed file. `sha256` may be
 * NULL, or gets the recorded hash as 64 hex digits and a NUL. -EOPNOTSUPP in any other volume.
 */
int bulkhead_seal(struct bulkhead_file *file, char sha256[65]);

/* Queues: many reads and writes at once. They run, and finish, in any order. */

#define BULKHEAD_OP_READ 1U
#define BULKHEAD_OP_WRITE 2U
#define BULKHEAD_OP_FSYNC 3U /* uses only `file` and `tag` */

struct bulkhead_request {
    uint32_t op;
    uint32_t flags; /* none yet */
    struct bulkhead_file *file;
    void *buffer; /* the library's until the request's completion has been returned */
    uint64_t length;
    uint64_t offset;
    uint64_t tag; /* any value */
    uint64_t reserved[2];
};

struct bulkhead_completion {
    uint64_t tag;
    int64_t result; /* as of bulkhead_pread, bulkhead_pwrite or bulkhead_fsync */
    uint64_t reserved[2];
};

#define BULKHEAD_MAX_DEPTH 65536U

/*
 * `depth`: the most requests that are submitted and not yet returned by bulkhead_wait. -EAGAIN if
 * the process may not start enough threads.
 */
int bulkhead_queue_open(struct bulkhead_volume *volume, uint32_t depth,
                        struct bulkhead_queue **queue);

/*
 * Copies requests into the queue without waiting for I/O, and returns how many it took: fewer than
 * `count` only if the queue is full. Each gets one completion, which is also how a bad one fails.
 * They proceed whether or not the program calls again. This and bulkhead_wait may wait for DNS,
 * whatever the timeout, when they connect to a storage node that advertises a host name.
 */
int bulkhead_submit(struct bulkhead_queue *queue, const struct bulkhead_request *requests,
                    uint32_t count);

/*
 * Returns up to `capacity` completions, as soon as there are `minimum`, no request is left under
 * way, or `timeout_ms` have passed. A timeout of -1 is none. Signals do not end the wait.
 */
int bulkhead_wait(struct bulkhead_queue *queue, struct bulkhead_completion *completions,
                  uint32_t minimum, uint32_t capacity, int timeout_ms);

/*
 * Abandons the requests under way, and returns once nothing can touch their buffers. An abandoned
 * write may have happened in whole, in part or not at all. Frees the queue even if it returns
 * -EIO, which says that a write or a sync was abandoned, or failed and was not collected.
 */
int bulkhead_queue_close(struct bulkhead_queue *queue);

#ifdef __cplusplus
}
#endif

#endif
