/*
 * The client core: one volume as a POSIX namespace, addressed by inode number.
 *
 * Any thread may call, and a call blocks until it is done. Failures are negative errnos: -ESTALE
 * for an inode that is gone, -EINTR if the caller gave up. Checking permissions is the job of the
 * layer above.
 */
#pragma once

#include "client/core/outer_store.h"
#include "client/core/tally.h"
#include "client/settings.h"
#include "proto/mount.pb-c.h"

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/types.h>

#define BH_NAME_MAX_BYTES 255
#define BH_IO_MAX_BYTES (1U << 20) /* of one read or write */
#define BH_INSTANCE_BYTES 16

struct bh_client;
struct bh_handle;
struct bh_ledger;
struct bh_listing;

/* On whose behalf a call is made. */
struct bh_caller {
    uint32_t uid;
    uint32_t gid;
    uint32_t umask;
    uint64_t asked_ms; /* if the call has waited in a queue; else 0 */
    /* Asked about ten times a second while the call waits. Must not call the core. */
    bool (*gives_up)(struct bh_caller *caller);
    bool (*in_group)(struct bh_caller *caller, uint32_t gid);
    bool squashed; /* it is root, and the ids above are nobody's */
};

/* A cache above the core, such as the kernel's. The core empties it before a lease goes. */
struct bh_outer_cache {
    void *context;
    /* Must not wait for a call to the core. -ENOENT if it does not know the inode. */
    int (*drop_attr)(void *context, uint64_t ino);
    /* These two may wait for calls to the core. A length of 0 means "to the end". */
    void (*drop_pages)(void *context, uint64_t ino, uint64_t offset, uint64_t length);
    /* False if the name must be left to time out. */
    bool (*drop_name)(void *context, uint64_t parent, const char *name, bool is_directory);
    /* It makes a page dirty only after bh_client_plan has allowed that. */
    bool asks_to_store;
};

struct bh_client_options {
    const struct bh_settings *settings;
    const char *tenant;
    const char *volume;
    const char *key_path; /* NULL: follow the volume's key reference */
    const char *mount_point;
    uint8_t instance[BH_INSTANCE_BYTES];
    bool read_only;
    bool commit_on_close;
    struct bh_outer_cache outer;
    struct bh_outer_store outer_store; /* all zero if there is none */
    struct bh_tally *tally;            /* may be NULL */
    struct bh_ledger *ledger;          /* likewise; see succession.h */
};

/* What `options` points to must outlive the client. */
int bh_client_start(const struct bh_client_options *options, struct bh_client **result,
                    struct bh_error *error);
/* Commits everything and frees the client, its handles and listings. No call may be under way. */
int bh_client_stop(struct bh_client *client, struct bh_error *error);

/* By the options or the credential. */
bool bh_client_is_read_only(const struct bh_client *client);
/* By the credential. The layer above then maps its callers' ids, and checks them: see squash.h. */
bool bh_client_squashes_root(const struct bh_client *client);
bool bh_client_is_write_once(const struct bh_client *client);

/* An inode's attributes, and how long the outer cache may keep them and the name asked for. */
struct bh_stat {
    struct stat attr;
    uint32_t attr_ms;
    uint32_t name_ms;
};

/*
 * Names. Each bh_stat that one of these returns counts as a reference of the outer cache, which
 * bh_client_forget gives back. A lookup sets name_ms with -ENOENT too.
 */
int bh_client_lookup(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                     const char *name, struct bh_stat *stat);
void bh_client_forget(struct bh_client *client, uint64_t ino, uint64_t count);

struct bh_new_inode {
    uint32_t mode; /* before the umask */
    uint64_t rdev;
    const char *link_target;
    int open_flags;
    struct bh_handle **handle; /* if set, the new file is opened */
};

int bh_client_create(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                     const char *name, const struct bh_new_inode *wanted, struct bh_stat *stat);
int bh_client_link(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                   uint64_t parent, const char *name, struct bh_stat *stat);
int bh_client_remove(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                     const char *name, bool directory);
struct bh_renamed {
    uint64_t ino;
    uint64_t exchanged; /* 0 for none */
};

/* `flags` as for renameat2. */
int bh_client_rename(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                     const char *name, uint64_t new_parent, const char *new_name, unsigned flags,
                     struct bh_renamed *renamed);
/* `target` is for g_free. */
int bh_client_readlink(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                       char **target);

/* Listings. One call at a time on each. */
struct bh_listed {
    const char *name;
    uint64_t next_cookie;
    bool described; /* else only st_ino and the type are set, and no reference is counted */
    struct bh_stat stat;
};

/* Returns false if it has no room for the entry. May clear `described`. Must not call the core. */
typedef bool bh_list_fn(void *context, struct bh_listed *entry);

/* NULL if too many files are open. */
struct bh_listing *bh_client_open_listing(struct bh_client *client, uint64_t ino);
void bh_client_close_listing(struct bh_client *client, struct bh_listing *listing);
/* Gives some entries from `cookie` on, 0 being the start, and none only at the end. */
int bh_client_list(struct bh_client *client, struct bh_caller *caller, struct bh_listing *listing,
                   uint64_t cookie, bool describe, bh_list_fn *take, void *context);

/* Attributes. */
int bh_client_getattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                      struct bh_stat *stat);
/* `flags` are Op's SET_ flags. A time may be UTIME_NOW. `handle` may be NULL. */
int bh_client_setattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                      struct bh_handle *handle, uint32_t flags, const struct stat *wanted,
                      struct bh_stat *stat);
int bh_client_statfs(struct bh_client *client, struct bh_caller *caller, struct statvfs *status);

/* Extended attributes, POSIX ACLs among them. Results are for g_free; listed names end in NUL. */
ssize_t bh_client_getxattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                           const char *name, char **value);
ssize_t bh_client_listxattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                            char **names);
/* `flags` as for setxattr. A NULL value removes. */
int bh_client_setxattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                       const char *name, const void *value, size_t length, int flags);

/* Files. `keep_pages`: the outer cache's pages of this file are still good. */
int bh_client_open(struct bh_client *client, struct bh_caller *caller, uint64_t ino, int flags,
                   struct bh_handle **handle, bool *keep_pages);
/* At each close of a descriptor: frees the owner's record locks, and reports lost writes. */
int bh_client_flush(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                    uint64_t lock_owner);
void bh_client_close(struct bh_client *client, struct bh_handle *handle);
/* Fails if the handle has lost writes or locks. */
int bh_client_check(struct bh_client *client, const struct bh_handle *handle);

enum bh_io_flag {
    BH_IO_PAGED = 1, /* the outer cache keeps these bytes, and has their pages locked meanwhile */
    BH_IO_WRITE_BACK = 2, /* with BH_IO_PAGED: of pages that a mapping made dirty */
    BH_IO_APPEND = 4,
    BH_IO_SYNC = 8,
    BH_IO_UNPRIVILEGED = 16, /* a write clears the setuid and setgid bits */
};

/* Called once on success, with bytes that are good only during the call. */
typedef void bh_deliver_fn(void *context, const void *data, size_t length);

int bh_client_read(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                   uint64_t offset, size_t length, unsigned flags, bh_deliver_fn *deliver,
                   void *context);
ssize_t bh_client_write(struct bh_client *client, struct bh_caller *caller,
                        struct bh_handle *handle, uint64_t offset, const void *data, size_t length,
                        unsigned flags);
/* The same for the bytes of one of the outer store's calls. `offset` becomes where they went. */
ssize_t bh_client_write_outer(struct bh_client *client, struct bh_caller *caller,
                              struct bh_handle *handle, uint64_t *offset, uint64_t call,
                              size_t length, unsigned flags);

struct bh_place {
    struct bh_handle *handle;
    uint64_t offset;
};

/*
 * As copy_file_range, for any length. Shares extents where that pays and is allowed, and otherwise
 * reads and writes. Short only at the source's end, or if an error came after some of it. Of
 * `flags`, only BH_IO_UNPRIVILEGED counts.
 */
int64_t bh_client_copy(struct bh_client *client, struct bh_caller *caller, struct bh_place from,
                       struct bh_place to, uint64_t length, unsigned flags);
/* In a write-once volume, by the owner or root. Succeeds if the file is sealed already. */
int bh_client_seal(struct bh_client *client, struct bh_caller *caller, uint64_t ino);
/* `mode` as for fallocate. */
int bh_client_allocate(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                       int mode, uint64_t offset, uint64_t length);
/* The first offset from `offset` on that is data, or that is a hole. */
int64_t bh_client_seek(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                       uint64_t offset, bool data);
int bh_client_sync_file(struct bh_client *client, struct bh_caller *caller,
                        struct bh_handle *handle);
/* Commits everything. With `all_errors` it reports any write lost since the last such call. */
int bh_client_sync_directory(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                             bool all_errors);

/* Locks. The core fills in `ino`. A test leaves the conflicting lock in `lock`, or UNLOCK. */
int bh_client_set_lock(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                       Bh__Lock *lock, bool wait);
int bh_client_test_lock(struct bh_client *client, struct bh_caller *caller,
                        struct bh_handle *handle, Bh__Lock *lock);
