#include "client/core/extent_map.h"

#include <string.h>

struct item {
    struct bh_extent extent; /* first, so that each leads to the other */
    GTreeNode *node;
};

/* The tree's keys point at the extents' offsets. */
static int compare_offsets(const void *left, const void *right, G_GNUC_UNUSED void *context)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void free_extent(void *pointer)
{
    struct bh_extent *extent = pointer;
    bh_chunk_unref(extent->chunk);
    g_free(extent);
}

void bh_extent_map_clear(struct bh_extent_map *map)
{
    if (map->tree)
        g_tree_unref(map->tree);
    map->tree = NULL;
}

size_t bh_extent_map_count(const struct bh_extent_map *map)
{
    return map->tree ? (size_t)g_tree_nnodes(map->tree) : 0;
}

struct bh_extent bh_extent_slice(const struct bh_extent *extent, uint64_t offset, uint64_t end)
{
    struct bh_extent slice = *extent;
    slice.offset = MAX(offset, extent->offset);
    slice.length = MIN(end, bh_extent_end(extent)) - slice.offset;
    if (slice.chunk)
        slice.position += (uint32_t)(slice.offset - extent->offset);
    return slice;
}

bool bh_extent_continues(const struct bh_extent *extent, const struct bh_extent *next)
{
    if (bh_extent_end(extent) != next->offset || extent->chunk != next->chunk)
        return false;
    return !extent->chunk || (extent->position + extent->length == next->position &&
                              extent->number_shift == next->number_shift &&
                              memcmp(extent->salt, next->salt, BH_SALT_BYTES) == 0);
}

static struct bh_extent *extent_at(GTreeNode *node)
{
    return node ? g_tree_node_value(node) : NULL;
}

static struct bh_extent *following(const struct bh_extent *extent)
{
    return extent_at(g_tree_node_next(((const struct item *)extent)->node));
}

/* The last extent that starts at or before `offset`, and the one after it. Either may be NULL. */
static struct bh_extent *locate(const struct bh_extent_map *map, uint64_t offset,
                                struct bh_extent **above)
{
    *above = NULL;
    if (!map->tree)
        return NULL;
    GTreeNode *node = g_tree_upper_bound(map->tree, &offset);
    *above = extent_at(node);
    return extent_at(node ? g_tree_node_previous(node) : g_tree_node_last(map->tree));
}

/* The first extent that ends after `offset`. */
static struct bh_extent *first_after(const struct bh_extent_map *map, uint64_t offset)
{
    struct bh_extent *above;
    struct bh_extent *below = locate(map, offset, &above);
    return below && bh_extent_end(below) > offset ? below : above;
}

const struct bh_extent *bh_extent_map_find(const struct bh_extent_map *map, uint64_t offset)
{
    const struct bh_extent *extent = first_after(map, offset);
    return extent && extent->offset <= offset ? extent : NULL;
}

const struct bh_extent *bh_extent_map_next(const struct bh_extent *extent)
{
    const struct bh_extent *next = following(extent);
    return next && next->offset == bh_extent_end(extent) ? next : NULL;
}

/* The range must be unknown. `before` is the last extent below it, or NULL. */
static void add_after(struct bh_extent_map *map, struct bh_extent *before,
                      const struct bh_extent *extent)
{
    if (before && bh_extent_continues(before, extent)) {
        before->length += extent->length;
        return;
    }
    if (!map->tree)
        map->tree = g_tree_new_full(compare_offsets, NULL, NULL, free_extent);
    struct item *item = g_new(struct item, 1);
    item->extent = *extent;
    bh_chunk_ref(extent->chunk);
    item->node = g_tree_insert_node(map->tree, &item->extent.offset, item);
}

static void add(struct bh_extent_map *map, const struct bh_extent *extent)
{
    struct bh_extent *above;
    add_after(map, locate(map, extent->offset, &above), extent);
}

void bh_extent_map_keep(struct bh_extent_map *map, bh_extent_test_fn *keeps, const void *context)
{
    struct bh_extent_map kept = {0};
    for (const struct bh_extent *extent = first_after(map, 0); extent; extent = following(extent))
        if (keeps(extent, context))
            add(&kept, extent);
    bh_extent_map_clear(map);
    *map = kept;
}

uint64_t bh_extent_map_write(struct bh_extent_map *map, const struct bh_extent *extent)
{
    uint64_t start = extent->offset;
    uint64_t end = bh_extent_end(extent);
    uint64_t hole_bytes = 0;
    if (start == end)
        return 0;

    struct bh_extent *old;
    while ((old = first_after(map, start)) && old->offset < end) {
        struct bh_extent whole = *old;
        if (!whole.chunk)
            hole_bytes += bh_extent_slice(&whole, start, end).length;
        if (whole.offset < start) {
            old->length = start - whole.offset;
            if (bh_extent_end(&whole) > end) {
                struct bh_extent tail = bh_extent_slice(&whole, end, UINT64_MAX);
                add(map, &tail);
            }
        } else if (bh_extent_end(&whole) > end) {
            *old = bh_extent_slice(&whole, end, UINT64_MAX); /* keeps its place in the order */
        } else {
            g_tree_remove(map->tree, &whole.offset);
        }
    }
    add(map, extent);
    return hole_bytes;
}

void bh_extent_map_fill(struct bh_extent_map *map, const struct bh_extent *extent)
{
    uint64_t end = bh_extent_end(extent);
    for (uint64_t at = extent->offset; at < end;) {
        struct bh_extent *above;
        struct bh_extent *below = locate(map, at, &above);
        if (below && bh_extent_end(below) > at) {
            at = bh_extent_end(below);
            continue;
        }
        struct bh_extent gap = bh_extent_slice(extent, at, above ? above->offset : end);
        add_after(map, below, &gap);
        at = bh_extent_end(&gap);
    }
}

uint64_t bh_extent_map_data_bytes(const struct bh_extent_map *map, uint64_t offset, uint64_t end)
{
    uint64_t bytes = 0;
    for (const struct bh_extent *extent = first_after(map, offset);
         extent && offset < end && extent->offset < end; extent = following(extent))
        if (extent->chunk)
            bytes += bh_extent_slice(extent, offset, end).length;
    return bytes;
}
