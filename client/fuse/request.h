/* One request of the kernel's, as a caller of the core. */
#pragma once

#include "client/core/squash.h"
#include "client/core/succession.h"
#include "client/fuse/mount.h"

struct bh_request {
    struct bh_caller caller;
    fuse_req_t fuse;
    struct bh_mount *mount;
    struct bh_client *client;
    uint64_t ino; /* of the node that it is about */
    uint64_t waiting_since_ms;
    bool any_signal; /* ends its wait; else only one that asks a program to stop does */
};

struct bh_request bh_request_of(fuse_req_t fuse, fuse_ino_t node);

struct fuse_entry_param bh_entry_of(const struct bh_mount *mount, const struct bh_stat *stat);

/* The handle or listing. */
static inline void *bh_opened(fuse_req_t fuse, const struct fuse_file_info *file)
{
    return bh_client_opened(((const struct bh_mount *)fuse_req_userdata(fuse))->client, file->fh);
}

/* How the kernel is to treat a handle that the core has opened. */
void bh_file_set_up(const struct bh_mount *mount, struct fuse_file_info *file,
                    struct bh_handle *handle);

/* Each adds its operations to the table. */
void bh_add_name_operations(struct fuse_lowlevel_ops *operations);
void bh_add_directory_operations(struct fuse_lowlevel_ops *operations);
void bh_add_attribute_operations(struct fuse_lowlevel_ops *operations);
void bh_add_file_operations(struct fuse_lowlevel_ops *operations);
void bh_add_lock_operations(struct fuse_lowlevel_ops *operations);
