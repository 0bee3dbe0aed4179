/* The FUSE daemon's mount: the kernel's side of one client. */
#pragma once

#define FUSE_USE_VERSION 312

#include "client/core/client.h"
#include "client/core/ledger.h"

#include <fuse_lowlevel.h>

/* A request that waits holds its thread. They are started only as needed. */
#define BH_MOUNT_MAX_THREADS 4096
#define BH_MOUNT_MAX_LOCK_WAITS 512

struct bh_mount {
    struct bh_client *client;
    uint64_t root; /* the inode that the kernel knows as FUSE_ROOT_ID */
    struct fuse_session *session;
    const char *path;
    dev_t device; /* of the mount at `path` */
    struct bh_places *places;
    _Atomic bool serving; /* the kernel has caches, and takes notices about them */
    struct bh_ledger *ledger;
    struct bh_trays *trays;
    bool inherited; /* from another daemon */
    int link_fd;    /* to the supervisor; -1 once that is gone */
    /* On the main thread, about once a second while it serves. */
    void (*tick)(struct bh_mount *mount);
    /* Once programs can use the mount. */
    void (*announce)(struct bh_mount *mount);
    struct bh_tally *tally;      /* NULL if the mount serves no metrics */
    const char *metrics_address; /* likewise */
    /* Set only if bulkhead.ko is to stack on the mount, and carry its files' data. */
    struct bh_kernel *kernel;
    void (*amend_operations)(struct fuse_lowlevel_ops *operations);
    /* Set while the kernel's first request is handled. */
    uint64_t init_unique;
    bool maps_direct_files; /* the kernel can mmap a handle that bypasses its page cache */
    bool expires_names;
};

/* Node ids are inode numbers, but for the root. */
static inline uint64_t bh_mount_ino(const struct bh_mount *mount, fuse_ino_t node)
{
    return node == FUSE_ROOT_ID ? mount->root : node;
}

static inline fuse_ino_t bh_mount_node(const struct bh_mount *mount, uint64_t ino)
{
    return ino == mount->root ? FUSE_ROOT_ID : ino;
}

/* The kernel's caches, for the client's options. */
struct bh_outer_cache bh_mount_outer_cache(struct bh_mount *mount);

/* Whether this process could mount at `path`. */
int bh_mount_check(const char *path, struct bh_error *error);
/* Both need its path, its ledger and its client. */
int bh_mount_attach(struct bh_mount *mount, const char *source, bool read_only,
                    struct bh_error *error);
/* Instead, for a connection that another daemon has served. Neither reads nor writes it yet. */
int bh_mount_adopt(struct bh_mount *mount, const char *source, int device_fd,
                   struct bh_error *error);
/* Reports ready, and serves until unmounted or told to stop. The kernel is then cut off. */
void bh_mount_serve(struct bh_mount *mount);
/* For another way of serving. Answers the kernel's first request, and calls the next. */
void bh_mount_greet(struct bh_mount *mount);
/* Takes the mount that is at its path now for its own. */
void bh_mount_note_device(struct bh_mount *mount);
/* Whether that one is still there. */
bool bh_mount_holds_its_path(const struct bh_mount *mount);
bool bh_mount_is_connected(const struct bh_mount *mount);
/* Of a bh_mount. Nobody answers any more, so nothing in the kernel may be left to wait. */
void bh_mount_cut_off(void *context);
/* After the client has stopped. */
void bh_mount_detach(struct bh_mount *mount);
