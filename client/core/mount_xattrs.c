#include "client/core/mount_xattrs.h"

#include "client/core/handle.h"
#include "common/mount_xattrs.h"

#include <fcntl.h>
#include <string.h>

bool bh_mount_xattrs_has(const char *name)
{
    return g_str_equal(name, BH_XATTR_SESSION) || g_str_equal(name, BH_XATTR_CACHE) ||
           g_str_equal(name, BH_XATTR_WARM);
}

ssize_t bh_mount_xattrs_get(struct bh_client *client, uint64_t ino, const char *name, char **value)
{
    BH_LOCKED(client);
    if (g_str_equal(name, BH_XATTR_SESSION)) {
        *value = g_strdup_printf("%" PRIu64 " %" PRIu64, client->session.process,
                                 client->session.evictions);
        return (ssize_t)strlen(*value);
    }
    struct bh_inode *inode = bh_inode_find(client, ino);
    if (inode && g_str_equal(name, BH_XATTR_WARM))
        inode->warm = true;
    bh_cache_trim(client);
    const struct bh_cache *cache = &client->cache;
    *value = g_strdup_printf("%" PRIu64 " %" PRIu64 " %d", cache->tick, cache->trimmed_tick,
                             cache->bytes > cache->limit_bytes);
    return (ssize_t)strlen(*value);
}

bool bh_handle_is_warm(const struct bh_handle *handle)
{
    return handle->access == O_RDONLY && handle->inode->warm;
}
