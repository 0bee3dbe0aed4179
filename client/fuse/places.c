#include "client/fuse/places.h"

#include <glib.h>
#include <string.h>

#define REMOVER_THREADS 32
/*
 * Removing takes the old parent's lock, which the caller may hold. The kernel then lets go of it
 * and tries once more.
 */
#define REMOVAL_WAIT_MS 100

struct place {
    uint64_t ino;
    uint64_t parent;
    char *name;
    uint64_t references;
};

struct removal {
    uint64_t parent;
    char *name;
    bool done;
};

struct bh_places {
    struct bh_mount *mount;
    GMutex lock;
    GCond removed;
    GHashTable *table;
    GThreadPool *removers;
};

static void free_place(void *pointer)
{
    struct place *place = pointer;
    g_free(place->name);
    g_free(place);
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
    g_cond_broadcast(&places->removed);
    g_mutex_unlock(&places->lock);
    g_atomic_rc_box_release_full(removal, clear_removal);
}

struct bh_places *bh_places_new(struct bh_mount *mount)
{
    struct bh_places *places = g_new0(struct bh_places, 1);
    places->mount = mount;
    g_mutex_init(&places->lock);
    g_cond_init(&places->removed);
    places->table = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_place);
    places->removers = g_thread_pool_new(run_removal, places, REMOVER_THREADS, false, NULL);
    return places;
}

void bh_places_free(struct bh_places *places)
{
    g_thread_pool_free(places->removers, false, true);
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

static void set_place(struct place *place, uint64_t parent, const char *name)
{
    place->parent = parent;
    if (g_strcmp0(place->name, name) != 0) {
        g_free(place->name);
        place->name = g_strdup(name);
    }
}

bool bh_places_tell(struct bh_places *places, uint64_t ino, uint64_t parent, const char *name)
{
    g_mutex_lock(&places->lock);
    struct place *place = g_hash_table_lookup(places->table, &ino);
    struct removal *removal = NULL;
    if (!place) {
        place = g_new0(struct place, 1);
        place->ino = ino;
        g_hash_table_insert(places->table, &place->ino, place);
    } else if (place->parent != parent) {
        removal = g_atomic_rc_box_new0(struct removal);
        removal->parent = place->parent;
        removal->name = g_steal_pointer(&place->name);
        g_thread_pool_push(places->removers, g_atomic_rc_box_acquire(removal), NULL);
    }
    place->references++;
    set_place(place, parent, name);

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
        set_place(place, parent, name);
    g_mutex_unlock(&places->lock);
}

void bh_places_forget(struct bh_places *places, uint64_t ino, uint64_t count)
{
    g_mutex_lock(&places->lock);
    struct place *place = g_hash_table_lookup(places->table, &ino);
    if (place && place->references <= count)
        g_hash_table_remove(places->table, &ino);
    else if (place)
        place->references -= count;
    g_mutex_unlock(&places->lock);
}
