#include "mds/metrics/metrics.h"

#include "common/clock.h"
#include "common/metrics/exporter.h"
#include "common/metrics/flows.h"
#include "common/route.h"
#include "mds/family/arena.h"
#include "mds/metrics/realm_page.h"

#include <sys/statvfs.h>

#define REALM_TIMEOUT_MS 5000 /* for all lists together; Prometheus waits twice as long */
#define PAGE_ITEMS 256        /* so that reports of nodes get their turn between pages */

#define GAUGE(name, help, labels, value)                                                           \
    bh_metrics_gauge(page, "bulkhead_mds_" name, help, labels, (double)(value))

struct bh_mds_metrics {
    struct bh_mds_metrics_options options;
    struct bh_exporter *exporter;
    struct bh_route route; /* the realm has one thread, so it is asked as anyone else would ask */
};

struct list {
    Bh__Request__BodyCase kind;
    Bh__AdminRequest__Verb verb;
    void (*put)(struct bh_metrics *page, const Bh__Reply *reply);
};

static const struct list lists[] = {
    {BH__REQUEST__BODY_ADMIN, BH__ADMIN_REQUEST__VERB__STATUS, bh_realm_page_fleet},
    {BH__REQUEST__BODY_ADMIN, BH__ADMIN_REQUEST__VERB__TENANT_LIST, bh_realm_page_tenants},
    {BH__REQUEST__BODY_ADMIN, BH__ADMIN_REQUEST__VERB__VOLUME_LIST, bh_realm_page_volumes},
    {.kind = BH__REQUEST__BODY_NETWORK, .put = bh_realm_page_networks},
};

/* NULL if the realm does not answer in time. */
static Bh__Reply *ask(struct bh_route *route, const struct list *list, char *after,
                      uint64_t until_ms)
{
    Bh__AdminRequest admin = BH__ADMIN_REQUEST__INIT;
    admin.verb = list->verb;
    admin.after = after;
    admin.limit = PAGE_ITEMS;
    Bh__NetworkRequest network = BH__NETWORK_REQUEST__INIT;
    network.verb = BH__NETWORK_REQUEST__VERB__LIST;
    network.after = after;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = list->kind;
    if (list->kind == BH__REQUEST__BODY_ADMIN)
        request.admin = &admin;
    else
        request.network = &network;
    uint64_t now_ms = bh_now_ms();
    Bh__Reply *reply = NULL;
    struct bh_error error;
    if (now_ms < until_ms)
        bh_route_call(route, &request, (struct bh_route_terms){.timeout_ms = until_ms - now_ms},
                      &reply, &error);
    return reply;
}

static bool put_list(struct bh_metrics *page, struct bh_route *route, const struct list *list,
                     uint64_t until_ms, bool *faulty)
{
    g_autofree char *after = g_strdup("");
    do {
        Bh__Reply *reply = ask(route, list, after, until_ms);
        bool is_admin = list->kind == BH__REQUEST__BODY_ADMIN;
        if (!reply || (is_admin ? !reply->admin : !reply->network)) {
            bh__reply__free_unpacked(reply, NULL);
            return false;
        }
        list->put(page, reply);
        *faulty = *faulty || (is_admin && reply->admin->mds_fault[0]);
        g_free(after);
        after = g_strdup(is_admin ? reply->admin->next : reply->network->next);
        bh__reply__free_unpacked(reply, NULL);
    } while (after[0]);
    return true;
}

static bool serves_realm(struct bh_dispatch *parts)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&parts->lock);
    return parts->realm != NULL;
}

static void put_realm(struct bh_metrics *page, struct bh_mds_metrics *metrics)
{
    bool serves = serves_realm(metrics->options.parts);
    GAUGE("serves_realm", "Whether this MDS serves the realm.", NULL, serves);
    if (!serves) {
        bh_route_close(&metrics->route);
        return;
    }
    uint64_t until_ms = bh_now_ms() + REALM_TIMEOUT_MS;
    bool whole = true;
    bool faulty = false;
    for (size_t i = 0; whole && i < G_N_ELEMENTS(lists); i++)
        whole = put_list(page, &metrics->route, &lists[i], until_ms, &faulty);
    bh_metrics_gauge(page, "bulkhead_realm_up", "Whether the realm answered all of this scrape.",
                     NULL, whole);
    bh_metrics_gauge(page, "bulkhead_realm_fault",
                     "Whether the realm's store has failed, or its disk is nearly full.", NULL,
                     faulty);
}

static void put_replication(struct bh_metrics *page, struct bh_cluster *cluster)
{
    struct bh_arena arena = {0};
    Bh__ClusterReply view = BH__CLUSTER_REPLY__INIT;
    bh_cluster_describe(cluster, &arena, &view);
    GAUGE("etcd_up", "Whether this MDS's last look at etcd succeeded.", NULL, !view.etcd_fault[0]);
    GAUGE("families", "Replicated families, the realm among them.", NULL, view.families);
    GAUGE("short_families", "Families with fewer live copies in sync than they should have.", NULL,
          view.short_families);
    for (size_t i = 0; i < view.n_members; i++) {
        const Bh__MdsStatus *member = view.members[i];
        const char *const *labels = BH_LABELS("member", member->address);
        GAUGE("member_up", "Whether this MDS hears from that one.", labels, member->up);
        GAUGE("member_primaries", "Families that it serves.", labels, member->primaries);
        GAUGE("member_copies", "Families of which it has a copy in sync.", labels, member->copies);
    }
    bh_arena_clear(&arena);
}

static void put_disk(struct bh_metrics *page, const char *directory)
{
    struct statvfs disk;
    if (statvfs(directory, &disk) < 0)
        return;
    GAUGE("disk_capacity_bytes", "The size of the file system of its data directory.", NULL,
          disk.f_blocks * disk.f_frsize);
    GAUGE("disk_free_bytes", "What is free there.", NULL, disk.f_bavail * disk.f_frsize);
}

static void collect(void *context, struct bh_metrics *page)
{
    struct bh_mds_metrics *metrics = context;
    const struct bh_mds_metrics_options *options = &metrics->options;
    put_disk(page, options->data_directory);
    if (options->parts->cluster)
        put_replication(page, options->parts->cluster);
    put_realm(page, metrics);
    bh_metrics_mds_flows(page, options->traffic);
}

int bh_mds_metrics_start(const struct bh_mds_metrics_options *options,
                         struct bh_mds_metrics **metrics, struct bh_error *error)
{
    *metrics = NULL;
    if (!options->listen)
        return 0;
    struct bh_mds_metrics *made = g_new0(struct bh_mds_metrics, 1);
    made->options = *options;
    bh_route_init(&made->route, options->own_address, options->credential_path, NULL);
    int rc = bh_exporter_start(options->listen, "mds", collect, made, &made->exporter, error);
    if (rc < 0)
        g_free(made);
    else
        *metrics = made;
    return rc;
}

void bh_mds_metrics_stop(struct bh_mds_metrics *metrics)
{
    if (!metrics)
        return;
    bh_route_cancel(&metrics->route);
    bh_exporter_stop(metrics->exporter);
    bh_route_close(&metrics->route);
    g_free(metrics);
}
