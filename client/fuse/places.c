#include "client/fuse/places.h"

#include "common/workers.h"

#include <glib.h>
#include <string.h>

#define REMOVER_THREADS 32
/*
 * Removing takes the old parent's lock, which the caller may hold. The kernel then lets go of it,
 * looks the whole path up again, and tries once more. Those lookups wait for the removal, which
 * could otherwise lose the race for the lock.
 */
#define REMOVAL_WAIT_MS 100
#define OVERDUE_WAIT_MS 2000

struct place {
    uint64_t ino;
    uint64_t parent;
    char *name; /* NULL once another directory has taken it */
    uint64_t references;
};

struct removal {
    uint64_t parent;
    char *name;
    pid_t thread; /* whose call needed it */
    bool done;
};

struct bh_places {
    struct bh_mount *mount;
    GMutex lock;
    GCond removed;
    GHashTable *table;
    GHashTable *named; /* the places that have a name, by parent and name */
    GQueue removals;   /* under way */
    _Atomic unsigned removal_count;
    struct bh_workers *removers;
};

static void free_place(void *pointer)
{
    struct place *place = pointer;
    g_free(place->name);
    g_free(place);
}

static guint hash_name(gconstpointer pointer)
{
    const struct place *place = pointer;
    return g_str_hash(place->name) ^ g_int64_hash(&place->parent);
}

static gboolean same_name(gconstpointer first, gconstpointer second)
{
    const struct place *a = first;
    const struct place *b = second;
    return a->parent == b->parent && strcmp(a->name, b->name) == 0;
}

/* The result is for g_free, and may be NULL. */
static char *take_name(struct bh_places *places, struct place *place)
{
    if (place->name)
        g_hash_table_remove(places->named, place);
    return g_steal_pointer(&place->name);
}

static void clear_removal(void *removal)
{
    g_free(((struct removal *)removal)->name);
}

static void run_removal(void *job, void *context)
{
    struct removal *removal = job;
    struct bh_places *places = context;
    struct bh_mount *mount = places->mount;
    if (mount->serving)
        fuse_lowlevel_notify_inval_entry(mount->session, bh_mount_node(mount, removal->parent),
                                         removal->name, strlen(removal->name));
    g_mutex_lock(&places->lock);
    removal->done = true;
    g_queue_remove(&places->removals, removal);
    places->removal_count--;
    g_cond_broadcast(&places->removed);
    g_mutex_unlock(&places->lock);
    g_atomic_rc_box_release_full(removal, clear_removal);
}

int bh_places_new(struct bh_mount *mount, struct bh_places **made)
{
    struct bh_places *places = g_new0(struct bh_places, 1);
    places->mount = mount;
    g_mutex_init(&places->lock);
    g_cond_init(&places->removed);
    places->table = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_place);
    places->named = g_hash_table_new(hash_name, same_name);
    places->removers = bh_workers_new("remover", REMOVER_THREADS, run_removal, places);
    int rc = bh_workers_start(places->removers);
    if (rc < 0)
        bh_places_free(places);
    else
        *made = places;
    return rc;
}

void bh_places_free(struct bh_places *places)
{
    bh_workers_free(places->removers);
    g_hash_table_unref(places->named);
    g_hash_table_unref(places->table);
    g_cond_clear(&places->removed);
    g_mutex_clear(&places->lock);
    g_free(places);
}

bool bh_places_elsewhere(struct bh_places *places, uint64_t ino, uint64_t parent)
{
    g_mutex_lock(&places->lock);
    const struct place *place = g_hash_table_lookup(places->table, &ino);
    bool elsewhere = place && place->parent != parent;
    g_mutex_unlock(&places->lock);
    return elsewhere;
}

static void set_place(struct bh_places *places, struct place *place, uint64_t parent,
                      const char *name)
{
    struct place *holder =
        g_hash_table_lookup(places->named, &(struct place){.parent = parent, .name = (char *)name});
    if (holder == place)
        return;
    /* The kernel has dropped the holder's entry, so removing that name would hit the newcomer. */
    if (holder)
        g_free(take_name(places, holder));
    g_free(take_name(places, place));
    place->parent = parent;
    place->name = g_strdup(name);
    g_hash_table_add(places->named, place);
}

static int compare_thread(const void *removal, const void *thread)
{
    return ((const struct removal *)removal)->thread != *(const pid_t *)thread;
}

void bh_places_await(struct bh_places *places, pid_t thread)
{
    if (!places->removal_count)
        return;
    gint64 until_us = g_get_monotonic_time() + OVERDUE_WAIT_MS * G_TIME_SPAN_MILLISECOND;
    g_mutex_lock(&places->lock);
    for (GList *link; (link = g_queue_find_custom(&places->removals, &thread, compare_thread));) {
        if (g_get_monotonic_time() < until_us)
            g_cond_wait_until(&places->removed, &places->lock, until_us);
        else
            ((struct removal *)link->data)->thread = -1; /* it is waited out only once */
    }
    g_mutex_unlock(&places->lock);
}

bool bh_places_tell(struct bh_places *places, uint64_t ino, uint64_t parent, const char *name,
                    pid_t thread)
{
    g_mutex_lock(&places->lock);
    struct place *place = g_hash_table_lookup(places->table, &ino);
    struct removal *removal = NULL;
    if (!place) {
        place = g_new0(struct place, 1);
        place->ino = ino;
        g_hash_table_insert(places->table, &place->ino, place);
    } else if (place->name && place->parent != parent) {
        removal = g_atomic_rc_box_new0(struct removal);
        removal->parent = place->parent;
        removal->name = take_name(places, place);
        removal->thread = thread;
        g_queue_push_tail(&places->removals, removal);
        places->removal_count++;
        bh_workers_push(places->removers, g_atomic_rc_box_acquire(removal));
    }
    place->references++;
    set_place(places, place, parent, name);

    gint64 until_us = g_get_monotonic_time() + REMOVAL_WAIT_MS * G_TIME_SPAN_MILLISECOND;
    while (removal && !removal->done &&
           g_cond_wait_until(&places->removed, &places->lock, until_us))
        continue;
    g_mutex_unlock(&places->lock);
    if (!removal)
        return false;
    g_atomic_rc_box_release_full(removal, clear_removal);
    return true;
}

void bh_places_move(struct bh_places *places, uint64_t ino, uint64_t parent, const char *name)
{
    g_mutex_lock(&places->lock);
    struct place *place = g_hash_table_lookup(places->table, &ino);
    if (place)
        set_place(places, place, parent, name);
    g_mutex_unlock(&places->lock);
}

void bh_places_forget(struct bh_places *places, uint64_t ino, uint64_t count)
{
    g_mutex_lock(&places->lock);
    struct place *place = g_hash_table_lookup(places->table, &ino);
    if (place && place->references <= count) {
        g_free(take_name(places, place));
        g_hash_table_remove(places->table, &ino);
    } else if (place) {
        place->references -= count;
    }
    g_mutex_unlock(&places->lock);
}
