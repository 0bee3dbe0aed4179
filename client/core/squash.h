/*
 * Root squash under a kernel. The kernel checks permissions with the real ids, and lets root do
 * anything, so each request is checked again here as the squashed user. Each check returns 0 at
 * once without root squash, and else may give -EACCES or -EPERM. Called without the lock.
 */
#pragma once

#include "client/core/client.h"

/* `wanted` has R_OK, W_OK and X_OK. */
int bh_squash_check(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                    unsigned wanted);
/* Whether a name in it may be found with no check, from a cache. Never waits. */
bool bh_squash_anyone_may_search(struct bh_client *client, uint64_t directory);

/* Before a write or a truncation. Also takes the setuid bits that the kernel leaves to root. */
int bh_squash_check_write(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                          unsigned wanted);
/* May take the setgid bit from `mode`. */
int bh_squash_check_create(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                           uint32_t *mode);
int bh_squash_check_link(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                         uint64_t parent);
/* Of a name that is removed, replaced or moved. `moves`: to another directory. It may be absent. */
int bh_squash_check_name(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                         const char *name, bool moves);
/* As for bh_client_setattr; `opened` if it comes through a handle. May take the setgid bit. */
int bh_squash_check_setattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                            bool opened, uint32_t flags, struct stat *wanted);
/* `wanted` is R_OK or W_OK. */
int bh_squash_check_xattr(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                          const char *name, unsigned wanted);
