#include "client/core/acl.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

#define HEADER_BYTES sizeof(struct posix_acl_xattr_header)
#define ENTRY_BYTES sizeof(struct posix_acl_xattr_entry)

static struct posix_acl_xattr_entry entry_at(const void *acl, size_t offset)
{
    struct posix_acl_xattr_entry entry;
    memcpy(&entry, (const uint8_t *)acl + offset, sizeof entry);
    return entry;
}

/* Tags are single bits. 0 if one is not. */
static unsigned all_tags(const void *acl, size_t length)
{
    unsigned tags = 0;
    for (size_t offset = HEADER_BYTES; offset < length; offset += ENTRY_BYTES) {
        unsigned tag = le16toh(entry_at(acl, offset).e_tag);
        if (__builtin_popcount(tag) != 1)
            return 0;
        tags |= tag;
    }
    return tags;
}

/* Where in a mode an entry's permissions stand, or -1. */
static int mode_shift(unsigned tag, unsigned tags)
{
    if (tag == ACL_USER_OBJ)
        return 6;
    if (tag == (tags & ACL_MASK ? ACL_MASK : ACL_GROUP_OBJ))
        return 3;
    return tag == ACL_OTHER ? 0 : -1;
}

int bh_acl_to_mode(const void *acl, size_t length, uint32_t *mode)
{
    const unsigned basic = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER;
    struct posix_acl_xattr_header header;
    if (length < HEADER_BYTES || (length - HEADER_BYTES) % ENTRY_BYTES)
        return -EINVAL;
    memcpy(&header, acl, sizeof header);
    unsigned tags = all_tags(acl, length);
    if (le32toh(header.a_version) != POSIX_ACL_XATTR_VERSION || (tags & basic) != basic)
        return -EINVAL;

    *mode &= ~0777U;
    for (size_t offset = HEADER_BYTES; offset < length; offset += ENTRY_BYTES) {
        struct posix_acl_xattr_entry entry = entry_at(acl, offset);
        int shift = mode_shift(le16toh(entry.e_tag), tags);
        if (shift >= 0)
            *mode |= (le16toh(entry.e_perm) & 7U) << shift;
    }
    return tags != basic;
}

void bh_acl_from_mode(void *acl, size_t length, uint32_t mode)
{
    unsigned tags = all_tags(acl, length);
    for (size_t offset = HEADER_BYTES; offset < length; offset += ENTRY_BYTES) {
        struct posix_acl_xattr_entry entry = entry_at(acl, offset);
        int shift = mode_shift(le16toh(entry.e_tag), tags);
        if (shift >= 0)
            entry.e_perm = htole16((uint16_t)(mode >> shift & 7));
        memcpy((uint8_t *)acl + offset, &entry, sizeof entry);
    }
}
