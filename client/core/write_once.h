/*
 * A client's side of write-once volumes: refusing at call time what the MDS would evict it for, and
 * sealing. In any other volume the checks pass, and nothing is sealed or shown.
 */
#pragma once

#include "client/core/handle.h"

/* A seal freezes the xattrs, so it keeps the hash among them, in a namespace that no call takes. */
#define BH_STORED_HASH_NAME "bulkhead.sha256"
#define BH_HASH_BYTES 32

bool bh_write_once_is_sealed(const struct bh_inode *inode);

/* Whether bytes may go there, by the attributes in the cache. */
int bh_write_once_check_append(const struct bh_handle *handle, uint64_t offset);
/* May wait. Returns 1 if a sealed file is as wanted already. `handle` may be NULL. */
int bh_write_once_check_setattr(struct bh_inode *inode, struct bh_caller *caller,
                                const struct bh_handle *handle, const Bh__Op *op);

/* Before a chmod: if that is one that seals, seals the file with the new mode. */
int bh_write_once_chmod(struct bh_inode *inode, struct bh_caller *caller, uint32_t mode);

/* The xattrs of common/write_once.h that can be read. As bh_client_getxattr. */
bool bh_write_once_shows(const char *name);
ssize_t bh_write_once_show(struct bh_inode *inode, struct bh_caller *caller, const char *name,
                           char **value);
