#include "client/core/inode.h"

#include "client/core/call.h"
#include "client/core/directory.h"
#include "client/core/recall.h"

#include <sched.h>
#include <string.h>

#define INODE_OVERHEAD_BYTES 64
#define EXTENT_BYTES 256
#define TRIM_MAX_SKIPS 64

struct bh_inode *bh_inode_find(struct bh_client *client, uint64_t ino)
{
    return g_hash_table_lookup(client->cache.inodes, &ino);
}

static void touch(struct bh_inode *inode)
{
    struct bh_cache *cache = &inode->client->cache;
    inode->used_tick = ++cache->tick;
    g_queue_unlink(&cache->inode_order, &inode->order_link);
    g_queue_push_tail_link(&cache->inode_order, &inode->order_link);
}

struct bh_inode *bh_inode_get(struct bh_client *client, uint64_t ino)
{
    struct bh_inode *inode = bh_inode_find(client, ino);
    if (!inode) {
        inode = g_new0(struct bh_inode, 1);
        inode->ino = ino;
        inode->client = client;
        inode->order_link.data = inode;
        g_hash_table_insert(client->cache.inodes, &inode->ino, inode);
        g_queue_push_tail_link(&client->cache.inode_order, &inode->order_link);
        bh_inode_recount(inode);
    }
    touch(inode);
    return bh_inode_ref(inode);
}

struct bh_inode *bh_inode_ref(struct bh_inode *inode)
{
    inode->references++;
    return inode;
}

static void free_inode(struct bh_inode *inode)
{
    struct bh_cache *cache = &inode->client->cache;
    bh_inode_empty(inode);
    cache->bytes -= inode->counted_bytes;
    g_hash_table_remove(cache->inodes, &inode->ino);
    g_queue_unlink(&cache->inode_order, &inode->order_link);
    bh_lock_set_clear(&inode->locks);
    bh_chunk_unref(inode->stream);
    g_free(inode->link_target.data);
    g_free(inode->xattrs.data);
    g_free(inode);
}

/* Only for an inode on which nothing depends any more. */
static void discard(struct bh_inode *inode)
{
    if (bh_lease_recall(&inode->lease, BH__LEASE_MODE__NO_LEASE) || inode->lease.held_open)
        bh_release_queue(inode->client, bh_lease_release(&inode->lease, inode->ino, false), false);
    free_inode(inode);
}

void bh_inode_put(struct bh_inode *inode)
{
    bh_assert(inode->references > 0);
    if (--inode->references || bh_inode_uncommitted(inode))
        return;
    /* The kernel opens all but regular files by itself, so only it knows if they are used. */
    bool removed =
        inode->attr.nlink == 0 && (S_ISREG(inode->attr.mode) || !inode->outer_references);
    if (removed || inode->lease.mode == BH__LEASE_MODE__NO_LEASE)
        discard(inode);
}

bool bh_inode_covers(const struct bh_inode *inode, enum bh_use use)
{
    return bh_lease_covers(&inode->lease, use) && bh_live(inode->client);
}

bool bh_inode_allows(const struct bh_inode *inode, enum bh_use use)
{
    return bh_lease_allows(&inode->lease, use) && bh_live(inode->client);
}

bool bh_inode_uncommitted(const struct bh_inode *inode)
{
    return inode->last_change > inode->client->journal.committed_number;
}

/* Planners never wait for anything, so this is brief. */
void bh_inode_unsettle(struct bh_inode *inode)
{
    if (!inode->settled)
        return;
    inode->settled = false;
    while (inode->planners)
        sched_yield();
}

void bh_inode_set_bytes(ProtobufCBinaryData *field, ProtobufCBinaryData value)
{
    g_free(field->data);
    *field = (ProtobufCBinaryData){value.len, g_memdup2(value.data, value.len)};
}

void bh_inode_recount(struct bh_inode *inode)
{
    uint64_t bytes = sizeof *inode + INODE_OVERHEAD_BYTES + inode->link_target.len +
                     inode->xattrs.len + bh_extent_map_count(&inode->extents) * EXTENT_BYTES;
    inode->client->cache.bytes += bytes - inode->counted_bytes;
    inode->counted_bytes = bytes;
}

void bh_inode_empty(struct bh_inode *inode)
{
    bh_inode_unsettle(inode);
    bh_extent_map_clear(&inode->extents);
    bh_directory_clear(inode);
    bh_inode_recount(inode);
}

void bh_inode_close(struct bh_inode *inode)
{
    bh_assert(inode->opens > 0);
    if (--inode->opens == 0 && inode->lease.held_open &&
        inode->lease.mode == BH__LEASE_MODE__NO_LEASE)
        bh_release_queue(inode->client, bh_lease_release(&inode->lease, inode->ino, false), false);
}

uint32_t bh_inode_outer_ms(const struct bh_inode *inode)
{
    const struct bh_client *client = inode->client;
    uint64_t left_ms = bh_term_left_ms(&client->session.term, bh_now_ms());
    /* What the outer cache holds cannot be trimmed, so a full cache hands out no more. */
    bool full = client->cache.bytes > client->cache.limit_bytes + client->cache.limit_bytes / 8;
    if (full || client->retiring || left_ms <= BH_OUTER_SLACK_MS ||
        !bh_lease_allows(&inode->lease, BH_USE_READ))
        return 0;
    return (uint32_t)MIN(left_ms - BH_OUTER_SLACK_MS, BH_OUTER_MAX_MS);
}

uint64_t bh_outer_deadline_ms(uint32_t time_ms)
{
    return bh_now_ms() + time_ms + BH_OUTER_SLACK_MS;
}

void bh_inode_describe(const struct bh_inode *inode, struct bh_stat *stat)
{
    const Bh__Attr *attr = &inode->attr;
    /* The kernel keeps ACLs with no timeout, but forgets them whenever it has to call getattr. */
    bool acl_in_doubt = attr->xattr_version && !inode->outer_acl_current;
    /* The lease on a removed inode is given up at its last close, with no recall. */
    *stat =
        (struct bh_stat){.attr_ms = acl_in_doubt || !attr->nlink ? 0 : bh_inode_outer_ms(inode)};
    stat->attr = (struct stat){
        .st_ino = inode->ino,
        .st_mode = attr->mode,
        .st_nlink = attr->nlink,
        .st_uid = attr->uid,
        .st_gid = attr->gid,
        .st_rdev = attr->rdev,
        .st_size = S_ISDIR(attr->mode) ? BH_UNIT_BYTES : (off_t)attr->size,
        .st_blksize = BH_IO_MAX_BYTES / 8,
        .st_blocks = (blkcnt_t)((attr->allocated_bytes + 511) / 512),
        .st_atim = {attr->atime_sec, attr->atime_nsec},
        .st_mtim = {attr->mtime_sec, attr->mtime_nsec},
        .st_ctim = {attr->ctime_sec, attr->ctime_nsec},
    };
}

void bh_inode_told(struct bh_inode *inode, const struct bh_stat *stat)
{
    if (stat->attr_ms)
        inode->outer_attr_until_ms = bh_outer_deadline_ms(stat->attr_ms);
}

/* Returns false if the inode has to stay. */
static bool trim_inode(struct bh_inode *inode, uint64_t now_ms)
{
    if (bh_inode_uncommitted(inode) || inode->outer_attr_until_ms > now_ms ||
        bh_directory_outer_until_ms(inode) > now_ms)
        return false;
    if (inode->references) {
        bh_inode_unsettle(inode);
        if (!inode->lease.pins)
            bh_extent_map_clear(&inode->extents);
        bh_inode_recount(inode);
        return false;
    }
    /* Its pages may stay behind in the outer cache: the next open drops them. */
    discard(inode);
    return true;
}

void bh_cache_trim(struct bh_client *client)
{
    struct bh_cache *cache = &client->cache;
    if (cache->bytes <= cache->limit_bytes)
        return;
    uint64_t now_ms = bh_now_ms();
    for (int skips = 0; cache->bytes > cache->limit_bytes && skips < TRIM_MAX_SKIPS;) {
        struct bh_inode *inode = g_queue_peek_head(&cache->inode_order);
        struct bh_name *name = g_queue_peek_head(&cache->name_order);
        if (!inode)
            break;
        bool is_name = name && name->used_tick < inode->used_tick;
        uint64_t tick = is_name ? name->used_tick : inode->used_tick;
        if (is_name ? bh_directory_trim(name, now_ms) : trim_inode(inode, now_ms)) {
            cache->trimmed_tick = MAX(cache->trimmed_tick, tick);
            continue;
        }
        if (!is_name)
            touch(inode);
        skips++;
    }
}

void bh_cache_init(struct bh_client *client)
{
    client->cache.inodes = g_hash_table_new(g_int64_hash, g_int64_equal);
    client->cache.limit_bytes = client->options.settings->memory_limit_bytes / 4;
}

void bh_cache_destroy(struct bh_client *client)
{
    while (client->cache.inode_order.head)
        free_inode(client->cache.inode_order.head->data);
    g_hash_table_unref(client->cache.inodes);
}
