#include "server/repair/lister.h"

#include "common/checksum.h"
#include "common/clock.h"

#include <endian.h>
#include <inttypes.h>

#define SPARE_WAIT_MS 1000 /* for targets that the listing can do without */
#define FENCE_WAIT_MS 3000 /* for the others to learn and store the fence */
#define ROUND_PAUSE_MS 25

struct source {
    struct bh_transfer transfer; /* first, so that the lane hands back the source */
    const struct bh_fleet_target *target;
    uint32_t slot;
    bool former;
    bool in_flight;
    int result; /* BH_WIRE_NOT_YET until it has been asked */
    uint8_t *units;
};

struct lister {
    const struct bh_site *site;
    const struct bh_scene *scene;
    struct bh_window *window;
    uint32_t page_units;
    struct bh_lane *lane;
    uint64_t began_ms;
    bool holder_only;
    struct source *sources; /* the first is the slot's holder */
    size_t count;
};

bool bh_scene_set(struct bh_scene *scene, const struct bh_site *site, const GPtrArray *charts,
                  const struct bh_post *post)
{
    scene->post = *post;
    scene->chart = bh_charts_find(charts, post->group.storageset);
    if (!scene->chart || !bh_chart_view(scene->chart, post->group.id, &scene->view))
        return false;
    const struct bh_slot_view *slot = &scene->view.slots[post->slot];
    return slot->holder == bh_service_target_id(site->service, post->target) &&
           !slot->holder_lost && slot->rebuild_epoch == post->rebuild_epoch;
}

static void add_source(struct lister *lister, uint64_t target, uint32_t slot, bool former)
{
    lister->sources[lister->count++] =
        (struct source){.target = bh_fleet_map_target(bh_lane_map(lister->lane), target),
                        .slot = slot,
                        .former = former,
                        .result = BH_WIRE_NOT_YET,
                        .units = g_malloc_n(lister->page_units, BH_UNIT_BYTES)};
}

static void find_sources(struct lister *lister)
{
    const struct bh_group_view *view = &lister->scene->view;
    uint32_t own = lister->scene->post.slot;
    uint32_t width = view->data_shards + view->parity_shards;
    lister->sources = g_new(struct source, (size_t)2 * width);
    add_source(lister, view->slots[own].holder, own, false);
    for (uint32_t slot = 0; slot < width && !lister->holder_only; slot++) {
        if (slot != own && !view->slots[slot].holder_lost)
            add_source(lister, view->slots[slot].holder, slot, false);
        if (view->slots[slot].former)
            add_source(lister, view->slots[slot].former, slot, true);
    }
}

static bool is_own(const struct lister *lister, const struct source *source)
{
    return source->target->id ==
           bh_service_target_id(lister->site->service, lister->scene->post.target);
}

static bool suffices(const struct lister *lister)
{
    if (lister->holder_only)
        return lister->sources[0].result == BH_WIRE_OK;
    return bh_rules_listings_suffice(&lister->scene->view, lister->scene->post.slot,
                                     lister->window->answers);
}

static void take_page(struct lister *lister, struct source *source, int result)
{
    if (result == BH_WIRE_STALE_MAP)
        bh_service_doubt(lister->site->service);
    source->result = result != BH_WIRE_OK
                         ? result
                         : bh_window_add(lister->window, source->slot, source->former,
                                         source->units, lister->page_units);
}

static void take_reply(struct lister *lister, struct source *source)
{
    int result = source->transfer.result;
    for (uint32_t unit = 0; result == BH_WIRE_OK && unit < lister->page_units; unit++)
        if (le32toh(source->transfer.checksums[unit]) !=
            bh_unit_checksum(lister->window->from.chunk, 0, unit,
                             source->units + (size_t)unit * BH_UNIT_BYTES))
            result = BH_WIRE_BAD_CHECKSUM;
    source->in_flight = false;
    take_page(lister, source, result);
}

static void ask(struct lister *lister, struct source *source)
{
    const struct bh_scene *scene = lister->scene;
    const struct bh_window *window = lister->window;
    if (source->target->lost) {
        source->result = BH_WIRE_NO_TARGET;
        return;
    }
    if (is_own(lister, source)) {
        struct bh_list_query query = {window->group, window->from, scene->view.map_epoch,
                                      scene->view.fence_epoch};
        take_page(lister, source,
                  bh_target_list_group(lister->site->targets->pdata[scene->post.target], &query,
                                       source->units, lister->page_units));
        return;
    }
    struct bh_geometry place = {.chunk = window->from.chunk, .group = window->group};
    bh_lane_prepare(lister->lane, &source->transfer, BH_WIRE_LIST, &place, 0, 0, lister->page_units,
                    source->units);
    source->transfer.request.fence_epoch = htole64(scene->view.fence_epoch);
    bh_lane_submit(lister->lane, source->target, &source->transfer);
    source->in_flight = true;
}

static int await_replies(struct lister *lister)
{
    struct bh_cancel cancel = {bh_atlas_is_closed, lister->site->atlas};
    for (size_t i = 0; i < lister->count; i++) {
        struct source *source = &lister->sources[i];
        while (source->in_flight) {
            if (bh_lane_wait(lister->lane, &cancel) < 0)
                return -EINTR;
            if (suffices(lister) &&
                bh_lane_silent_ms(lister->lane, source->target) >= SPARE_WAIT_MS)
                bh_lane_give_up(lister->lane, source->target);
            for (struct bh_transfer *transfer; (transfer = bh_lane_next(lister->lane));)
                take_reply(lister, (struct source *)transfer);
        }
    }
    return 0;
}

static bool seems_down(const struct lister *lister, const struct source *source)
{
    if (source->target->lost)
        return false;
    struct bh_fleet_node *node = bh_lane_map(lister->lane)->members[source->target->member].node;
    return !is_own(lister, source) && bh_fleet_node_check(node, bh_now_ms()) == BH_FLEET_NODE_DOWN;
}

/* Nodes that seem down are asked only once the others have proved too few. */
static void ask_in_rounds(struct lister *lister)
{
    for (bool first = true;; first = false) {
        bool needy = !first && !suffices(lister);
        size_t asked = 0;
        for (size_t i = 0; i < lister->count; i++) {
            struct source *source = &lister->sources[i];
            if (source->result == BH_WIRE_NOT_YET && (needy || !seems_down(lister, source))) {
                ask(lister, source);
                asked++;
            }
        }
        if ((asked == 0 && !first) || await_replies(lister) < 0)
            return;
        bool unready = false;
        for (size_t i = 0; i < lister->count; i++)
            unready |= lister->sources[i].result == BH_WIRE_NOT_YET &&
                       !seems_down(lister, &lister->sources[i]);
        uint64_t now_ms = bh_now_ms();
        if (unready &&
            (now_ms >= lister->began_ms + (suffices(lister) ? SPARE_WAIT_MS : FENCE_WAIT_MS) ||
             !bh_atlas_wait(lister->site->atlas, NULL, now_ms + ROUND_PAUSE_MS)))
            return;
    }
}

static void explain(const struct source *source, struct bh_error *obstacle)
{
    const char *trouble = "is out of reach: start its server, or give the target up";
    if (source->target->lost)
        trouble = "is missing from its node: mount its drive, or give the target up";
    else if (source->result == BH_WIRE_NOT_YET)
        trouble = "has not stored the new map: check that it reaches the MDS, and its drive";
    else if (source->result == BH_WIRE_STALE_MAP)
        trouble = "has a later map than this node: check that this node reaches the MDS";
    else if (source->result == BH_WIRE_IO_ERROR)
        trouble = "cannot list its shards: check its drive and restart its server, or give it up";
    bh_error_set(obstacle, "target %" PRIu64 " %s", source->target->id, trouble);
}

static bool list(struct bh_agent *agent, struct lister *lister, struct bh_error *obstacle)
{
    lister->site = agent->site;
    lister->began_ms = bh_now_ms();
    if (bh_courier_aim(&agent->courier, agent->site, lister->scene->chart,
                       lister->window->from.family) < 0 ||
        bh_fleet_take_lane(agent->courier.fleet, NULL, &lister->lane) < 0) {
        bh_error_set(obstacle,
                     "the node lacks the StorageSet's key: check that it reaches the MDS");
        return false;
    }
    find_sources(lister);
    ask_in_rounds(lister);
    bool sufficed = suffices(lister);
    /* Backwards, so that this target, which comes first, is the one named if it is at fault. */
    for (size_t i = lister->count; i-- > 0;)
        if (lister->sources[i].result != BH_WIRE_OK)
            explain(&lister->sources[i], obstacle);
    bh_fleet_return_lane(agent->courier.fleet, lister->lane);
    for (size_t i = 0; i < lister->count; i++)
        g_free(lister->sources[i].units);
    g_free(lister->sources);
    return sufficed;
}

bool bh_lister_fill(struct bh_agent *agent, const struct bh_scene *scene, uint32_t page_units,
                    struct bh_window *window, struct bh_error *obstacle)
{
    struct lister lister = {.scene = scene, .window = window, .page_units = page_units};
    return list(agent, &lister, obstacle);
}

bool bh_lister_ask_holder(struct bh_agent *agent, const struct bh_scene *scene, uint32_t page_units,
                          struct bh_window *window)
{
    struct lister lister = {
        .scene = scene, .window = window, .page_units = page_units, .holder_only = true};
    return list(agent, &lister, NULL);
}
