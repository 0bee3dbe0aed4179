#include "server/repair/repair.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/compact/mover.h"
#include "server/repair/crew.h"
#include "server/repair/dropper.h"
#include "server/repair/ledger.h"
#include "server/repair/rebuilder.h"
#include "server/repair/scrubber.h"

#define STORE_RETRY_MS 1000

struct bh_repair {
    struct bh_site site;
    GThread *fencer;
    struct bh_rebuilder *rebuilder;
    struct bh_scrubber *scrubber;
    struct bh_dropper *dropper;
    struct bh_mover *mover;

    /* The reporter's own. */
    GPtrArray *reported_maps;
    GPtrArray *reported_rebuilds;
};

/* A thread of its own, since peers' rebuilds wait for it and all the others may be long at work. */
static gpointer store_fences(gpointer context)
{
    const struct bh_site *site = context;
    bool failing[BH_SERVICE_MAX_TARGETS] = {0};
    for (uint64_t seen = 0, next_ms = UINT64_MAX; bh_atlas_wait(site->atlas, &seen, next_ms);) {
        next_ms = UINT64_MAX;
        for (guint i = 0; i < site->targets->len; i++) {
            int rc = bh_target_store_fences(site->targets->pdata[i]);
            if (rc < 0 && !failing[i])
                bh_log_warning("%s cannot help with rebuilds: cannot write its fences: %s; check "
                               "its drive and free space",
                               bh_target_path(site->targets->pdata[i]), g_strerror(-rc));
            failing[i] = rc < 0;
            if (rc < 0)
                next_ms = bh_now_ms() + STORE_RETRY_MS;
        }
    }
    return NULL;
}

struct bh_repair *bh_repair_start(const struct bh_server_settings *settings,
                                  struct bh_fabric *fabric, GPtrArray *targets,
                                  struct bh_service *service, struct bh_sweeper *sweeper)
{
    struct bh_repair *repair = g_new0(struct bh_repair, 1);
    struct bh_site *site = &repair->site;
    *site = (struct bh_site){settings,          fabric,         targets,
                             service,           sweeper,        bh_atlas_new(targets, service),
                             bh_crew_new(site), bh_ledger_new()};
    repair->reported_maps = g_ptr_array_new_with_free_func(g_free);
    repair->reported_rebuilds = g_ptr_array_new();
    repair->fencer = g_thread_new("fencer", store_fences, site);
    repair->rebuilder = bh_rebuilder_start(site);
    repair->scrubber = bh_scrubber_start(site);
    repair->dropper = bh_dropper_start(site);
    repair->mover = bh_mover_start(site);
    return repair;
}

void bh_repair_stop(struct bh_repair *repair)
{
    if (!repair)
        return;
    bh_atlas_close(repair->site.atlas);
    g_thread_join(repair->fencer);
    bh_rebuilder_stop(repair->rebuilder);
    bh_scrubber_stop(repair->scrubber);
    bh_dropper_stop(repair->dropper);
    bh_mover_stop(repair->mover);
    bh_crew_free(repair->site.crew);
    bh_ledger_free(repair->site.ledger);
    bh_atlas_free(repair->site.atlas);
    g_ptr_array_unref(repair->reported_maps);
    g_ptr_array_unref(repair->reported_rebuilds);
    g_free(repair);
}

void bh_repair_obey(struct bh_repair *repair, const Bh__NodeOrders *orders)
{
    bh_atlas_obey(repair->site.atlas, orders);
    bh_scrubber_obey(repair->scrubber, orders->scrub_token);
    bh_mover_obey(repair->mover, orders);
}

void bh_repair_describe(struct bh_repair *repair, struct bh_report *report)
{
    g_autoptr(GPtrArray) charts = bh_atlas_charts(repair->site.atlas);
    g_ptr_array_set_size(repair->reported_maps, 0);
    for (guint i = 0; i < charts->len; i++) {
        const struct bh_chart *chart = charts->pdata[i];
        Bh__NodeMap *map = g_new(Bh__NodeMap, 1);
        bh__node_map__init(map);
        map->storageset = chart->storageset;
        map->epoch = chart->map->epoch;
        g_ptr_array_add(repair->reported_maps, map);
    }
    report->message.maps = (Bh__NodeMap **)repair->reported_maps->pdata;
    report->message.n_maps = repair->reported_maps->len;

    /* Before the targets, so that a finished rebuild comes with the damage that it found. */
    g_ptr_array_unref(repair->reported_rebuilds);
    repair->reported_rebuilds = bh_rebuilder_report(repair->rebuilder);
    report->message.rebuilds = (Bh__RebuildReport **)repair->reported_rebuilds->pdata;
    report->message.n_rebuilds = repair->reported_rebuilds->len;
    for (guint i = 0; i < repair->site.targets->len; i++)
        bh_scrubber_report(repair->scrubber, i, &report->targets[i]);
}

void bh_repair_describe_target(struct bh_repair *repair, uint32_t index, Bh__TargetReport *report)
{
    bh_scrubber_report(repair->scrubber, index, report);
}

GPtrArray *bh_repair_rebuilds(struct bh_repair *repair)
{
    return bh_rebuilder_report(repair->rebuilder);
}
