/* The extended attributes through which a mount shows and seals the files of a write-once volume.
 */
#pragma once

/* Read-only and unlisted. Each is absent where it does not apply. */
#define BH_XATTR_STATE "user.bulkhead.state" /* "empty", "appendable" or "sealed" */
#define BH_XATTR_RETAINED_UNTIL "user.bulkhead.retained_until" /* as 2031-01-02T03:04:05Z */
#define BH_XATTR_SHA256 "user.bulkhead.sha256"                 /* as sha256sum prints it */

/* Setting it seals. In `user.`, the kernel would demand write permission. */
#define BH_XATTR_SEAL "system.bulkhead.seal"
