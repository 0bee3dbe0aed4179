/* POSIX ACLs in the form of Linux's xattrs. The kernel enforces them; these keep them in step. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define BH_ACL_ACCESS "system.posix_acl_access"
#define BH_ACL_DEFAULT "system.posix_acl_default"

/*
 * Sets the permission bits of `mode` to what the ACL says. Returns 1 if the ACL says more than
 * those bits can, 0 if not, and -EINVAL if it is malformed.
 */
int bh_acl_to_mode(const void *acl, size_t length, uint32_t *mode);

/* Sets the ACL's owner, mask (or group) and other entries from `mode`. It is well-formed. */
void bh_acl_from_mode(void *acl, size_t length, uint32_t mode);
