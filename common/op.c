#include "common/op.h"

#include <errno.h>
#include <sys/stat.h>

size_t bh_op_inodes(const Bh__Op *op, uint64_t inos[BH_OP_MAX_INODES])
{
    const uint64_t named[BH_OP_MAX_INODES] = {op->parent, op->new_parent, op->ino, op->victim};
    size_t count = 0;
    for (size_t i = 0; i < BH_OP_MAX_INODES; i++) {
        bool skip = named[i] == 0;
        for (size_t j = 0; j < count; j++)
            skip |= inos[j] == named[i];
        if (!skip)
            inos[count++] = named[i];
    }
    return count;
}

static bool exchanges(const Bh__Op *op)
{
    return op->flags & BH__OP__FLAG__EXCHANGE;
}

bool bh_op_moves_directory(const Bh__Op *op)
{
    return op->kind == BH__OP__KIND__RENAME && op->parent != op->new_parent &&
           (S_ISDIR(op->type) || (exchanges(op) && S_ISDIR(op->victim_type)));
}

bool bh_op_needs_mutate(const Bh__Op *op, bool write_once)
{
    if (op->kind == BH__OP__KIND__REMOVE || op->kind == BH__OP__KIND__RENAME)
        return write_once || bh_op_moves_directory(op);
    return op->kind == BH__OP__KIND__COPY;
}

bool bh_op_grows(const Bh__Op *op, const Bh__Attr *attr)
{
    if (op->kind == BH__OP__KIND__WRITE || op->kind == BH__OP__KIND__COPY)
        return op->extent->offset + op->extent->length > attr->size &&
               !(op->flags & BH__OP__FLAG__KEEP_SIZE);
    return op->kind == BH__OP__KIND__SETATTR && (op->flags & BH__OP__FLAG__SET_SIZE) &&
           op->attr->size > attr->size;
}

int bh_op_check_write_once(const Bh__Op *op, const Bh__Attr *attr)
{
    bool allowed;
    switch (op->kind) {
    case BH__OP__KIND__WRITE:
        allowed = op->extent->chunk && op->extent->offset >= attr->size &&
                  !(op->flags & BH__OP__FLAG__SAME_BYTES);
        break;
    case BH__OP__KIND__COPY:
        allowed = op->extent->offset >= attr->size;
        break;
    case BH__OP__KIND__SETATTR:
        allowed = !(op->flags & BH__OP__FLAG__SET_SIZE) || op->attr->size >= attr->size;
        break;
    case BH__OP__KIND__SEAL:
        allowed = attr->nlink > 0;
        break;
    default:
        return 0;
    }
    /* What went into a file with no name would vanish at its last close. */
    return allowed && !attr->sealed && (attr->nlink || !bh_op_grows(op, attr)) ? 0 : -EPERM;
}

static void stamp_mtime(const Bh__Op *op, Bh__Attr *attr)
{
    attr->mtime_sec = op->time_sec;
    attr->mtime_nsec = op->time_nsec;
}

static void start_inode(const Bh__Op *op, Bh__Attr *attr)
{
    bh__attr__init(attr);
    attr->ino = op->ino;
    attr->mode = op->attr->mode;
    attr->uid = op->attr->uid;
    attr->gid = op->attr->gid;
    attr->rdev = op->attr->rdev;
    attr->size = S_ISLNK(attr->mode) ? op->attr->size : 0;
    attr->nlink = 1;
    attr->atime_sec = op->time_sec;
    attr->atime_nsec = op->time_nsec;
    stamp_mtime(op, attr);
    if (S_ISDIR(attr->mode)) {
        attr->nlink = 2;
        attr->parent = op->parent;
        attr->next_cookie = BH_FIRST_COOKIE;
    }
}

/* A name of `directory` led to an inode of `old_type` and now leads to one of `new_type`; 0: none.
 */
static void change_entry(const Bh__Op *op, Bh__Attr *directory, uint32_t old_type,
                         uint32_t new_type)
{
    directory->nlink += S_ISDIR(new_type);
    directory->nlink -= S_ISDIR(old_type);
    if (!old_type) {
        directory->entry_count++;
        directory->next_cookie++;
    }
    if (!new_type)
        directory->entry_count--;
    stamp_mtime(op, directory);
}

static void drop_name(Bh__Attr *attr)
{
    attr->nlink = S_ISDIR(attr->mode) ? 0 : attr->nlink - 1;
}

static void apply_rename(const Bh__Op *op, Bh__Attr *attr)
{
    if (attr->ino == op->parent)
        change_entry(op, attr, op->type, exchanges(op) ? op->victim_type : 0);
    if (attr->ino == op->new_parent)
        change_entry(op, attr, op->victim ? op->victim_type : 0, op->type);
    if (attr->ino == op->ino && S_ISDIR(attr->mode))
        attr->parent = op->new_parent;
    if (attr->ino == op->victim) {
        if (!exchanges(op))
            drop_name(attr);
        else if (S_ISDIR(attr->mode))
            attr->parent = op->parent;
    }
}

static void apply_setattr(const Bh__Op *op, Bh__Attr *attr)
{
    const Bh__Attr *wanted = op->attr;
    if (op->flags & BH__OP__FLAG__SET_MODE)
        attr->mode = (attr->mode & S_IFMT) | (wanted->mode & ALLPERMS);
    if (op->flags & BH__OP__FLAG__SET_UID)
        attr->uid = wanted->uid;
    if (op->flags & BH__OP__FLAG__SET_GID)
        attr->gid = wanted->gid;
    if (op->flags & BH__OP__FLAG__SET_SIZE) {
        attr->size = wanted->size;
        stamp_mtime(op, attr);
    }
    if (op->flags & BH__OP__FLAG__SET_ATIME) {
        attr->atime_sec = wanted->atime_sec;
        attr->atime_nsec = wanted->atime_nsec;
    }
    if (op->flags & BH__OP__FLAG__SET_MTIME) {
        attr->mtime_sec = wanted->mtime_sec;
        attr->mtime_nsec = wanted->mtime_nsec;
    }
    if (op->flags & BH__OP__FLAG__SET_XATTRS)
        attr->xattr_version++;
}

static void apply_write(const Bh__Op *op, Bh__Attr *attr)
{
    if (bh_op_grows(op, attr))
        attr->size = op->extent->offset + op->extent->length;
    stamp_mtime(op, attr);
}

void bh_op_apply(const Bh__Op *op, Bh__Attr *attr)
{
    bool is_parent = attr->ino == op->parent;
    switch (op->kind) {
    case BH__OP__KIND__CREATE:
        if (is_parent)
            change_entry(op, attr, 0, op->attr->mode & S_IFMT);
        else
            start_inode(op, attr);
        break;
    case BH__OP__KIND__LINK:
        if (is_parent)
            change_entry(op, attr, 0, S_IFREG); /* any type but a directory counts the same */
        else
            attr->nlink++;
        break;
    case BH__OP__KIND__REMOVE:
        if (is_parent)
            change_entry(op, attr, op->type, 0);
        else
            drop_name(attr);
        break;
    case BH__OP__KIND__RENAME:
        apply_rename(op, attr);
        break;
    case BH__OP__KIND__SETATTR:
        apply_setattr(op, attr);
        break;
    case BH__OP__KIND__SEAL:
        apply_setattr(op, attr);
        attr->mode &= ~BH_WRITE_PERMISSIONS;
        attr->sealed = true;
        break;
    case BH__OP__KIND__WRITE:
    case BH__OP__KIND__COPY:
        if (op->flags & BH__OP__FLAG__SAME_BYTES)
            return;
        apply_write(op, attr);
        break;
    default:
        return;
    }
    attr->ctime_sec = op->time_sec;
    attr->ctime_nsec = op->time_nsec;
}
