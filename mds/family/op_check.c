#include "mds/family/ops.h"

#include "common/stripe.h"

#include <sys/stat.h>

#define NSEC_PER_SEC 1000000000U
#define KNOWN_FLAGS (2U * BH__OP__FLAG__SAME_BYTES - 1)

static bool valid_type(uint32_t type)
{
    return !(type & ~S_IFMT) && (S_ISREG(type) || S_ISDIR(type) || S_ISLNK(type) || S_ISCHR(type) ||
                                 S_ISBLK(type) || S_ISFIFO(type) || S_ISSOCK(type));
}

static int check_name(uint64_t directory, ProtobufCBinaryData name)
{
    if (!directory || !name.len)
        return -EINVAL;
    return bh_ops_valid_name(name) ? 0 : -ENAMETOOLONG;
}

static int check_create(const Bh__Op *op)
{
    if (!op->attr || op->ino == op->parent || !valid_type(op->attr->mode & ~ALLPERMS))
        return -EINVAL;
    bool link = S_ISLNK(op->attr->mode);
    if (link != (op->link_target.len > 0))
        return -EINVAL;
    if (link && MAX(op->link_target.len, op->attr->size) > BH_STORED_TARGET_MAX_BYTES)
        return -ENAMETOOLONG;
    return 0;
}

static int check_rename(const Bh__Op *op)
{
    if (!valid_type(op->type) || op->ino == op->victim ||
        (op->victim ? !valid_type(op->victim_type) : op->flags & BH__OP__FLAG__EXCHANGE))
        return -EINVAL;
    return check_name(op->new_parent, op->new_name);
}

static int check_setattr(const Bh__Op *op)
{
    const Bh__Attr *attr = op->attr;
    if (!attr || (op->flags & BH__OP__FLAG__SET_ATIME && attr->atime_nsec >= NSEC_PER_SEC) ||
        (op->flags & BH__OP__FLAG__SET_MTIME && attr->mtime_nsec >= NSEC_PER_SEC))
        return -EINVAL;
    return op->flags & BH__OP__FLAG__SET_SIZE && attr->size > BH_FILE_MAX_BYTES ? -EFBIG : 0;
}

struct bh_extent bh_ops_extent(const Bh__Op *op)
{
    const Bh__Extent *given = op->extent;
    struct bh_extent extent = {given->offset, given->length,      given->chunk, given->unit,
                               given->skip,   given->unit_number, {0}};
    if (given->chunk)
        memcpy(extent.salt, given->salt.data, sizeof extent.salt);
    return extent;
}

static bool fits_a_file(uint64_t offset, uint64_t length)
{
    return offset <= BH_FILE_MAX_BYTES && length <= BH_FILE_MAX_BYTES - offset;
}

static int check_copy(const Bh__Op *op)
{
    const Bh__Extent *range = op->extent;
    if (!range || !range->length || range->chunk || op->flags || !op->source ||
        !fits_a_file(op->source_offset, range->length))
        return -EINVAL;
    if (!fits_a_file(range->offset, range->length))
        return -EFBIG;
    bool overlaps = op->source_offset < range->offset + range->length &&
                    range->offset < op->source_offset + range->length;
    return op->source == op->ino && !op->source_snapshot && overlaps ? -EINVAL : 0;
}

static int check_seal(const Bh__Op *op)
{
    uint32_t flags = op->flags & ~(uint32_t)BH__OP__FLAG__SET_MODE;
    return op->attr && op->xattrs.len && flags == BH__OP__FLAG__SET_XATTRS ? 0 : -EINVAL;
}

static int check_write(const struct bh_volume *volume, const Bh__Op *op)
{
    const Bh__Extent *given = op->extent;
    if (!given)
        return -EINVAL;
    if (!fits_a_file(given->offset, given->length))
        return -EFBIG;
    if (!given->chunk)
        return 0;
    if (!given->length || given->salt.len != BH_SALT_BYTES || given->skip >= volume->unit_payload ||
        op->flags & BH__OP__FLAG__KEEP_SIZE)
        return -EINVAL;
    struct bh_extent extent = bh_ops_extent(op);
    uint64_t units = bh_extent_units(volume, &extent);
    return extent.unit + units > BH_CHUNK_MAX_UNITS || extent.unit_number + units - 1 > UINT32_MAX
               ? -EINVAL
               : 0;
}

int bh_ops_check(const struct bh_volume *volume, const Bh__Op *op)
{
    if (op && !protobuf_c_enum_descriptor_get_value(&bh__op__kind__descriptor, (int)op->kind))
        return -EOPNOTSUPP;
    if (!op || !op->ino || op->time_nsec >= NSEC_PER_SEC || op->flags & ~KNOWN_FLAGS)
        return -EINVAL;
    /* bh_op_inodes and bh_op_apply read these fields whatever the kind. */
    if (op->kind != BH__OP__KIND__RENAME &&
        (op->new_parent || op->victim || op->flags & BH__OP__FLAG__EXCHANGE))
        return -EINVAL;
    if (op->xattrs.len > BH_STORED_XATTRS_MAX_BYTES)
        return -E2BIG;
    if (op->kind == BH__OP__KIND__SETATTR)
        return op->parent ? -EINVAL : check_setattr(op);
    if (op->kind == BH__OP__KIND__WRITE)
        return op->parent ? -EINVAL : check_write(volume, op);
    if (op->kind == BH__OP__KIND__COPY)
        return op->parent ? -EINVAL : check_copy(op);
    if (op->kind == BH__OP__KIND__SEAL)
        return op->parent ? -EINVAL : check_seal(op);
    int result = check_name(op->parent, op->name);
    if (result)
        return result;
    switch (op->kind) {
    case BH__OP__KIND__CREATE:
        return check_create(op);
    case BH__OP__KIND__LINK:
        return !op->type || valid_type(op->type) ? 0 : -EINVAL;
    case BH__OP__KIND__REMOVE:
        return valid_type(op->type) ? 0 : -EINVAL;
    case BH__OP__KIND__RENAME:
        return check_rename(op);
    default:
        return -EINVAL;
    }
}
