#include "client/core/access.h"

#include "client/core/acl.h"
#include "common/tenancy.h"

#include <endian.h>
#include <glib.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void bh_user_init(struct bh_user *user)
{
    int count = MAX(getgroups(0, NULL), 0);
    *user = (struct bh_user){geteuid(), getegid(), .groups = g_new(gid_t, (size_t)count)};
    count = count ? getgroups(count, user->groups) : 0;
    user->group_count = (size_t)MAX(count, 0);
}

void bh_user_squash(struct bh_user *user)
{
    user->squashed = user->uid == 0;
    user->uid = bh_squash_id(user->uid);
    user->gid = bh_squash_id(user->gid);
    for (size_t i = 0; i < user->group_count; i++)
        user->groups[i] = bh_squash_id(user->groups[i]);
}

void bh_user_clear(struct bh_user *user)
{
    g_free(user->groups);
}

uint32_t bh_user_umask(void)
{
    static const char field[] = "\nUmask:";
    g_autofree char *status = NULL;
    const char *line = NULL;
    if (g_file_get_contents("/proc/thread-self/status", &status, NULL, NULL))
        line = strstr(status, field);
    return line ? (uint32_t)strtoul(line + strlen(field), NULL, 8) & 0777 : 077;
}

bool bh_user_in_group(const struct bh_user *user, uint32_t gid)
{
    if (user->in_group)
        return user->in_group(user->context, gid);
    for (size_t i = 0; i < user->group_count; i++)
        if (user->groups[i] == gid)
            return true;
    return user->gid == gid;
}

bool bh_user_needs_acl(const struct bh_user *user, const struct stat *attr)
{
    return user->uid != 0 && user->uid != attr->st_uid && (attr->st_mode & S_IRWXG);
}

/* The mode's group bits are the ACL's mask, and its other bits the ACL's entry for others. */
static bool acl_allows(const struct bh_user *user, const struct stat *attr, const uint8_t *acl,
                       size_t acl_bytes, unsigned wanted)
{
    if (bh_acl_to_mode(acl, acl_bytes, &(uint32_t){0}) < 0)
        return false;
    bool within_mask = !(wanted & ~(attr->st_mode >> 3));
    bool in_some_group = false;
    bool some_group_may = false;
    struct posix_acl_xattr_entry entry;
    for (size_t at = sizeof(struct posix_acl_xattr_header); at < acl_bytes; at += sizeof entry) {
        memcpy(&entry, acl + at, sizeof entry);
        unsigned tag = le16toh(entry.e_tag);
        bool enough = !(wanted & ~(unsigned)le16toh(entry.e_perm));
        if (tag == ACL_USER && le32toh(entry.e_id) == user->uid)
            return enough && within_mask;
        if ((tag == ACL_GROUP_OBJ && bh_user_in_group(user, attr->st_gid)) ||
            (tag == ACL_GROUP && bh_user_in_group(user, le32toh(entry.e_id)))) {
            in_some_group = true;
            some_group_may |= enough;
        }
    }
    return in_some_group ? some_group_may && within_mask : !(wanted & ~attr->st_mode);
}

bool bh_user_may(const struct bh_user *user, const struct stat *attr, const void *acl,
                 size_t acl_bytes, unsigned wanted)
{
    if (user->uid == 0)
        return true;
    if (acl && bh_user_needs_acl(user, attr))
        return acl_allows(user, attr, acl, acl_bytes, wanted);
    int shift = user->uid == attr->st_uid ? 6 : bh_user_in_group(user, attr->st_gid) ? 3 : 0;
    return !(wanted & ~(attr->st_mode >> shift));
}

bool bh_user_may_remove(const struct bh_user *user, const struct stat *parent,
                        const struct stat *attr)
{
    return !(parent->st_mode & S_ISVTX) || user->uid == 0 || user->uid == parent->st_uid ||
           user->uid == attr->st_uid;
}
