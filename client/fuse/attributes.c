/* The kernel's requests about attributes, extended ones too. */
#include "client/fuse/request.h"

#include <glib.h>
#include <unistd.h>

static void reply_attr(fuse_req_t fuse, int rc, const struct bh_stat *stat)
{
    if (rc < 0)
        fuse_reply_err(fuse, -rc);
    else
        fuse_reply_attr(fuse, &stat->attr, stat->attr_ms / 1000.0);
}

static void on_getattr(fuse_req_t fuse, fuse_ino_t node, G_GNUC_UNUSED struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    struct bh_stat stat;
    reply_attr(fuse, bh_client_getattr(request.client, &request.caller, request.ino, &stat), &stat);
}

static void on_setattr(fuse_req_t fuse, fuse_ino_t node, struct stat *wanted, int fields,
                       struct fuse_file_info *file)
{
    static const struct {
        int field;
        uint32_t flag;
    } meanings[] = {
        {FUSE_SET_ATTR_MODE, BH__OP__FLAG__SET_MODE},
        {FUSE_SET_ATTR_UID, BH__OP__FLAG__SET_UID},
        {FUSE_SET_ATTR_GID, BH__OP__FLAG__SET_GID},
        {FUSE_SET_ATTR_SIZE, BH__OP__FLAG__SET_SIZE},
        {FUSE_SET_ATTR_ATIME, BH__OP__FLAG__SET_ATIME},
        {FUSE_SET_ATTR_MTIME, BH__OP__FLAG__SET_MTIME},
    };
    uint32_t flags = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(meanings); i++)
        flags |= fields & meanings[i].field ? meanings[i].flag : 0;
    if (fields & FUSE_SET_ATTR_ATIME_NOW)
        wanted->st_atim.tv_nsec = UTIME_NOW;
    if (fields & FUSE_SET_ATTR_MTIME_NOW)
        wanted->st_mtim.tv_nsec = UTIME_NOW;

    struct bh_request request = bh_request_of(fuse, node);
    /* With any other field, `file` might be a directory's. */
    struct bh_handle *handle = file && (fields & FUSE_SET_ATTR_SIZE) ? bh_opened(fuse, file) : NULL;
    struct bh_stat stat;
    int rc = bh_squash_check_setattr(request.client, &request.caller, request.ino, handle != NULL,
                                     flags, wanted);
    if (rc == 0)
        rc = bh_client_setattr(request.client, &request.caller, request.ino, handle, flags, wanted,
                               &stat);
    reply_attr(fuse, rc, &stat);
}

static void on_statfs(fuse_req_t fuse, fuse_ino_t node)
{
    struct bh_request request = bh_request_of(fuse, node);
    struct statvfs status;
    int rc = bh_client_statfs(request.client, &request.caller, &status);
    if (rc < 0)
        fuse_reply_err(fuse, -rc);
    else
        fuse_reply_statfs(fuse, &status);
}

static void reply_bytes(fuse_req_t fuse, ssize_t length, const char *bytes, size_t room)
{
    if (length < 0)
        fuse_reply_err(fuse, (int)-length);
    else if (room == 0)
        fuse_reply_xattr(fuse, (size_t)length);
    else if ((size_t)length > room)
        fuse_reply_err(fuse, ERANGE);
    else
        fuse_reply_buf(fuse, bytes, (size_t)length);
}

static void on_getxattr(fuse_req_t fuse, fuse_ino_t node, const char *name, size_t room)
{
    struct bh_request request = bh_request_of(fuse, node);
    const char *address = request.mount->metrics_address;
    if (g_str_equal(name, BH_XATTR_METRICS)) {
        reply_bytes(fuse, address ? (ssize_t)strlen(address) : -ENODATA, address, room);
        return;
    }
    g_autofree char *value = NULL;
    ssize_t length =
        bh_squash_check_xattr(request.client, &request.caller, request.ino, name, R_OK);
    if (length == 0)
        length = bh_client_getxattr(request.client, &request.caller, request.ino, name, &value);
    reply_bytes(fuse, length, value, room);
}

static void on_listxattr(fuse_req_t fuse, fuse_ino_t node, size_t room)
{
    struct bh_request request = bh_request_of(fuse, node);
    g_autofree char *names = NULL;
    ssize_t length = bh_client_listxattr(request.client, &request.caller, request.ino, &names);
    reply_bytes(fuse, length, names, room);
}

static void on_setxattr(fuse_req_t fuse, fuse_ino_t node, const char *name, const char *value,
                        size_t length, int flags)
{
    struct bh_request request = bh_request_of(fuse, node);
    /* The kernel removes a file's capability on behalf of whoever writes to it. */
    int rc = !value && g_str_equal(name, "security.capability")
                 ? bh_squash_check(request.client, &request.caller, request.ino,
                                   request.caller.squashed ? W_OK : 0)
                 : bh_squash_check_xattr(request.client, &request.caller, request.ino, name, W_OK);
    if (rc == 0)
        rc = bh_client_setxattr(request.client, &request.caller, request.ino, name, value, length,
                                flags);
    fuse_reply_err(fuse, -rc);
}

static void on_removexattr(fuse_req_t fuse, fuse_ino_t node, const char *name)
{
    on_setxattr(fuse, node, name, NULL, 0, 0);
}

void bh_add_attribute_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getattr = on_getattr;
    operations->setattr = on_setattr;
    operations->statfs = on_statfs;
    operations->getxattr = on_getxattr;
    operations->listxattr = on_listxattr;
    operations->setxattr = on_setxattr;
    operations->removexattr = on_removexattr;
}
