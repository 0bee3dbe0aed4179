/* The node's maps, and the bell that repair's threads wait on. Any thread, unless said. */
#pragma once

#include "common/fleet_map.h"
#include "server/service.h"

/* One StorageSet's map. It never changes. */
struct bh_chart {
    uint32_t storageset;
    Bh__StorageMap *message;
    struct bh_fleet_map *map;
};

/* The slot that one of this node's targets holds in a group. */
struct bh_post {
    uint32_t target; /* an index */
    struct bh_group_key group;
    uint32_t slot;
    uint64_t rebuild_epoch; /* 0 if it is whole */
};

struct bh_atlas;

/* Borrows both. */
struct bh_atlas *bh_atlas_new(GPtrArray *targets, struct bh_service *service);
void bh_atlas_free(struct bh_atlas *atlas);

/*
 * Takes the maps that are later than its own, and raises the targets' fences before anyone can see
 * them. Forgets StorageSets that have no key. One thread at a time.
 */
void bh_atlas_obey(struct bh_atlas *atlas, const Bh__NodeOrders *orders);

/* The charts as they are now, by StorageSet. For g_ptr_array_unref. */
GPtrArray *bh_atlas_charts(struct bh_atlas *atlas);
/* Whether it has a map of each StorageSet that repair may act on. */
bool bh_atlas_is_complete(struct bh_atlas *atlas);
/* Each struct bh_post in those charts, by StorageSet and group. For g_array_unref. */
GArray *bh_atlas_posts(struct bh_atlas *atlas, const GPtrArray *charts);

/* NULL if there is none, or if repair may not act on it. */
const struct bh_chart *bh_charts_find(const GPtrArray *charts, uint32_t storageset);
/* False if it has no such group. */
bool bh_chart_view(const struct bh_chart *chart, uint32_t group, struct bh_group_view *view);

/*
 * Waits until `until_ms`, or, unless `seen` is NULL, until the bell has rung since `*seen`, which
 * starts at 0 and is updated. False once the atlas is closed.
 */
bool bh_atlas_wait(struct bh_atlas *atlas, uint64_t *seen, uint64_t until_ms);
/* A new map rings it too. */
void bh_atlas_ring(struct bh_atlas *atlas);
void bh_atlas_close(struct bh_atlas *atlas);
/* Its signature is that of bh_cancel's `wanted`. */
bool bh_atlas_is_closed(void *atlas);
