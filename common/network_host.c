#include "common/network_host.h"

#include "common/log.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SETTLE_MS 50 /* after the kernel has told of a change */
#define RETRY_MIN_MS 100
#define RETRY_MAX_MS 10000
#define NO_PARENT "its config names no device for tenants' networks: set network_parent"

struct bh_network_host {
    int wake_fd;
    int watch_fd;
    GThread *thread;
    atomic_bool stopping;

    GMutex lock; /* guards the next three */
    uint64_t known_serial;
    GPtrArray *ordered; /* berths that the thread has yet to take, or NULL */
    GBytes *outcome;    /* a packed NetworkReport, or NULL */

    /* The thread's own. */
    struct bh_berth_site site;
    GPtrArray *berths;
    uint64_t serial;
    bool untidy; /* there may be things to remove */
};

static void free_berth(void *pointer)
{
    g_free(((struct bh_berth *)pointer)->trouble);
    g_free(pointer);
}

static void set_outcome(struct bh_network_host *host, uint64_t serial, Bh__NetworkTrouble *troubles,
                        size_t count)
{
    Bh__NetworkTrouble *pointers[BH_NETWORK_MAX_TROUBLES];
    Bh__NetworkReport report = BH__NETWORK_REPORT__INIT;
    report.applied_serial = serial;
    report.troubles = pointers;
    for (; report.n_troubles < count; report.n_troubles++)
        pointers[report.n_troubles] = &troubles[report.n_troubles];
    uint8_t *packed = g_malloc(bh__network_report__get_packed_size(&report) + 1);
    size_t length = bh__network_report__pack(&report, packed);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&host->lock);
    g_bytes_unref(host->outcome);
    host->outcome = g_bytes_new_take(packed, length);
}

static void publish(struct bh_network_host *host)
{
    Bh__NetworkTrouble troubles[BH_NETWORK_MAX_TROUBLES];
    size_t count = 0;
    for (guint i = 0; i < host->berths->len; i++) {
        const struct bh_berth *berth = host->berths->pdata[i];
        if (!berth->trouble)
            continue;
        if (count == G_N_ELEMENTS(troubles)) {
            Bh__NetworkTrouble *rest = &troubles[count - 1];
            rest->network = 0;
            rest->text = "too many networks have trouble here to say which: see this host's log";
            rest->serving = rest->serving && berth->device;
            continue;
        }
        Bh__NetworkTrouble *trouble = &troubles[count++];
        bh__network_trouble__init(trouble);
        trouble->network = berth->plan.id;
        trouble->text = berth->trouble;
        trouble->serving = berth->device != 0;
    }
    set_outcome(host, host->serial, troubles, count);
}

/* A network never changes, so a berth that stays keeps its sockets. */
static void take_orders(struct bh_network_host *host)
{
    g_mutex_lock(&host->lock);
    GPtrArray *ordered = g_steal_pointer(&host->ordered);
    host->serial = host->known_serial;
    g_mutex_unlock(&host->lock);
    if (!ordered)
        return;
    for (guint i = 0; i < host->berths->len; i++) {
        struct bh_berth *old = host->berths->pdata[i];
        struct bh_berth *same = NULL;
        for (guint j = 0; !same && j < ordered->len; j++) {
            struct bh_berth *berth = ordered->pdata[j];
            if (berth->plan.id == old->plan.id && berth->seat == old->seat &&
                berth->plan.first.number == old->plan.first.number)
                same = berth;
        }
        if (!same) {
            bh_berth_shut(&host->site, old);
            continue;
        }
        old->plan = same->plan;
        *same = *old;
        old->trouble = NULL;
    }
    g_ptr_array_unref(host->berths);
    host->berths = ordered;
    host->untidy = true;
}

static void note(struct bh_berth *berth, bool was_listening, const char *trouble)
{
    struct bh_ip_text base = bh_ip_format(berth->plan.subnet.base);
    if (trouble && g_strcmp0(trouble, berth->trouble) != 0)
        bh_log_warning("tenant network %s/%u: %s", base.text, berth->plan.subnet.bits, trouble);
    else if (!trouble && (berth->trouble || !was_listening))
        bh_log_info("serving the tenant network %s/%u", base.text, berth->plan.subnet.bits);
    g_free(berth->trouble);
    berth->trouble = g_strdup(trouble);
}

/* Returns whether all is as ordered. */
static bool reconcile(struct bh_network_host *host)
{
    struct bh_berth_site *site = &host->site;
    int surveyed = bh_berths_survey(site, host->berths);
    if (surveyed == 0 && host->untidy) {
        bh_berths_remove_addresses(site, host->berths);
        surveyed = bh_berths_survey(site, host->berths);
    }
    if (surveyed == 0 && host->untidy) {
        bh_berths_remove_devices(site, host->berths);
        host->untidy = false;
    }
    if (surveyed == -EINTR)
        return false;
    bool whole = surveyed == 0;
    for (guint i = 0; i < host->berths->len && !host->stopping; i++) {
        struct bh_berth *berth = host->berths->pdata[i];
        bool was_listening = berth->device != 0;
        struct bh_error error;
        int rc = surveyed == 0 ? bh_berth_build(site, berth, &error)
                               : bh_fail(&error, surveyed,
                                         "cannot list this host's devices: %s; allow AF_NETLINK",
                                         g_strerror(-surveyed));
        note(berth, was_listening, rc < 0 ? error.text : NULL);
        whole = whole && rc == 0;
    }
    publish(host);
    return whole;
}

static void *run(void *argument)
{
    struct bh_network_host *host = argument;
    int retry_ms = -1;
    for (;;) {
        struct pollfd watched[] = {{host->wake_fd, POLLIN, 0}, {host->watch_fd, POLLIN, 0}};
        poll(watched, host->berths->len ? 2 : 1, retry_ms);
        if (watched[1].revents)
            poll(watched, 1, SETTLE_MS);
        eventfd_t ignored;
        if (eventfd_read(host->wake_fd, &ignored) == 0)
            retry_ms = -1;
        if (host->stopping)
            return NULL;
        bh_netlink_drain(host->watch_fd);
        take_orders(host);
        retry_ms = reconcile(host) ? -1 : CLAMP(2 * retry_ms, RETRY_MIN_MS, RETRY_MAX_MS);
    }
}

/* Several daemons of one machine may be changing things at once. */
static int survey_patiently(struct bh_network_host *host)
{
    int rc = -EINTR;
    for (int tries = 0; rc == -EINTR && tries < 100; tries++)
        rc = bh_berths_survey(&host->site, host->berths);
    return rc;
}

int bh_network_host_start(const struct bh_network_host_options *options,
                          struct bh_network_host **host, struct bh_error *error)
{
    struct bh_network_host *made = g_new0(struct bh_network_host, 1);
    made->site = (struct bh_berth_site){.parent = options->parent,
                                        .port = options->port,
                                        .metric = bh_berth_metric(options->own_address),
                                        .gate = options->gate,
                                        .door = options->door};
    made->berths = g_ptr_array_new_with_free_func(free_berth);
    made->wake_fd = made->watch_fd = -1;
    g_mutex_init(&made->lock);
    int rc = 0;
    if (options->parent) {
        made->watch_fd = bh_netlink_watch();
        made->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        rc = made->wake_fd < 0 ? -errno : MIN(made->watch_fd, 0) ?: survey_patiently(made);
    }
    if (rc < 0) {
        bh_network_host_stop(made);
        return bh_fail(error, rc,
                       "cannot watch this host's devices: %s; allow AF_NETLINK, or take "
                       "network_parent out of the config",
                       g_strerror(-rc));
    }
    if (options->parent)
        made->thread = g_thread_new("networks", run, made);
    *host = made;
    return 0;
}

void bh_network_host_stop(struct bh_network_host *host)
{
    if (!host)
        return;
    if (host->thread) {
        host->stopping = true;
        eventfd_write(host->wake_fd, 1);
        g_thread_join(host->thread);
        for (guint i = 0; i < host->berths->len; i++)
            bh_berth_shut(&host->site, host->berths->pdata[i]);
        g_ptr_array_set_size(host->berths, 0);
        if (survey_patiently(host) == 0)
            bh_berths_remove_addresses(&host->site, host->berths);
    }
    if (host->wake_fd >= 0)
        close(host->wake_fd);
    if (host->watch_fd >= 0)
        close(host->watch_fd);
    bh_netlink_survey_clear(&host->site.survey);
    g_ptr_array_unref(host->berths);
    g_clear_pointer(&host->ordered, g_ptr_array_unref);
    g_bytes_unref(host->outcome);
    g_mutex_clear(&host->lock);
    g_free(host);
}

void bh_network_host_obey(struct bh_network_host *host, const Bh__NetworkOrders *orders)
{
    if (!orders)
        return;
    GPtrArray *ordered = g_ptr_array_new_with_free_func(free_berth);
    for (size_t i = 0; i < MIN(orders->n_networks, BH_NETWORKS_MAX); i++) {
        struct bh_berth berth = {.seat = orders->seat};
        if (bh_network_plan_read(orders->networks[i], &berth.plan, NULL) == 0)
            g_ptr_array_add(ordered, g_memdup2(&berth, sizeof berth));
    }
    g_mutex_lock(&host->lock);
    bool had_none = !host->ordered || host->ordered->len == 0;
    g_clear_pointer(&host->ordered, g_ptr_array_unref);
    host->ordered = ordered;
    host->known_serial = orders->serial;
    g_mutex_unlock(&host->lock);
    if (host->thread) {
        eventfd_write(host->wake_fd, 1);
        return;
    }
    if (had_none && orders->n_networks > 0)
        bh_log_warning("cannot serve tenants that have a network: " NO_PARENT);
    Bh__NetworkTrouble trouble = BH__NETWORK_TROUBLE__INIT;
    trouble.text = NO_PARENT;
    set_outcome(host, orders->serial, &trouble, orders->n_networks > 0);
}

Bh__NetworkReport *bh_network_host_report(struct bh_network_host *host)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&host->lock);
    size_t length = 0;
    const uint8_t *packed = host->outcome ? g_bytes_get_data(host->outcome, &length) : NULL;
    Bh__NetworkReport *report = bh__network_report__unpack(NULL, length, packed);
    bh_assert(report);
    report->known_serial = host->known_serial;
    return report;
}
