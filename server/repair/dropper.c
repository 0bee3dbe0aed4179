#include "server/repair/dropper.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/repair/lister.h"

#include <endian.h>
#include <inttypes.h>

#define PAGE_UNITS 16
#define RETRY_FIRST_MS 250
#define RETRY_LONGEST_MS 600000

/* A group on a target, and the state of its slots when the target was last cleared of it. */
struct cleared {
    uint32_t target;
    struct bh_group_key group;
    uint32_t foreign_slots;
    uint64_t fence_epoch;
};

struct bh_dropper {
    struct bh_agent agent;
    GHashTable *cleared; /* the bytes of each struct cleared that still holds */
};

struct drop {
    struct bh_agent *agent;
    struct bh_target *target;
    uint64_t target_id;
    struct bh_scene scene; /* its slot is the one being cleared */
    uint64_t dropped_shards;
    bool kept_some; /* for now */
};

/* The shards are of one family. */
static void drop_run(struct drop *drop, GArray *shards)
{
    if (shards->len == 0)
        return;
    /* A map says nothing of a family that its realm does not know, as after a restore. */
    const struct bh_shard_key *keys = (const void *)shards->data;
    bool dead;
    int rc = bh_agent_ask_dead(drop->agent, keys->family, &keys->chunk, 1, &dead);
    if (rc == 0)
        rc = bh_target_drop(drop->target, drop->target_id, drop->scene.post.group,
                            &drop->scene.view, keys, shards->len);
    drop->dropped_shards += MAX(rc, 0);
    drop->kept_some |= rc != (int)shards->len;
    g_array_set_size(shards, 0);
}

/* The target's next page, in the agent's block; NULL if it cannot be had. */
static const struct bh_wire_page *list_own(struct drop *drop, struct bh_chunk_key from)
{
    const struct bh_scene *scene = &drop->scene;
    struct bh_list_query query = {scene->post.group.id, from, scene->view.map_epoch,
                                  scene->view.fence_epoch};
    if (!bh_atlas_is_closed(drop->agent->site->atlas) &&
        bh_target_list_group(drop->target, &query, drop->agent->block, PAGE_UNITS) == BH_WIRE_OK)
        return (const void *)drop->agent->block;
    drop->kept_some = true;
    return NULL;
}

/*
 * The map's word is not enough: the holder may have found a shard beyond repair, or this target may
 * be the holder's own drive under a new id. So the holder must show each shard.
 */
static void drop_window(struct drop *drop, struct bh_window *window)
{
    g_autoptr(GArray) chunks = bh_window_chunks(window, &drop->scene.view, drop->scene.post.slot);
    g_autoptr(GArray) shards = g_array_new(false, false, sizeof(struct bh_shard_key));
    for (guint i = 0; i < chunks->len; i++) {
        const struct bh_listed *listed = &g_array_index(chunks, struct bh_listed, i);
        if (i > 0 && listed->family != listed[-1].family)
            drop_run(drop, shards);
        struct bh_shard_key key = {listed->family, listed->geometry.chunk, listed->shard};
        if (listed->with_former && listed->present && !listed->damaged)
            g_array_append_val(shards, key);
        else
            drop->kept_some |= listed->with_former;
    }
    drop_run(drop, shards);
}

static void drop_slot(struct drop *drop)
{
    const struct bh_post *post = &drop->scene.post;
    for (struct bh_chunk_key from = bh_chunk_key_first(post->group.storageset);
         !bh_chunk_key_is_end(from);) {
        struct bh_window window;
        bh_window_init(&window, post->group.id, from);
        const struct bh_wire_page *page = list_own(drop, from);
        bool listed = page && bh_window_add(&window, post->slot, true, page, PAGE_UNITS) == 0 &&
                      bh_lister_ask_holder(drop->agent, &drop->scene, PAGE_UNITS, &window);
        if (listed)
            drop_window(drop, &window);
        drop->kept_some |= !listed;
        from = listed ? window.end : BH_CHUNK_KEY_END;
        bh_window_clear(&window);
    }
}

/* The slots of which the target has shards. */
static uint32_t find_slots(struct drop *drop)
{
    uint32_t slots = 0;
    struct bh_chunk_key from = bh_chunk_key_first(drop->scene.post.group.storageset);
    for (const struct bh_wire_page *page; (page = list_own(drop, from));) {
        const struct bh_wire_entry *entries = (const void *)(page + 1);
        for (uint32_t i = 0; i < le32toh(page->count); i++)
            slots |= 1U << entries[i].slots[entries[i].shard % BH_STRIPE_MAX_SHARDS] %
                               BH_STRIPE_MAX_SHARDS;
        if (!page->more)
            break;
        from = (struct bh_chunk_key){le64toh(page->next_family), le64toh(page->next_chunk)};
    }
    return slots;
}

/* Whether nothing is left to drop. */
static bool drop_group(struct drop *drop, uint32_t foreign_slots)
{
    for (uint32_t slots = find_slots(drop) & foreign_slots; slots; slots &= slots - 1) {
        drop->scene.post.slot = (uint32_t)__builtin_ctz(slots);
        drop_slot(drop);
    }
    if (drop->dropped_shards > 0)
        bh_log_info("deleted %" PRIu64
                    " shards of group %u from %s, since another target now holds them",
                    drop->dropped_shards, drop->scene.post.group.id, bh_target_path(drop->target));
    return !drop->kept_some;
}

/* Whether nothing is left to drop. Adds to `cleared` the groups of which that is so. */
static bool clear_target(struct bh_dropper *dropper, const struct bh_chart *chart, uint32_t index,
                         GHashTable *cleared)
{
    const struct bh_site *site = dropper->agent.site;
    uint64_t id = bh_service_target_id(site->service, index);
    /* What a target that was given up still has may be the only copy. */
    const struct bh_fleet_target *known = bh_fleet_map_target(chart->map, id);
    if ((known && known->lost) || bh_target_usage(site->targets->pdata[index]).failed)
        return true;

    bool all = true;
    for (size_t i = 0; i < chart->map->group_count; i++) {
        struct bh_group_key group = {chart->storageset, (uint32_t)chart->map->groups[i].id};
        if (!chart->map->groups[i].fence_epoch)
            continue;
        struct drop drop = {.agent = &dropper->agent,
                            .target = site->targets->pdata[index],
                            .target_id = id,
                            .scene = {.chart = chart, .post = {.target = index, .group = group}}};
        bh_chart_view(chart, group.id, &drop.scene.view);
        struct cleared state = {index, group, 0, drop.scene.view.fence_epoch};
        for (uint32_t slot = 0; slot < BH_STRIPE_MAX_SHARDS; slot++)
            state.foreign_slots |= (uint32_t)bh_rules_slot_is_foreign(&drop.scene.view, id, slot)
                                   << slot;
        g_autoptr(GBytes) key = g_bytes_new(&state, sizeof state);
        if (g_hash_table_contains(dropper->cleared, key) || drop_group(&drop, state.foreign_slots))
            g_hash_table_add(cleared, g_steal_pointer(&key));
        else
            all = false;
    }
    return all;
}

static GHashTable *new_set(void)
{
    return g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
}

static gpointer run(gpointer context)
{
    struct bh_dropper *dropper = context;
    const struct bh_site *site = dropper->agent.site;
    uint64_t retry_ms = 0;
    for (uint64_t seen = 0, next_ms = UINT64_MAX; bh_atlas_wait(site->atlas, &seen, next_ms);) {
        g_autoptr(GPtrArray) charts = bh_atlas_charts(site->atlas);
        GHashTable *cleared = new_set();
        bool all = true;
        for (guint i = 0; i < charts->len; i++) {
            const struct bh_chart *chart = charts->pdata[i];
            for (guint target = 0; target < site->targets->len && !chart->message->restored;
                 target++)
                all &= clear_target(dropper, chart, target, cleared);
        }
        g_hash_table_unref(dropper->cleared);
        dropper->cleared = cleared;
        bh_uplink_close(&dropper->agent.uplink);
        bh_courier_clear(&dropper->agent.courier);
        retry_ms = all ? 0 : CLAMP(2 * retry_ms, RETRY_FIRST_MS, RETRY_LONGEST_MS);
        /* What the new holder lacks has most likely died. */
        if (retry_ms == UINT64_C(2) * RETRY_FIRST_MS)
            bh_sweeper_want(site->sweeper);
        next_ms = all ? UINT64_MAX : bh_now_ms() + retry_ms;
    }
    return NULL;
}

struct bh_dropper *bh_dropper_start(const struct bh_site *site)
{
    struct bh_dropper *dropper = g_new0(struct bh_dropper, 1);
    dropper->cleared = new_set();
    bh_agent_start(&dropper->agent, site, "dropper", run, dropper);
    return dropper;
}

void bh_dropper_stop(struct bh_dropper *dropper)
{
    bh_agent_stop(&dropper->agent);
    g_hash_table_unref(dropper->cleared);
    g_free(dropper);
}
