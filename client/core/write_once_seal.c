/* Sealing a file of a write-once volume. */
#include "client/core/attributes.h"
#include "client/core/journal.h"
#include "client/core/losses.h"
#include "client/core/past.h"
#include "client/core/read.h"
#include "client/core/recall.h"
#include "client/core/write_once.h"
#include "client/core/xattr_set.h"

#include <fcntl.h>
#include <openssl/evp.h>

#define SEAL_ATTEMPTS 8
#define TAIL_MAX_BYTES (64U << 20) /* the most that is hashed while appenders wait */

struct sealing {
    struct bh_handle *handle;
    const uint32_t *mode; /* NULL: as it is */
    /* The file only grows, so a new attempt goes on from the last, unless writes were lost. */
    EVP_MD_CTX *digest;
    uint64_t hashed_bytes;
    uint64_t evictions;
};

static void start_hashing(struct sealing *sealing, uint64_t evictions)
{
    bool ok = EVP_DigestInit_ex(sealing->digest, EVP_sha256(), NULL);
    bh_assert(ok);
    sealing->hashed_bytes = 0;
    sealing->evictions = evictions;
}

static void hash_bytes(void *context, const void *data, size_t length)
{
    struct sealing *sealing = context;
    bool ok = EVP_DigestUpdate(sealing->digest, data, length);
    bh_assert(ok);
    sealing->hashed_bytes += length;
}

/* Lets go of the lock meanwhile. */
static int hash_up_to(struct sealing *sealing, struct bh_caller *caller, uint64_t size)
{
    struct bh_client *client = sealing->handle->inode->client;
    int rc = 0;
    bh_unlock(client);
    while (rc == 0 && sealing->hashed_bytes < size) {
        uint64_t offset = sealing->hashed_bytes;
        rc = caller->gives_up(caller)
                 ? -EINTR
                 : bh_client_read(client, caller, sealing->handle, offset,
                                  MIN(size - offset, BH_IO_MAX_BYTES), 0, hash_bytes, sealing);
        if (rc == 0 && sealing->hashed_bytes == offset)
            rc = -EIO; /* its end was lost */
    }
    bh_lock(client);
    return rc;
}

static void put_hash(const struct sealing *sealing, GArray *set)
{
    uint8_t hash[BH_HASH_BYTES];
    EVP_MD_CTX *last = EVP_MD_CTX_new();
    bool ok =
        last && EVP_MD_CTX_copy_ex(last, sealing->digest) && EVP_DigestFinal_ex(last, hash, NULL);
    bh_assert(ok);
    EVP_MD_CTX_free(last);
    bh_xattrs_put(set, BH_STORED_HASH_NAME, hash, sizeof hash);
}

/* For the file's one writer on this host. -ERESTART if too much has been appended meanwhile. */
static int hash_tail(struct sealing *sealing, struct bh_caller *caller)
{
    const struct bh_inode *inode = sealing->handle->inode;
    g_autofree uint8_t *bytes = g_malloc(BH_IO_MAX_BYTES);
    for (;;) {
        if (sealing->evictions != inode->client->session.evictions ||
            inode->attr.size - sealing->hashed_bytes > TAIL_MAX_BYTES)
            return -ERESTART;
        size_t length = MIN(inode->attr.size - sealing->hashed_bytes, BH_IO_MAX_BYTES);
        if (!length)
            return 0;
        int rc = bh_read_pinned(sealing->handle, caller, sealing->hashed_bytes, length, bytes);
        if (rc < 0)
            return rc == -ESHUTDOWN ? -ERESTART : rc == -EINTR ? rc : -EIO;
        hash_bytes(sealing, bytes, length);
    }
}

/* Does not wait, so the MDS will find the file as it is here. */
static int log_seal(const struct sealing *sealing)
{
    struct bh_inode *inode = sealing->handle->inode;
    if (inode->attr.sealed)
        return 0;
    struct bh_change *change = bh_change_new(inode->client, BH__OP__KIND__SEAL);
    change->op.ino = inode->ino;
    change->op.flags = sealing->mode ? BH__OP__FLAG__SET_MODE : 0;
    change->attr.mode = (sealing->mode ? *sealing->mode : inode->attr.mode) & ~BH_WRITE_PERMISSIONS;
    change->attr.size = sealing->hashed_bytes;
    g_autoptr(GArray) set = NULL;
    /* A seal publishes a file as a rename does, and must not vouch for one that lost writes. */
    int rc = bh_losses_check_publish(inode->client, inode->ino, S_IFREG)
                 ?: bh_op_check_write_once(&change->op, &inode->attr) ?: bh_xattrs_load(inode, &set);
    if (rc == 0) {
        put_hash(sealing, set);
        rc = bh_attributes_fit_acl(set, change->attr.mode);
    }
    if (rc >= 0)
        rc = bh_xattrs_replace(inode, set, change);
    if (rc == 0)
        bh_journal_add(inode->client, change);
    else
        bh_change_free(change);
    return rc;
}

/* Most of the file is hashed while appends go on. They wait only for what came meanwhile. */
static int try_seal(struct sealing *sealing, struct bh_caller *caller)
{
    struct bh_inode *inode = sealing->handle->inode;
    struct bh_client *client = inode->client;
    int rc = bh_journal_wait_room(client, caller) ?: bh_refresh(inode, caller, BH_USE_READ);
    if (sealing->evictions != client->session.evictions)
        start_hashing(sealing, client->session.evictions);
    if (rc < 0 || inode->attr.sealed)
        return rc;
    rc = hash_up_to(sealing, caller, inode->attr.size)
             ?: bh_pin(inode, caller, BH_USE_EXCLUSIVE, NULL);
    if (rc < 0)
        return rc;
    while (rc == 0 && inode->writing)
        rc = bh_wait(client, caller);
    if (rc == 0) {
        inode->writing = true;
        rc = hash_tail(sealing, caller) ?: log_seal(sealing);
        inode->writing = false;
        bh_wake_all(client);
    }
    bh_unpin(inode);
    return rc;
}

/* Giving up the lease takes the old mode out of the outer cache. */
static int publish(const struct sealing *sealing, struct bh_caller *caller)
{
    struct bh_inode *inode = sealing->handle->inode;
    int rc = bh_journal_commit(inode->client, caller, inode->last_change);
    if (rc == 0 && sealing->evictions != inode->client->session.evictions)
        return -ERESTART;
    bh_recall_start(inode, BH__LEASE_MODE__NO_LEASE);
    while (rc == 0 && inode->lease.recalled)
        rc = bh_wait(inode->client, caller);
    return rc;
}

static int seal(struct bh_inode *inode, struct bh_caller *caller, const uint32_t *mode)
{
    struct bh_client *client = inode->client;
    if (client->options.read_only)
        return -EROFS;
    struct sealing sealing = {
        .handle = bh_handle_new(inode, O_RDONLY), .mode = mode, .digest = EVP_MD_CTX_new()};
    bh_assert(sealing.digest);
    start_hashing(&sealing, client->session.evictions);
    int rc = -ERESTART;
    for (int i = 0; i < SEAL_ATTEMPTS && rc == -ERESTART; i++)
        rc = try_seal(&sealing, caller) ?: publish(&sealing, caller);
    EVP_MD_CTX_free(sealing.digest);
    bh_unlock(client);
    bh_client_close(client, sealing.handle);
    bh_lock(client);
    return rc == -ERESTART ? -EBUSY : rc;
}

int bh_client_seal(struct bh_client *client, struct bh_caller *caller, uint64_t ino)
{
    if (!client->retention_sec)
        return -EOPNOTSUPP;
    if (bh_is_alias(ino))
        return -EROFS;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    int rc = bh_refresh(inode, caller, BH_USE_READ);
    if (rc < 0)
        return rc;
    if (!S_ISREG(inode->attr.mode))
        return S_ISDIR(inode->attr.mode) ? -EISDIR : -EINVAL;
    return caller->uid == 0 || caller->uid == inode->attr.uid ? seal(inode, caller, NULL) : -EPERM;
}

/*
 * `chmod a-w` seals, even where it changes nothing. A program that copies a read-only file goes
 * from one read-only mode to another, and may not be done. Nor is one that has yet to write.
 */
int bh_write_once_chmod(struct bh_inode *inode, struct bh_caller *caller, uint32_t mode)
{
    if (!inode->client->retention_sec || (mode & BH_WRITE_PERMISSIONS))
        return 0;
    int rc = bh_refresh(inode, caller, BH_USE_READ);
    const Bh__Attr *attr = &inode->attr;
    if (rc < 0 || !S_ISREG(attr->mode) || !attr->size || !attr->nlink || attr->sealed)
        return rc;
    bool seals = (attr->mode & BH_WRITE_PERMISSIONS) || !((attr->mode ^ mode) & ALLPERMS);
    return seals ? seal(inode, caller, &mode) : 0;
}
