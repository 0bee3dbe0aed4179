#include "server/repair/dropper.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/repair/window.h"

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
    struct bh_group_key group;
    struct bh_group_view view;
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
        rc = bh_target_drop(drop->target, drop->target_id, drop->group, &drop->view, keys,
                            shards->len);
    drop->dropped_shards += MAX(rc, 0);
    drop->kept_some |= rc != (int)shards->len;
    g_array_set_size(shards, 0);
}

static void drop_page(struct drop *drop, const struct bh_wire_page *page)
{
    const struct bh_wire_entry *entries = (const void *)(page + 1);
    g_autoptr(GArray) shards = g_array_new(false, false, sizeof(struct bh_shard_key));
    for (uint32_t i = 0; i < le32toh(page->count); i++) {
        const struct bh_wire_entry *entry = &entries[i];
        if (i > 0 && entry->family != entries[i - 1].family)
            drop_run(drop, shards);
        struct bh_shard_key key = {le64toh(entry->family), le64toh(entry->chunk), entry->shard};
        if (entry->shard < BH_STRIPE_MAX_SHARDS &&
            bh_rules_slot_is_foreign(&drop->view, drop->target_id, entry->slots[entry->shard]))
            g_array_append_val(shards, key);
    }
    drop_run(drop, shards);
}

/* Whether nothing is left to drop. */
static bool drop_group(struct drop *drop)
{
    struct bh_wire_page *page = (void *)drop->agent->block;
    struct bh_list_query query = {drop->group.id, bh_chunk_key_first(drop->group.storageset),
                                  drop->view.map_epoch, drop->view.fence_epoch};
    do {
        if (bh_atlas_is_closed(drop->agent->site->atlas) ||
            bh_target_list_group(drop->target, &query, page, PAGE_UNITS) != BH_WIRE_OK)
            return false;
        drop_page(drop, page);
        query.from = (struct bh_chunk_key){le64toh(page->next_family), le64toh(page->next_chunk)};
    } while (page->more);
    if (drop->dropped_shards > 0)
        bh_log_info("deleted %" PRIu64
                    " shards of group %u from %s, since another target now holds them",
                    drop->dropped_shards, drop->group.id, bh_target_path(drop->target));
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
                            .group = group};
        bh_chart_view(chart, group.id, &drop.view);
        struct cleared state = {index, group, 0, drop.view.fence_epoch};
        for (uint32_t slot = 0; slot < BH_STRIPE_MAX_SHARDS; slot++)
            state.foreign_slots |= (uint32_t)bh_rules_slot_is_foreign(&drop.view, id, slot) << slot;
        g_autoptr(GBytes) key = g_bytes_new(&state, sizeof state);
        if (g_hash_table_contains(dropper->cleared, key) || drop_group(&drop))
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
        retry_ms = all ? 0 : CLAMP(2 * retry_ms, RETRY_FIRST_MS, RETRY_LONGEST_MS);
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
