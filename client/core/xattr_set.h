/* An inode's xattrs, unsealed. They are stored, and replaced, as one sealed message. */
#pragma once

#include "client/core/change.h"

#define BH_XATTRS_MAX_BYTES (128 << 10) /* of one inode: names, values and framing */

struct bh_xattr {
    char *name;
    uint8_t *value;
    size_t length;
};

/* A set is a GArray of bh_xattr that frees them. */
GArray *bh_xattrs_new(void);
int bh_xattrs_load(const struct bh_inode *inode, GArray **set);
struct bh_xattr *bh_xattrs_find(GArray *set, const char *name);
/* Copies `value`; NULL removes the name. */
void bh_xattrs_put(GArray *set, const char *name, const void *value, size_t length);

/* Puts the set into the change, whose `ino` is set. -ENOSPC if it is too large. */
int bh_xattrs_store(struct bh_client *client, GArray *set, struct bh_change *change);
/* The same for a SETATTR, which then holds only if the inode's xattrs are still those cached. */
int bh_xattrs_replace(const struct bh_inode *inode, GArray *set, struct bh_change *change);
