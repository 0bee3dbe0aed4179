/* planted KIND: two threads share memory, in order with `none` and without it otherwise. */
#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>

static GMutex locks[2];
static GHashTable *table;
static int counter;
static atomic_int arrivals;

static void change(void *context, void *unused G_GNUC_UNUSED)
{
    const char *kind = context;
    /* Relaxed atomics have them take turns, on two threads, but put nothing in order. */
    int turn = atomic_fetch_add_explicit(&arrivals, 1, memory_order_relaxed);
    while (atomic_load_explicit(&arrivals, memory_order_relaxed) < 2 + turn)
        g_thread_yield();
    GMutex *lock = &locks[g_str_equal(kind, "none") ? 0 : turn];
    g_mutex_lock(lock);
    if (!g_str_equal(kind, "variable"))
        g_hash_table_add(table, lock);
    if (!g_str_equal(kind, "container"))
        counter++;
    g_mutex_unlock(lock);
    atomic_fetch_add_explicit(&arrivals, 1, memory_order_relaxed);
}

int main(int count, char **arguments)
{
    if (count != 2)
        return 2;
    table = g_hash_table_new(NULL, NULL);
    GThreadPool *pool = g_thread_pool_new(change, NULL, 2, false, NULL);
    for (int i = 0; i < 2; i++)
        g_thread_pool_push(pool, arguments[1], NULL);
    g_thread_pool_free(pool, false, true);
    return counter + g_hash_table_size(table) == 0;
}
