#include "client/core/change.h"

#include "client/core/losses.h"
#include "client/core/outer_names.h"

struct bh_change *bh_change_new(struct bh_client *client, Bh__Op__Kind kind)
{
    struct bh_change *change = g_new0(struct bh_change, 1);
    bh__op__init(&change->op);
    bh__attr__init(&change->attr);
    change->op.kind = kind;
    if (kind == BH__OP__KIND__CREATE || kind == BH__OP__KIND__SETATTR || kind == BH__OP__KIND__SEAL)
        change->op.attr = &change->attr;
    change->evictions = client->session.evictions;
    change->link.data = change;
    bh_change_stamp(change);
    return change;
}

void bh_change_free(struct bh_change *change)
{
    if (!change)
        return;
    g_free(change->op.name.data);
    g_free(change->op.new_name.data);
    g_free(change->op.link_target.data);
    g_free(change->op.xattrs.data);
    g_free(change->op.extent);
    g_free(change->name);
    g_free(change->new_name);
    bh_chunk_unref(change->extent.chunk);
    g_free(change);
}

void bh_change_set_name(struct bh_client *client, struct bh_change *change, uint64_t parent,
                        const char *name)
{
    change->op.parent = parent;
    change->op.name = bh_name_seal(client, parent, name);
    change->name = g_strdup(name);
}

void bh_change_stamp(struct bh_change *change)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    change->op.time_sec = now.tv_sec;
    change->op.time_nsec = (uint32_t)now.tv_nsec;
}

static int check_name(struct bh_client *client, uint64_t parent, const char *name, uint64_t ino)
{
    struct bh_inode *directory = bh_inode_find(client, parent);
    struct bh_target target;
    if (directory->attr.nlink == 0)
        return -ENOENT;
    return bh_directory_resolve(directory, name, &target) && target.ino == ino ? 0 : -ERESTART;
}

static int check_empty(struct bh_client *client, uint64_t ino)
{
    return ino && bh_inode_find(client, ino)->attr.entry_count ? -ENOTEMPTY : 0;
}

int bh_change_check(struct bh_client *client, const struct bh_change *change)
{
    const Bh__Op *op = &change->op;
    const struct bh_inode *inode = bh_inode_find(client, op->ino);
    int rc;
    switch (op->kind) {
    case BH__OP__KIND__CREATE:
        return check_name(client, op->parent, change->name, 0);
    case BH__OP__KIND__LINK:
        if (inode->attr.nlink == 0)
            return -ENOENT;
        if (inode->attr.nlink >= BH_LINK_MAX)
            return -EMLINK;
        return check_name(client, op->parent, change->name, 0);
    case BH__OP__KIND__REMOVE:
        rc = check_name(client, op->parent, change->name, op->ino);
        return rc < 0 ? rc : check_empty(client, op->ino);
    case BH__OP__KIND__RENAME:
        rc = check_name(client, op->parent, change->name, op->ino);
        if (rc == 0)
            rc = check_name(client, op->new_parent, change->new_name, op->victim);
        return rc < 0 || (op->flags & BH__OP__FLAG__EXCHANGE) ? rc
                                                              : check_empty(client, op->victim);
    case BH__OP__KIND__SETATTR:
        if (client->retention_sec && bh_op_check_write_once(op, &inode->attr) < 0)
            return -EPERM;
        if (change->old_mode && change->old_mode != inode->attr.mode)
            return -ERESTART;
        return (op->flags & BH__OP__FLAG__SET_XATTRS) &&
                       op->attr->xattr_version != inode->attr.xattr_version
                   ? -ERESTART
                   : 0;
    default:
        return 0;
    }
}

/* A name in an op, with what it led to before. */
struct slot {
    struct bh_inode *parent;
    const char *text;
    bool was_present;
    uint64_t outer_until_ms;
};

static struct slot find_slot(struct bh_client *client, uint64_t parent, const char *text,
                             bool was_present)
{
    struct slot slot = {bh_inode_find(client, parent), text, was_present, 0};
    const struct bh_name *name = bh_directory_find(slot.parent, text);
    slot.outer_until_ms = name ? name->outer_until_ms : 0;
    return slot;
}

/* A rename moves the outer cache's entry along with its timeout: `moved_until_ms`. */
static void fill_slot(const struct bh_change *change, const struct slot *slot, uint64_t ino,
                      uint32_t type, uint64_t moved_until_ms)
{
    struct bh_inode *parent = slot->parent;
    struct bh_inode *child = bh_inode_find(parent->client, ino);
    if (child)
        child->parent_hint = parent->ino;
    struct bh_name *name = NULL;
    if (bh_lease_covers(&parent->lease, BH_USE_READ)) {
        struct bh_target target = {ino, parent->attr.next_cookie, type};
        const struct bh_name *old = bh_directory_find(parent, slot->text);
        if (slot->was_present && old)
            target.cookie = old->target.cookie;
        /* A replaced name keeps its cookie, so one that was not cached stays so. */
        if (!ino || !slot->was_present || old) {
            name = bh_directory_set(parent, slot->text, target);
            name->last_change = change->number;
        }
    }
    if (moved_until_ms <= bh_now_ms())
        return;
    if (name && bh_lease_allows(&parent->lease, BH_USE_READ))
        bh_directory_told_until(name, moved_until_ms);
    else
        bh_outer_drop_name(parent, slot->text, type);
}

static void apply_names(struct bh_client *client, const struct bh_change *change)
{
    const Bh__Op *op = &change->op;
    bool adds = op->kind == BH__OP__KIND__CREATE || op->kind == BH__OP__KIND__LINK;
    struct slot from = find_slot(client, op->parent, change->name, !adds);
    if (op->kind != BH__OP__KIND__RENAME) {
        fill_slot(change, &from, adds ? op->ino : 0, adds ? op->type : 0, 0);
        return;
    }
    struct slot to = find_slot(client, op->new_parent, change->new_name, op->victim != 0);
    fill_slot(change, &to, op->ino, op->type, from.outer_until_ms);
    if (op->flags & BH__OP__FLAG__EXCHANGE)
        fill_slot(change, &from, op->victim, op->victim_type, to.outer_until_ms);
    else
        fill_slot(change, &from, 0, 0, 0);
}

/* Where the map knows nothing, allocated_bytes is a guess until the MDS next tells. */
static void apply_extent(struct bh_inode *inode, const struct bh_extent *extent)
{
    Bh__Attr *attr = &inode->attr;
    if (!bh_lease_covers(&inode->lease, BH_USE_READ))
        return;
    if (attr->size < bh_extent_end(extent))
        bh_extent_map_fill(&inode->extents, &(struct bh_extent){.offset = attr->size,
                                                                .length = UINT64_MAX - attr->size});
    if (extent->chunk) {
        attr->allocated_bytes += bh_extent_map_write(&inode->extents, extent);
        attr->allocated_bytes = MAX(attr->allocated_bytes, extent->length);
    } else {
        uint64_t freed =
            bh_extent_map_data_bytes(&inode->extents, extent->offset, bh_extent_end(extent));
        attr->allocated_bytes -= MIN(freed, attr->allocated_bytes);
        bh_extent_map_write(&inode->extents, extent);
    }
}

static void apply_inode(const struct bh_change *change, struct bh_inode *inode)
{
    bh_inode_unsettle(inode);
    Bh__Op op = change->op;
    Bh__Extent range = BH__EXTENT__INIT;
    bool created = op.kind == BH__OP__KIND__CREATE && op.ino == inode->ino;
    if (op.kind == BH__OP__KIND__WRITE) {
        range.offset = change->extent.offset;
        range.length = change->extent.length;
        op.extent = &range;
        apply_extent(inode, &change->extent);
    } else if (op.flags & BH__OP__FLAG__SET_SIZE) {
        uint64_t size = MIN(op.attr->size, inode->attr.size);
        if (op.attr->size == 0) /* it starts afresh */
            bh_losses_report(inode->client, inode->ino);
        apply_extent(inode, &(struct bh_extent){.offset = size, .length = UINT64_MAX - size});
    }
    if (created) {
        inode->attr.ino = op.ino;
        bh_inode_set_bytes(&inode->link_target, op.link_target);
    }
    if (created || (op.flags & BH__OP__FLAG__SET_XATTRS))
        bh_inode_set_bytes(&inode->xattrs, op.xattrs);
    if (bh_op_grows(&op, &inode->attr) || op.kind == BH__OP__KIND__SEAL)
        inode->attr.retained_until_sec = 0; /* only the MDS will know */
    bh_op_apply(&op, &inode->attr);
    inode->attr.allocated_bytes = MIN(inode->attr.allocated_bytes, inode->attr.size);
    bh_inode_recount(inode);
}

void bh_change_apply(struct bh_client *client, const struct bh_change *change)
{
    /* The MDS took the lease away for this, and any since then has come with its effect. */
    if (change->op.kind == BH__OP__KIND__COPY)
        return;
    if (change->name)
        apply_names(client, change);
    uint64_t inos[BH_OP_MAX_INODES];
    size_t count = bh_op_inodes(&change->op, inos);
    for (size_t i = 0; i < count; i++) {
        struct bh_inode *inode = bh_inode_find(client, inos[i]);
        if (bh_lease_covers(&inode->lease, BH_USE_ANY))
            apply_inode(change, inode);
    }
}
