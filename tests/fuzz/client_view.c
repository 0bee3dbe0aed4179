/* The input is a packed View, as an MDS might send it. */
#include "client/core/view.h"

#include "common/size.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_extents(const struct bh_inode *inode)
{
    const struct bh_extent *extent;
    for (uint64_t at = 0; (extent = bh_extent_map_find(&inode->extents, at));
         at = bh_extent_end(extent))
        bh_assert(!extent->chunk ||
                  extent->position + extent->length <=
                      (uint64_t)extent->chunk->parts[0].units * inode->client->payload_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Bh__View *view = bh__view__unpack(NULL, size, data);
    if (!view)
        return 0;
    struct bh_settings settings = {.memory_limit_bytes = 128 * BH_MIB};
    struct bh_client client = {
        .options.settings = &settings,
        .payload_bytes = bh_unit_payload(BH__CIPHER__AES_256_GCM),
        .keeper_wake = PTHREAD_COND_INITIALIZER,
        .session.releases = g_array_new(false, false, sizeof(Bh__Lease)),
    };
    bh_cache_init(&client);
    struct bh_inode *inode = bh_inode_get(&client, 2);
    bh_view_take_inodes(&client, view);
    bh_lease_grant(&inode->lease, BH__LEASE_MODE__READ, 1);
    bh_view_take_extents(inode, view, 0);
    for (GList *link = client.cache.inode_order.head; link; link = link->next)
        check_extents(link->data);

    bh_cache_destroy(&client);
    bh_assert(client.cache.bytes == 0);
    g_array_unref(client.session.releases);
    bh__view__free_unpacked(view, NULL);
    return 0;
}
