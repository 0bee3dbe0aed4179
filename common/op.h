/* The rules of a namespace, and what an op does to attributes. The client and the MDS share them.
 */
#pragma once

#include "proto/mount.pb-c.h"
#include "proto/wire.h"

#include <stdbool.h>

#define BH_ROOT_INO 1
#define BH_SPACE_GRANT_MS 5000
#define BH_SPACE_GRANT_MAX_BYTES (256U << 20)
#define BH_FIRST_COOKIE 2 /* "." and ".." come before */
#define BH_SALT_BYTES 16
#define BH_FILE_MAX_BYTES ((uint64_t)INT64_MAX)
/* Clients refuse to pass this. The MDS allows twice as many, since hosts count separately. */
#define BH_FILE_MAX_EXTENTS (UINT64_C(1) << 24)
#define BH_LINK_MAX 65000 /* names of a file; a directory's subdirectories have no limit */

/* As the MDS sees them: sealed. */
#define BH_STORED_NAME_MAX_BYTES 320
#define BH_STORED_TARGET_MAX_BYTES 4224
#define BH_STORED_XATTRS_MAX_BYTES (132 << 10)

#define BH_COMMIT_MAX_OPS 4096
#define BH_COPY_MAX_EXTENTS 2048 /* that one COPY reads; also that it replaces */
#define BH_MUTATE_SLOTS 32
#define BH_LEASES_PER_MESSAGE 4096  /* also of inodes in an Upgrade, and of reasserted locks */
#define BH_CLIENT_MAX_REQUESTS 2048 /* unanswered at once */

#define BH_OP_MAX_INODES 4
#define BH_WRITE_PERMISSIONS 0222U

/* Plaintext bytes in a unit. */
static inline uint32_t bh_unit_payload(Bh__Cipher cipher)
{
    return cipher == BH__CIPHER__AES_256_GCM ? BH_UNIT_BYTES - 16 : BH_UNIT_BYTES;
}

/* The distinct inodes that `op` changes, a CREATE's new one included. Returns how many. */
size_t bh_op_inodes(const Bh__Op *op, uint64_t inos[BH_OP_MAX_INODES]);

/* Whether `op` gives a directory another parent, which only the MDS can check for cycles. */
bool bh_op_moves_directory(const Bh__Op *op);

/* Whether only the MDS can judge `op` or carry it out, so that it cannot go in a Commit. */
bool bh_op_needs_mutate(const Bh__Op *op, bool write_once);

/* Whether a valid op on the file `attr` makes it longer. */
bool bh_op_grows(const Bh__Op *op, const Bh__Attr *attr);

/*
 * The rules of a write-once volume that need no clock, for a valid op whose `ino` is `attr`: 0 or
 * -EPERM.
 */
int bh_op_check_write_once(const Bh__Op *op, const Bh__Attr *attr);

/*
 * Applies a valid op to `attr`, one of its inodes; for a CREATE's new inode, only attr->ino need
 * be set. A new name takes the next_cookie that its directory had before this call. Whoever keeps
 * the extents keeps allocated_bytes.
 */
void bh_op_apply(const Bh__Op *op, Bh__Attr *attr);
