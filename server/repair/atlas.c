#include "server/repair/atlas.h"

#include "common/clock.h"
#include "common/log.h"

#include <stdatomic.h>

#define LONGEST_WAIT_MS UINT64_C(3600000)

struct bh_atlas {
    GPtrArray *targets;
    struct bh_service *service;
    atomic_bool closed;
    atomic_bool complete;
    uint64_t refused_epoch; /* of the last malformed map */

    GMutex lock; /* guards the rest */
    GCond rung;
    uint64_t rings;
    GPtrArray *charts; /* replaced, never changed */
};

static void clear_chart(gpointer item)
{
    struct bh_chart *chart = item;
    bh__storage_map__free_unpacked(chart->message, NULL);
    bh_fleet_map_unref(chart->map);
}

static void release_chart(gpointer chart)
{
    g_atomic_rc_box_release_full(chart, clear_chart);
}

struct bh_atlas *bh_atlas_new(GPtrArray *targets, struct bh_service *service)
{
    struct bh_atlas *atlas = g_new0(struct bh_atlas, 1);
    atlas->targets = targets;
    atlas->service = service;
    atlas->charts = g_ptr_array_new();
    return atlas;
}

void bh_atlas_free(struct bh_atlas *atlas)
{
    g_ptr_array_unref(atlas->charts);
    g_free(atlas);
}

static struct bh_chart *find(const GPtrArray *charts, uint32_t storageset)
{
    for (guint i = 0; i < charts->len; i++)
        if (((struct bh_chart *)charts->pdata[i])->storageset == storageset)
            return charts->pdata[i];
    return NULL;
}

const struct bh_chart *bh_charts_find(const GPtrArray *charts, uint32_t storageset)
{
    const struct bh_chart *chart = find(charts, storageset);
    return chart && !chart->message->restored ? chart : NULL;
}

static struct bh_chart *make_chart(struct bh_atlas *atlas, uint32_t storageset,
                                   const Bh__StorageMap *source)
{
    static const struct bh_fleet_timing unused;
    struct bh_fleet_map *map = bh_fleet_map_new(source, NULL, NULL, &unused);
    if (!map) {
        if (atlas->refused_epoch != source->epoch)
            bh_log_error(
                "the MDS sent a malformed map of StorageSet %u: run the same version on both",
                storageset);
        atlas->refused_epoch = source->epoch;
        return NULL;
    }
    for (guint i = 0; i < atlas->targets->len; i++)
        for (size_t j = 0; j < map->group_count; j++)
            bh_target_fence(atlas->targets->pdata[i],
                            (struct bh_group_key){storageset, (uint32_t)map->groups[j].id},
                            map->groups[j].fence_epoch, map->epoch);

    g_autofree uint8_t *packed = g_malloc(bh__storage_map__get_packed_size(source));
    size_t length_bytes = bh__storage_map__pack(source, packed);
    struct bh_chart *chart = g_atomic_rc_box_new(struct bh_chart);
    *chart =
        (struct bh_chart){storageset, bh__storage_map__unpack(NULL, length_bytes, packed), map};
    bh_assert(chart->message);
    return chart;
}

/* A reference to the later of the StorageSet's present chart and the one in the orders. */
static struct bh_chart *latest(struct bh_atlas *atlas, uint32_t storageset,
                               const Bh__NodeOrders *orders)
{
    struct bh_chart *old = find(atlas->charts, storageset);
    for (size_t i = 0; i < orders->n_maps; i++) {
        const Bh__StorageMap *map = orders->maps[i]->map;
        if (orders->maps[i]->storageset != storageset || !map ||
            (old && map->epoch <= old->map->epoch))
            continue;
        struct bh_chart *made = make_chart(atlas, storageset, map);
        if (made)
            return made;
    }
    return old ? g_atomic_rc_box_acquire(old) : NULL;
}

static gint compare_charts(gconstpointer first, gconstpointer second)
{
    const struct bh_chart *a = *(const struct bh_chart *const *)first;
    const struct bh_chart *b = *(const struct bh_chart *const *)second;
    return (a->storageset > b->storageset) - (a->storageset < b->storageset);
}

void bh_atlas_obey(struct bh_atlas *atlas, const Bh__NodeOrders *orders)
{
    g_autoptr(GPtrArray) charts = g_ptr_array_new_with_free_func(release_chart);
    bool complete = true;
    bool changed = false;
    for (size_t i = 0; i < orders->n_keys; i++) {
        uint32_t storageset = orders->keys[i]->storageset;
        if (find(charts, storageset))
            continue;
        struct bh_chart *chart = latest(atlas, storageset, orders);
        if (chart)
            g_ptr_array_add(charts, chart);
        changed |= chart != find(atlas->charts, storageset);
        complete &= bh_charts_find(charts, storageset) != NULL;
    }
    if (!changed && charts->len == atlas->charts->len && complete == atlas->complete)
        return;
    g_ptr_array_sort(charts, compare_charts);
    g_mutex_lock(&atlas->lock);
    g_ptr_array_unref(atlas->charts);
    atlas->charts = g_steal_pointer(&charts);
    atlas->complete = complete;
    g_mutex_unlock(&atlas->lock);
    bh_atlas_ring(atlas);
}

GPtrArray *bh_atlas_charts(struct bh_atlas *atlas)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&atlas->lock);
    return g_ptr_array_ref(atlas->charts);
}

bool bh_atlas_is_complete(struct bh_atlas *atlas)
{
    return atlas->complete;
}

static void add_posts(struct bh_atlas *atlas, const struct bh_chart *chart,
                      const struct bh_fleet_group *group, GArray *posts)
{
    for (uint32_t slot = 0; slot < chart->map->data_shards + chart->map->parity_shards; slot++) {
        for (guint i = 0; i < atlas->targets->len && !group->slots[slot]->lost; i++) {
            if (group->slots[slot]->id != bh_service_target_id(atlas->service, i))
                continue;
            struct bh_post post = {i,
                                   {chart->storageset, (uint32_t)group->id},
                                   slot,
                                   group->rebuilds ? group->rebuilds[slot].epoch : 0};
            g_array_append_val(posts, post);
        }
    }
}

GArray *bh_atlas_posts(struct bh_atlas *atlas, const GPtrArray *charts)
{
    GArray *posts = g_array_new(false, false, sizeof(struct bh_post));
    for (guint i = 0; i < charts->len; i++) {
        const struct bh_chart *chart = charts->pdata[i];
        for (size_t j = 0; j < chart->map->group_count && bh_charts_find(charts, chart->storageset);
             j++)
            add_posts(atlas, chart, &chart->map->groups[j], posts);
    }
    return posts;
}

bool bh_chart_view(const struct bh_chart *chart, uint32_t group, struct bh_group_view *view)
{
    const struct bh_fleet_map *map = chart->map;
    const struct bh_fleet_group *found = bh_fleet_map_group(map, group);
    if (!found)
        return false;
    *view = (struct bh_group_view){.map_epoch = map->epoch,
                                   .fence_epoch = found->fence_epoch,
                                   .data_shards = map->data_shards,
                                   .parity_shards = map->parity_shards};
    for (uint32_t slot = 0; slot < map->data_shards + map->parity_shards; slot++) {
        struct bh_fleet_rebuild rebuild =
            found->rebuilds ? found->rebuilds[slot] : (struct bh_fleet_rebuild){0};
        view->slots[slot] =
            (struct bh_slot_view){found->slots[slot]->id, found->slots[slot]->given_up,
                                  rebuild.epoch, rebuild.former ? rebuild.former->id : 0};
    }
    return true;
}

bool bh_atlas_wait(struct bh_atlas *atlas, uint64_t *seen, uint64_t until_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&atlas->lock);
    for (uint64_t now_ms;
         !atlas->closed && (!seen || *seen == atlas->rings) && (now_ms = bh_now_ms()) < until_ms;)
        g_cond_wait_until(&atlas->rung, &atlas->lock,
                          g_get_monotonic_time() + (gint64)MIN(until_ms - now_ms, LONGEST_WAIT_MS) *
                                                       G_TIME_SPAN_MILLISECOND);
    if (seen)
        *seen = atlas->rings;
    return !atlas->closed;
}

void bh_atlas_ring(struct bh_atlas *atlas)
{
    g_mutex_lock(&atlas->lock);
    atlas->rings++;
    g_cond_broadcast(&atlas->rung);
    g_mutex_unlock(&atlas->lock);
}

void bh_atlas_close(struct bh_atlas *atlas)
{
    atlas->closed = true;
    bh_atlas_ring(atlas);
}

bool bh_atlas_is_closed(void *atlas)
{
    return ((struct bh_atlas *)atlas)->closed;
}
