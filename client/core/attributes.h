#pragma once

#include "client/core/inode.h"

/* Describes the inode to the outer cache, and counts its reference. */
int bh_attributes_give(struct bh_inode *inode, struct bh_caller *caller, struct bh_stat *stat);

/* Before a write: removes a file capability and, for an unprivileged writer, setuid and setgid. */
int bh_attributes_drop_privileges(struct bh_inode *inode, struct bh_caller *caller,
                                  bool unprivileged);
