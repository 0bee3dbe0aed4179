/* What a write-once volume refuses, and what it shows of a file. */
#include "client/core/write_once.h"

#include "client/core/recall.h"
#include "client/core/xattr_set.h"
#include "common/write_once.h"

#include <sodium.h>
#include <string.h>

#define DATE_ATTEMPTS 3

bool bh_client_is_write_once(const struct bh_client *client)
{
    return client->retention_sec != 0;
}

bool bh_write_once_is_sealed(const struct bh_inode *inode)
{
    return inode->client->retention_sec && inode->attr.sealed;
}

/*
 * The MDS takes a gap for the zeros that any writer could append. They could never be taken back,
 * so only whoever is making the file may leave one, as cp and tar do for a sparse file.
 */
static int check_gap(const struct bh_inode *inode, const struct bh_handle *handle, uint64_t end)
{
    return end == inode->attr.size || (end > inode->attr.size && handle && handle->began_empty)
               ? 0
               : -EPERM;
}

int bh_write_once_check_append(const struct bh_handle *handle, uint64_t offset)
{
    const struct bh_inode *inode = handle->inode;
    if (!inode->client->retention_sec)
        return 0;
    Bh__Extent byte = {.offset = offset, .length = 1, .chunk = 1};
    Bh__Op op = {.kind = BH__OP__KIND__WRITE, .extent = &byte};
    return bh_op_check_write_once(&op, &inode->attr) ?: check_gap(inode, handle, offset);
}

static bool changes_nothing(const Bh__Op *op, const Bh__Attr *old)
{
    Bh__Attr changed = *old;
    bh_op_apply(op, &changed);
    return changed.mode == old->mode && changed.uid == old->uid && changed.gid == old->gid &&
           changed.size == old->size && changed.atime_sec == old->atime_sec &&
           changed.atime_nsec == old->atime_nsec && changed.mtime_sec == old->mtime_sec &&
           changed.mtime_nsec == old->mtime_nsec;
}

int bh_write_once_check_setattr(struct bh_inode *inode, struct bh_caller *caller,
                                const struct bh_handle *handle, const Bh__Op *op)
{
    if (bh_write_once_is_sealed(inode))
        return changes_nothing(op, &inode->attr) ? 1 : -EPERM;
    if (!inode->client->retention_sec || !(op->flags & BH__OP__FLAG__SET_SIZE))
        return 0;
    return bh_refresh(inode, caller, BH_USE_READ) ?: check_gap(inode, handle, op->attr->size);
}

bool bh_write_once_shows(const char *name)
{
    return g_str_equal(name, BH_XATTR_STATE) || g_str_equal(name, BH_XATTR_RETAINED_UNTIL) ||
           g_str_equal(name, BH_XATTR_SHA256);
}

static bool is_record(const Bh__Attr *attr)
{
    return attr->size || attr->sealed;
}

/* After appends of our own, only a new lease brings the date that the MDS gave them. */
static int learn_date(struct bh_inode *inode, struct bh_caller *caller, int64_t *until_sec)
{
    for (int i = 0; i < DATE_ATTEMPTS && !inode->attr.retained_until_sec; i++) {
        int rc = 0;
        bh_recall_start(inode, BH__LEASE_MODE__NO_LEASE);
        while (rc == 0 && inode->lease.recalled)
            rc = bh_wait(inode->client, caller);
        rc = rc ?: bh_refresh(inode, caller, BH_USE_READ);
        if (rc < 0)
            return rc;
    }
    /* If it is still unknown, the file is being appended to right now. */
    *until_sec =
        inode->attr.retained_until_sec ?: time(NULL) + (int64_t)inode->client->retention_sec;
    return 0;
}

static int show_date(struct bh_inode *inode, struct bh_caller *caller, char **value)
{
    int64_t until_sec = 0;
    int rc = is_record(&inode->attr) ? learn_date(inode, caller, &until_sec) : -ENODATA;
    if (rc < 0)
        return rc;
    g_autoptr(GDateTime) date = g_date_time_new_from_unix_utc(until_sec);
    *value = date ? g_date_time_format(date, "%FT%TZ") : NULL;
    return *value ? 0 : -EIO;
}

static int show_hash(const struct bh_inode *inode, char **value)
{
    g_autoptr(GArray) set = NULL;
    int rc = inode->attr.sealed ? bh_xattrs_load(inode, &set) : -ENODATA;
    if (rc < 0)
        return rc;
    const struct bh_xattr *hash = bh_xattrs_find(set, BH_STORED_HASH_NAME);
    if (!hash || hash->length != BH_HASH_BYTES) {
        bh_log_error("inode %" PRIu64 " was sealed without a hash", inode->ino);
        return -EIO;
    }
    char text[2 * BH_HASH_BYTES + 1];
    *value = g_strdup(sodium_bin2hex(text, sizeof text, hash->value, hash->length));
    return 0;
}

ssize_t bh_write_once_show(struct bh_inode *inode, struct bh_caller *caller, const char *name,
                           char **value)
{
    int rc = inode->client->retention_sec ? bh_refresh(inode, caller, BH_USE_READ) : -ENODATA;
    if (rc < 0)
        return rc;
    const Bh__Attr *attr = &inode->attr;
    if (!S_ISREG(attr->mode))
        return -ENODATA;
    if (g_str_equal(name, BH_XATTR_STATE))
        *value = g_strdup(attr->sealed ? "sealed" : is_record(attr) ? "appendable" : "empty");
    else if (g_str_equal(name, BH_XATTR_SHA256))
        rc = show_hash(inode, value);
    else
        rc = show_date(inode, caller, value);
    return rc < 0 ? rc : (ssize_t)strlen(*value);
}
