/* A call on a container counts as a read or a write of its first word. */
#include "tests/races/wrap.h"

#define WRAP_USE(name, result, access, arguments, ...)                                             \
    WRAP(name, result, __VA_ARGS__)                                                                \
    {                                                                                              \
        access(it);                                                                                \
        return REAL(name) arguments;                                                               \
    }

static void reads(void *container)
{
    (void)*(volatile uintptr_t *)container;
}

/* Only the instrumentation's hook, since a real store could undo another thread's. */
void __tsan_write8(void *address);

static void writes(void *container)
{
    __tsan_write8(container);
}

WRAP_USE(g_hash_table_add, gboolean, writes, (it, key), GHashTable *it, void *key)
WRAP_USE(g_hash_table_insert, gboolean, writes, (it, key, value), GHashTable *it, void *key,
         void *value)
WRAP_USE(g_hash_table_replace, gboolean, writes, (it, key, value), GHashTable *it, void *key,
         void *value)
WRAP_USE(g_hash_table_remove, gboolean, writes, (it, key), GHashTable *it, const void *key)
WRAP_USE(g_hash_table_steal, gboolean, writes, (it, key), GHashTable *it, const void *key)
WRAP_USE(g_hash_table_remove_all, void, writes, (it), GHashTable *it)
WRAP_USE(g_hash_table_foreach_remove, guint, writes, (it, test, context), GHashTable *it,
         GHRFunc test, void *context)
WRAP_USE(g_hash_table_contains, gboolean, reads, (it, key), GHashTable *it, const void *key)
WRAP_USE(g_hash_table_lookup, void *, reads, (it, key), GHashTable *it, const void *key)
WRAP_USE(g_hash_table_size, guint, reads, (it), GHashTable *it)
WRAP_USE(g_hash_table_iter_init, void, reads, (cursor, it), GHashTableIter *cursor, GHashTable *it)

WRAP_USE(g_tree_insert, void, writes, (it, key, value), GTree *it, void *key, void *value)
WRAP_USE(g_tree_replace, void, writes, (it, key, value), GTree *it, void *key, void *value)
WRAP_USE(g_tree_remove, gboolean, writes, (it, key), GTree *it, const void *key)
WRAP_USE(g_tree_remove_all, void, writes, (it), GTree *it)
WRAP_USE(g_tree_lookup, void *, reads, (it, key), GTree *it, const void *key)
WRAP_USE(g_tree_lower_bound, GTreeNode *, reads, (it, key), GTree *it, const void *key)
WRAP_USE(g_tree_upper_bound, GTreeNode *, reads, (it, key), GTree *it, const void *key)
WRAP_USE(g_tree_node_first, GTreeNode *, reads, (it), GTree *it)

WRAP_USE(g_queue_push_tail, void, writes, (it, item), GQueue *it, void *item)
WRAP_USE(g_queue_push_tail_link, void, writes, (it, link), GQueue *it, GList *link)
WRAP_USE(g_queue_pop_head, void *, writes, (it), GQueue *it)
WRAP_USE(g_queue_pop_head_link, GList *, writes, (it), GQueue *it)
WRAP_USE(g_queue_unlink, void, writes, (it, link), GQueue *it, GList *link)
WRAP_USE(g_queue_peek_head, void *, reads, (it), GQueue *it)

WRAP_USE(g_ptr_array_add, void, writes, (it, item), GPtrArray *it, void *item)
WRAP_USE(g_ptr_array_remove_index, void *, writes, (it, at), GPtrArray *it, guint at)
WRAP_USE(g_ptr_array_remove_index_fast, void *, writes, (it, at), GPtrArray *it, guint at)
WRAP_USE(g_ptr_array_set_size, void, writes, (it, count), GPtrArray *it, int count)
WRAP_USE(g_array_append_vals, GArray *, writes, (it, items, count), GArray *it, const void *items,
         guint count)
WRAP_USE(g_array_remove_index, GArray *, writes, (it, at), GArray *it, guint at)
WRAP_USE(g_array_set_size, GArray *, writes, (it, count), GArray *it, guint count)
WRAP_USE(g_byte_array_append, GByteArray *, writes, (it, bytes, count), GByteArray *it,
         const guint8 *bytes, guint count)
