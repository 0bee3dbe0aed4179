#include "mds/store/overlay.h"

struct undo {
    struct bh_write *added;
    struct bh_write *replaced; /* owned here, or NULL */
};

int bh_slice_compare(struct bh_slice a, struct bh_slice b)
{
    size_t common = MIN(a.length, b.length);
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static int compare_keys(const void *a, const void *b)
{
    return bh_slice_compare(*(const struct bh_slice *)a, *(const struct bh_slice *)b);
}

static size_t footprint(const struct bh_write *write)
{
    return sizeof *write + write->key.length + write->value.length;
}

void bh_overlay_init(struct bh_overlay *overlay)
{
    *overlay = (struct bh_overlay){.writes = g_tree_new(compare_keys),
                                   .undo = g_array_new(FALSE, FALSE, sizeof(struct undo))};
}

static void clear(struct bh_overlay *overlay)
{
    for (GTreeNode *node = g_tree_node_first(overlay->writes); node; node = g_tree_node_next(node))
        g_free(g_tree_node_value(node));
    g_tree_remove_all(overlay->writes);
    overlay->bytes = 0;
}

void bh_overlay_destroy(struct bh_overlay *overlay)
{
    bh_overlay_commit(overlay);
    clear(overlay);
    g_tree_unref(overlay->writes);
    g_array_unref(overlay->undo);
}

void bh_overlay_add(struct bh_overlay *overlay, const struct bh_write *write)
{
    struct bh_write *copy = g_malloc(footprint(write));
    char *key = (char *)(copy + 1);
    char *value = mempcpy(key, write->key.data, write->key.length);
    if (write->value.length)
        memcpy(value, write->value.data, write->value.length);
    *copy =
        (struct bh_write){{key, write->key.length}, {value, write->value.length}, write->deletes};

    struct undo undo = {copy, g_tree_lookup(overlay->writes, &copy->key)};
    g_array_append_val(overlay->undo, undo);
    g_tree_replace(overlay->writes, &copy->key, copy);
    overlay->bytes += footprint(copy);
}

static void discard(struct bh_overlay *overlay, struct bh_write *write)
{
    overlay->bytes -= footprint(write);
    g_free(write);
}

void bh_overlay_commit(struct bh_overlay *overlay)
{
    for (guint i = 0; i < overlay->undo->len; i++) {
        struct undo *undo = &g_array_index(overlay->undo, struct undo, i);
        if (undo->replaced)
            discard(overlay, undo->replaced);
    }
    g_array_set_size(overlay->undo, 0);
}

void bh_overlay_rollback(struct bh_overlay *overlay)
{
    for (guint i = overlay->undo->len; i-- > 0;) {
        struct undo *undo = &g_array_index(overlay->undo, struct undo, i);
        if (undo->replaced)
            g_tree_replace(overlay->writes, &undo->replaced->key, undo->replaced);
        else
            g_tree_remove(overlay->writes, &undo->added->key);
        discard(overlay, undo->added);
    }
    g_array_set_size(overlay->undo, 0);
}

const struct bh_write *bh_overlay_find(const struct bh_overlay *overlay, struct bh_slice key)
{
    return g_tree_lookup(overlay->writes, &key);
}

void bh_overlay_drain(struct bh_overlay *overlay, uint64_t database, GByteArray *batch)
{
    bh_assert(!overlay->undo->len);
    if (!overlay->bytes)
        return;
    size_t start = bh_batch_begin_section(batch, database);
    for (GTreeNode *node = g_tree_node_first(overlay->writes); node; node = g_tree_node_next(node))
        bh_batch_add(batch, g_tree_node_value(node));
    bh_batch_end_section(batch, start);
    clear(overlay);
}
