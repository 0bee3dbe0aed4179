/*
 * The parts of `bulkhead import`.
 *
 * One thread walks the source and makes the directories; workers copy. A copy is made under another
 * name (names.h), and gets its own only after a commit that the client's session has outlasted. So
 * whatever has its final name is whole, and resuming needs no record. If the session changes, the
 * client may have lost anything that was not committed: the pass ends, and a new one begins.
 */
#pragma once

#include "common/size.h"
#include "tools/cli/import/commands.h"
#include "tools/cli/import/meter.h"
#include "tools/cli/import/names.h"
#include "tools/cli/import/tree.h"

#define BH_IMPORT_BLOCK_BYTES (4 * BH_MIB)
/* From this size on, several threads read a file, and an interrupted copy is continued. */
#define BH_IMPORT_LARGE_BYTES (16 * BH_MIB)

struct bh_import {
    const char *source;
    const char *destination;
    bool verify;
    bool replace;
    uint32_t threads;
    mode_t umask; /* the user's; the process has none */
    const _Atomic bool *interrupted;
    struct bh_meter meter;
    GAsyncQueue *buffers; /* idle blocks; at most four for each thread exist */
    _Atomic int32_t spare_lanes;
    _Atomic uint64_t written_bytes;
    time_t lost_sec; /* when a session was first found void; else 0 */
};

struct bh_import_counts {
    _Atomic uint64_t directories;
    _Atomic uint64_t copied;
    _Atomic uint64_t linked;
    _Atomic uint64_t unchanged;
    _Atomic uint64_t bytes;         /* the sizes of all those */
    _Atomic uint64_t resumed_bytes; /* that parts held already */
    _Atomic uint64_t owners_not_kept;
    _Atomic uint64_t attributes_not_kept;
};

struct bh_import_pass {
    /* Fixed once the walk begins. */
    struct bh_import *import;
    int source_fd;     /* the source, or the directory that it is in */
    char *source_path; /* of that, with links resolved */
    struct stat source_top;
    char *source_name; /* these two are NULL if the source is a directory */
    char *target_name;
    int top_fd;
    struct stat top;
    int lock_fd;
    struct stat lock;
    int parts_fd; /* -1 unless the volume is write-once */
    uint64_t session[2];
    bool began; /* the two ends were accepted */

    struct bh_import_counts counts;
    _Atomic bool void_session;
    _Atomic int fatal; /* whoever sets it fills `error` */
    struct bh_error error;
    _Atomic uint32_t open_directories;
    _Atomic uint32_t followers; /* items that wait for their leaders */

    GMutex lock_of_pending;
    GPtrArray *pending; /* of items that are copied, and wait for a commit */
    uint64_t pending_since_ms;

    GMutex lock_of_links;
    GHashTable *leaders; /* items under way that have more names, by their source's inode */
    struct bh_link_table *links;
};

/* A directory of the source and its copy. The last reference gives the copy its attributes. */
struct bh_import_directory {
    struct bh_import_pass *pass;
    _Atomic uint32_t references;
    int source_fd;
    int fd;
    char *path;     /* of the source, as the user would write it */
    char *relative; /* to the top: empty, or ends with a slash */
    struct stat source;
    bool fresh;        /* this pass made it */
    bool gives_acls;   /* it has a default ACL */
    bool got_acls;     /* its parent has */
    gid_t given_group; /* to what is made in it */
    GPtrArray *parts;  /* names that were there at the start */
    _Atomic bool incomplete;
};

/* Anything but a directory. One thread has it at a time. */
struct bh_import_item {
    struct bh_import_directory *directory; /* a reference */
    struct stat source;
    char staged[BH_IMPORT_NAME_BYTES];
    bool in_parts;
    bool replaces;
    bool leads;
    _Atomic uint64_t shown_bytes; /* on the meter */
    GSList *followers;            /* items for its other names; under lock_of_links */
    char name[];
};

enum bh_import_outcome {
    BH_IMPORT_COPIED,
    BH_IMPORT_LINKED,
    BH_IMPORT_UNCHANGED,
    BH_IMPORT_FAILED,
};

/* pass.c. Fills pass->error. After a void session, another pass may succeed. */
int bh_import_pass_run(struct bh_import_pass *pass);

/* top.c: the two ends. Closing is needed after a failure too. */
int bh_import_top_open(struct bh_import_pass *pass);
/* Removes the lock's file, which changes the top's times. */
void bh_import_top_unlock(struct bh_import_pass *pass);
void bh_import_top_close(struct bh_import_pass *pass);
/* Many share such a directory, so it keeps the owner and mode that it was given. */
bool bh_import_is_mount_root(int fd);
/* Whether this directory of the source is the top of the destination, by whatever mount. */
bool bh_import_is_top(const struct bh_import_pass *pass, const struct bh_tree_entry *entry);

/* trouble.c */
bool bh_import_stopping(const struct bh_import_pass *pass);
bool bh_import_session_holds(struct bh_import_pass *pass);
/* Ends the pass. Returns `code`. */
int bh_import_abort(struct bh_import_pass *pass, int code, const char *text);
/*
 * Names what failed, unless the pass is ending for that reason. `name` is NULL for the directory
 * itself. `code` is -ECANCELED if `what` says it all. Returns `code`.
 */
int bh_import_fail(struct bh_import_directory *directory, const char *name, int code,
                   const char *what);
/* The same for a call that changes the destination. */
int bh_import_fail_writing(struct bh_import_directory *directory, const char *name, int code,
                           const char *what);
/* Makes all that was done so far durable, or ends the pass. */
bool bh_import_commit(struct bh_import_pass *pass);

/* directory.c. These two give NULL after a failure. */
struct bh_import_directory *bh_import_directory_top(struct bh_import_pass *pass);
struct bh_import_directory *bh_import_directory_enter(struct bh_import_directory *parent,
                                                      const struct bh_tree_entry *entry);
void bh_import_directory_put(struct bh_import_directory *directory);

/* item.c */
struct bh_import_item *bh_import_item_new(struct bh_import_directory *directory, const char *name,
                                          const struct stat *source);
const char *bh_import_item_target(const struct bh_import_item *item);
/* Counts and frees it. */
void bh_import_item_free(struct bh_import_item *item, enum bh_import_outcome outcome);
/* Takes the item. */
void bh_import_item_copy(struct bh_import_item *item);
/* For a name that is taken by something else. Returns 0 if the item may replace it. */
int bh_import_item_displace(struct bh_import_item *item, const struct stat *there);

/* file.c: regular files. Failures have been named. Opening brings item->source up to date. */
int bh_import_file_open(struct bh_import_item *item);
/* Makes the copy under `staged`. */
int bh_import_file_stage(struct bh_import_item *item, int source_fd);
int bh_import_file_verify(struct bh_import_item *item);

/* transfer.c. Failures have been named. */
int bh_import_transfer(struct bh_import_item *item, int source_fd, int fd, uint64_t offset);
/* 1 if they differ. They have the same size. */
int bh_import_compare(struct bh_import_item *item, int source_fd, int fd);

/* publish.c. Takes an item that is staged. */
void bh_import_publish_later(struct bh_import_item *item);
void bh_import_publish(struct bh_import_pass *pass, bool even_if_recent);
int bh_import_staged_fd(const struct bh_import_item *item);
/* Removes what is staged, if the volume lets it. */
void bh_import_unstage(const struct bh_import_item *item);

/* links.c */
void bh_import_links_init(struct bh_import_pass *pass);
void bh_import_links_clear(struct bh_import_pass *pass);
/* In the walk's order, so that each run copies the same name. Takes the item unless it is to be. */
bool bh_import_links_take(struct bh_import_item *item);
/* Frees an item that was to be copied, and sees to its other names. */
void bh_import_item_end(struct bh_import_item *item, enum bh_import_outcome outcome);

/* attributes.c. An open file or directory, or with a name something that cannot be opened. */
struct bh_import_node {
    int fd;
    const char *name;
};

struct bh_import_attributes {
    struct bh_import_node from;
    struct bh_import_node to;
    const struct stat *source;
    bool owned;    /* the copy is known to have the right owner and group */
    bool has_mode; /* likewise, and the source to have no xattrs */
    bool got_acls; /* it may have some that the source lacks */
};

/* Failures have been named, as `name` in `directory`. What is not permitted is only counted. */
int bh_import_attributes_copy(struct bh_import_directory *directory, const char *name,
                              const struct bh_import_attributes *attributes);
