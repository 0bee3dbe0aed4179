#include "mds/family/ops.h"

#include "mds/family/copy.h"

#include <sys/stat.h>

/* An op and its inodes as they were. Several of the pointers may lead to one inode. */
struct change {
    struct bh_volume *volume;
    const Bh__Op *op;
    size_t count;
    struct bh_inode inodes[BH_OP_MAX_INODES];
    struct bh_inode *inode;
    struct bh_inode *parent;
    struct bh_inode *new_parent;
    struct bh_inode *victim;
};

static int load_inodes(struct change *change)
{
    const Bh__Op *op = change->op;
    uint64_t inos[BH_OP_MAX_INODES];
    change->count = bh_op_inodes(op, inos);
    for (size_t i = 0; i < change->count; i++) {
        struct bh_inode *inode = &change->inodes[i];
        int result = bh_volume_get_inode(change->volume, inos[i], inode);
        if (op->kind == BH__OP__KIND__CREATE && inos[i] == op->ino) {
            if (result != -ESTALE)
                return result ? result : -EINVAL;
            *inode = (struct bh_inode){.attr.ino = op->ino};
        } else if (result) {
            return result;
        }
        if (inos[i] == op->ino)
            change->inode = inode;
        if (inos[i] == op->parent)
            change->parent = inode;
        if (inos[i] == op->new_parent)
            change->new_parent = inode;
        if (inos[i] == op->victim)
            change->victim = inode;
    }
    return 0;
}

/* Checks that `name` leads to `ino`, or with 0 that it is absent, and finds the cookie it has or
 * gets. */
static int expect_entry(const struct change *change, const struct bh_inode *directory,
                        ProtobufCBinaryData name, uint64_t ino, uint64_t *cookie)
{
    bh_assert(directory);
    if (!S_ISDIR(directory->attr.mode))
        return -ENOTDIR;
    if (!directory->attr.nlink)
        return -ENOENT;
    struct bh_entry entry = {.cookie = directory->attr.next_cookie};
    int result = bh_volume_get_entry(change->volume, directory->attr.ino, name, &entry);
    if (result && result != -ENOENT)
        return result;
    *cookie = entry.cookie;
    if (entry.ino == ino)
        return 0;
    return ino || change->op->kind == BH__OP__KIND__RENAME ? -ESTALE : -EEXIST;
}

static int expect_type(const struct bh_inode *inode, uint32_t type)
{
    if ((inode->attr.mode & S_IFMT) == type)
        return 0;
    if (S_ISDIR(type))
        return -ENOTDIR;
    return S_ISDIR(inode->attr.mode) ? -EISDIR : -EINVAL;
}

static void put_blob(const struct change *change, enum bh_tag tag, ProtobufCBinaryData blob)
{
    bh_store_put(change->volume->store, change->volume->id, BH_KEY(tag, change->op->ino),
                 (struct bh_slice){blob.data, blob.len});
}

static void replace_xattrs(const struct change *change)
{
    if (change->op->xattrs.len)
        put_blob(change, BH_TAG_XATTRS, change->op->xattrs);
    else if (change->inode->has_xattrs)
        bh_store_delete(change->volume->store, change->volume->id,
                        BH_KEY(BH_TAG_XATTRS, change->op->ino));
    change->inode->has_xattrs = change->op->xattrs.len > 0;
}

static int add_name(const struct change *change, uint32_t mode)
{
    const Bh__Op *op = change->op;
    struct bh_entry entry = {.ino = op->ino, .type = mode & S_IFMT};
    int result = expect_entry(change, change->parent, op->name, 0, &entry.cookie);
    if (!result)
        bh_volume_put_entry(change->volume, op->parent, op->name, &entry);
    return result;
}

static int apply_create(const struct change *change)
{
    const Bh__Op *op = change->op;
    int result = add_name(change, op->attr->mode);
    if (result)
        return result;
    if (op->link_target.len)
        put_blob(change, BH_TAG_TARGET, op->link_target);
    replace_xattrs(change);
    change->volume->usage.inodes++;
    return 0;
}

static int apply_link(const struct change *change)
{
    const Bh__Attr *attr = &change->inode->attr;
    int result = add_name(change, attr->mode);
    if (result)
        return result;
    if (S_ISDIR(attr->mode))
        return -EPERM;
    if (!attr->nlink)
        return -ENOENT;
    if (attr->nlink >= BH_LINK_MAX)
        return -EMLINK;
    return change->op->type ? expect_type(change->inode, change->op->type) : 0;
}

static int apply_remove(const struct change *change)
{
    const Bh__Op *op = change->op;
    uint64_t cookie;
    int result = expect_entry(change, change->parent, op->name, op->ino, &cookie);
    if (!result)
        result = expect_type(change->inode, op->type);
    if (result)
        return result;
    if (change->inode->attr.entry_count)
        return -ENOTEMPTY;
    bh_volume_delete_entry(change->volume, op->parent, op->name, cookie);
    return 0;
}

/* -EINVAL if `directory` is `moved` or lies below it. */
static int refuse_cycle(struct bh_volume *volume, const struct bh_inode *moved, uint64_t directory)
{
    if (!S_ISDIR(moved->attr.mode))
        return 0;
    for (uint64_t depth = 0; directory != BH_ROOT_INO; depth++) {
        if (directory == moved->attr.ino)
            return -EINVAL;
        struct bh_inode ancestor;
        if (depth > volume->usage.inodes || bh_volume_get_inode(volume, directory, &ancestor))
            return bh_store_stop(volume->store, "a directory does not lead to the root");
        directory = ancestor.attr.parent;
    }
    return 0;
}

static int check_rename(const struct change *change, bool exchange)
{
    const Bh__Op *op = change->op;
    const struct bh_inode *victim = change->victim;
    int result = expect_type(change->inode, op->type);
    if (!result && victim)
        result = expect_type(victim, op->victim_type);
    if (!result && op->parent != op->new_parent)
        result = refuse_cycle(change->volume, change->inode, op->new_parent);
    if (result || !victim)
        return result;
    if (exchange)
        return op->parent == op->new_parent ? 0 : refuse_cycle(change->volume, victim, op->parent);
    if (S_ISDIR(op->type) != S_ISDIR(op->victim_type))
        return S_ISDIR(op->type) ? -ENOTDIR : -EISDIR;
    return victim->attr.entry_count ? -ENOTEMPTY : 0;
}

static int apply_rename(const struct change *change)
{
    const Bh__Op *op = change->op;
    bool exchange = op->flags & BH__OP__FLAG__EXCHANGE;
    struct bh_entry source = {.ino = op->victim, .type = op->victim_type};
    struct bh_entry target = {.ino = op->ino, .type = op->type};
    int result = expect_entry(change, change->parent, op->name, op->ino, &source.cookie);
    if (!result)
        result = expect_entry(change, change->new_parent, op->new_name, op->victim, &target.cookie);
    if (!result)
        result = check_rename(change, exchange);
    if (result)
        return result;
    if (exchange)
        bh_volume_put_entry(change->volume, op->parent, op->name, &source);
    else
        bh_volume_delete_entry(change->volume, op->parent, op->name, source.cookie);
    bh_volume_put_entry(change->volume, op->new_parent, op->new_name, &target);
    return 0;
}

static int apply_setattr(const struct change *change)
{
    const Bh__Op *op = change->op;
    Bh__Attr *attr = &change->inode->attr;
    if (op->flags & BH__OP__FLAG__SET_XATTRS) {
        if (op->attr->xattr_version != attr->xattr_version)
            return -ESTALE;
        replace_xattrs(change);
    }
    if (!(op->flags & BH__OP__FLAG__SET_SIZE))
        return 0;
    int result = expect_type(change->inode, S_IFREG);
    if (result || op->attr->size >= attr->size)
        return result;
    struct bh_extent hole = {.offset = op->attr->size, .length = attr->size - op->attr->size};
    return bh_extents_write(change->volume, attr, &hole);
}

static int apply_write(const struct change *change)
{
    struct bh_extent extent = bh_ops_extent(change->op);
    int result = expect_type(change->inode, S_IFREG);
    if (result)
        return result;
    if (change->op->flags & BH__OP__FLAG__SAME_BYTES &&
        extent.offset + extent.length > change->inode->attr.size)
        return -EINVAL;
    Bh__Attr *attr = &change->inode->attr;
    uint64_t most = MAX(attr->extent_count, 2 * BH_FILE_MAX_EXTENTS);
    result = bh_extents_write(change->volume, attr, &extent);
    return !result && attr->extent_count > most ? -EFBIG : result;
}

static int apply_copy(const struct change *change)
{
    struct bh_inode source;
    struct bh_volume origin = bh_copy_origin(change->volume, change->op);
    return bh_volume_get_inode(&origin, change->op->source, &source)
               ?: expect_type(&source, S_IFREG)
               ?: expect_type(change->inode, S_IFREG)
               ?: bh_copy_extents(change->volume, change->op, &source.attr, &change->inode->attr);
}

static int apply_seal(const struct change *change)
{
    int result = expect_type(change->inode, S_IFREG);
    if (result)
        return result;
    return change->op->attr->size == change->inode->attr.size ? apply_setattr(change) : -ESTALE;
}

static int apply_kind(const struct change *change)
{
    bh_assert(change->inode);
    switch (change->op->kind) {
    case BH__OP__KIND__CREATE:
        return apply_create(change);
    case BH__OP__KIND__LINK:
        return apply_link(change);
    case BH__OP__KIND__REMOVE:
        return apply_remove(change);
    case BH__OP__KIND__RENAME:
        return apply_rename(change);
    case BH__OP__KIND__SETATTR:
        return apply_setattr(change);
    case BH__OP__KIND__COPY:
        return apply_copy(change);
    case BH__OP__KIND__SEAL:
        return apply_seal(change);
    default:
        return apply_write(change);
    }
}

int bh_ops_apply(struct bh_volume *volume, const Bh__Op *op)
{
    struct change change = {.volume = volume, .op = op};
    int result = load_inodes(&change);
    if (!result)
        result = apply_kind(&change);
    if (result)
        return result;
    for (size_t i = 0; i < change.count; i++) {
        struct bh_inode *inode = &change.inodes[i];
        bool had_name = inode->attr.nlink > 0;
        bh_op_apply(op, &inode->attr);
        bh_volume_put_inode(volume, inode);
        if (had_name && !inode->attr.nlink) {
            bh_store_put(volume->store, volume->id, BH_KEY(BH_TAG_ORPHAN, inode->attr.ino),
                         (struct bh_slice){0});
            g_array_append_val(volume->new_orphans, inode->attr.ino);
        }
    }
    return 0;
}
