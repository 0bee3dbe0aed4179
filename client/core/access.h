/* Who the process is, and what modes and POSIX ACLs allow it, as Linux decides that. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

struct bh_user {
    uint32_t uid;
    uint32_t gid;
    gid_t *groups;
    size_t group_count;
    bool (*in_group)(void *context, uint32_t gid); /* if set, in place of `groups` */
    void *context;
    bool squashed; /* it was root */
};

/* From the process's effective ids. */
void bh_user_init(struct bh_user *user);
/* Makes uid 0 and gid 0 nobody's. */
void bh_user_squash(struct bh_user *user);
void bh_user_clear(struct bh_user *user);
/* Without changing it, which other threads would notice. 077 if /proc does not tell. */
uint32_t bh_user_umask(void);

bool bh_user_in_group(const struct bh_user *user, uint32_t gid);

/* Whether an ACL could make a difference. */
bool bh_user_needs_acl(const struct bh_user *user, const struct stat *attr);
/* `acl` is the access ACL as an xattr holds it, or NULL. A malformed one allows nothing. */
bool bh_user_may(const struct bh_user *user, const struct stat *attr, const void *acl,
                 size_t acl_bytes, unsigned wanted);
/* The rule of sticky directories. */
bool bh_user_may_remove(const struct bh_user *user, const struct stat *parent,
                        const struct stat *attr);
