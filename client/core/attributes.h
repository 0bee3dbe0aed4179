#pragma once

#include "client/core/inode.h"

/* Describes the inode to the outer cache, and counts its reference. */
int bh_attributes_give(struct bh_inode *inode, struct bh_caller *caller, struct bh_stat *stat);

/* Before a write: removes a file capability and, for an unprivileged writer, setuid and setgid. */
int bh_attributes_drop_privileges(struct bh_inode *inode, struct bh_caller *caller,
                                  bool unprivileged);

/* Makes the access ACL in a set of xattrs follow a new mode. Returns 1 if there is one. */
int bh_attributes_fit_acl(GArray *set, uint32_t mode);
