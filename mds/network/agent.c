#include "mds/network/agent.h"

#include "common/beat.h"
#include "common/log.h"
#include "common/network.h"
#include "common/network_host.h"
#include "common/route.h"

#include <string.h>

#define INTERVAL_MS 1000
#define TIMEOUT_MS 10000

struct bh_network_agent {
    struct bh_network_agent_options options;
    struct bh_network_host *host;
    struct bh_route route;
    GThread *thread;

    atomic_bool stopping;
    GMutex lock;               /* guards the orders */
    Bh__NetworkOrders *orders; /* the latest, or NULL */
};

static struct {
    GMutex lock;
    GCond rung;
    uint64_t rings;
} bell;

void bh_network_agents_wake(void)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&bell.lock);
    bell.rings++;
    g_cond_broadcast(&bell.rung);
}

static int poll_realm(struct bh_network_agent *agent, struct bh_error *error)
{
    Bh__NetworkSeat self = BH__NETWORK_SEAT__INIT;
    self.mds = (char *)agent->options.advertised;
    self.port = bh_network_port(agent->options.own_address);
    Bh__NetworkRequest body = BH__NETWORK_REQUEST__INIT;
    body.verb = BH__NETWORK_REQUEST__VERB__POLL;
    body.mds = &self;
    body.alone = agent->options.alone;
    body.report = bh_network_host_report(agent->host);
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_NETWORK;
    request.network = &body;
    Bh__Reply *reply = NULL;
    struct bh_route_terms terms = {.timeout_ms = TIMEOUT_MS, .vacancy_ms = TIMEOUT_MS};
    int status = bh_route_call(&agent->route, &request, terms, &reply, error);
    bh__network_report__free_unpacked(body.report, NULL);
    if (status == 0 && reply->network && reply->network->orders) {
        bh_network_host_obey(agent->host, reply->network->orders);
        g_mutex_lock(&agent->lock);
        bh__network_orders__free_unpacked(agent->orders, NULL);
        agent->orders = g_steal_pointer(&reply->network->orders);
        g_mutex_unlock(&agent->lock);
    }
    bh__reply__free_unpacked(reply, NULL);
    return status;
}

/* False once it is to stop. */
static bool rest(const struct bh_network_agent *agent, uint64_t *heard_rings)
{
    gint64 until_us =
        g_get_monotonic_time() + (gint64)bh_ms_until(bh_next_beat_ms(INTERVAL_MS)) * 1000;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&bell.lock);
    while (bell.rings == *heard_rings && g_cond_wait_until(&bell.rung, &bell.lock, until_us))
        continue;
    *heard_rings = bell.rings;
    return !agent->stopping;
}

static void *run(void *argument)
{
    struct bh_network_agent *agent = argument;
    int last_status = 0;
    uint64_t heard_rings = 0;
    do {
        struct bh_error error;
        int status = poll_realm(agent, &error);
        /* Others tell of a realm that is out of reach. */
        if (status < 0 && status != last_status && status != -EHOSTUNREACH && status != -EREMOTE)
            bh_log_warning("cannot learn of tenants' networks: %s", error.text);
        last_status = status;
    } while (rest(agent, &heard_rings));
    return NULL;
}

int bh_network_agent_start(const struct bh_network_agent_options *options,
                           struct bh_network_agent **agent, struct bh_error *error)
{
    struct bh_network_host *host;
    int status = bh_network_host_start(
        &(struct bh_network_host_options){.parent = options->parent,
                                          .own_address = options->advertised,
                                          .port = bh_network_port(options->own_address),
                                          .gate = options->gate},
        &host, error);
    if (status < 0)
        return status;
    struct bh_network_agent *made = g_new0(struct bh_network_agent, 1);
    made->options = *options;
    made->host = host;
    g_mutex_init(&made->lock);
    bh_route_init(&made->route, options->own_address, options->credential_path, NULL);
    made->thread = g_thread_new("network-agent", run, made);
    *agent = made;
    return 0;
}

void bh_network_agent_stop(struct bh_network_agent *agent)
{
    if (!agent)
        return;
    agent->stopping = true;
    bh_network_agents_wake();
    bh_route_cancel(&agent->route);
    g_thread_join(agent->thread);
    bh_route_close(&agent->route);
    bh_network_host_stop(agent->host);
}

void bh_network_agent_free(struct bh_network_agent *agent)
{
    if (!agent)
        return;
    bh__network_orders__free_unpacked(agent->orders, NULL);
    g_mutex_clear(&agent->lock);
    g_free(agent);
}

char *bh_network_agent_refer(struct bh_network_agent *agent, const struct sockaddr_storage *local,
                             char *address)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&agent->lock);
    const Bh__NetworkOrders *orders = agent->orders;
    const Bh__Network *network = NULL;
    for (size_t i = 0; orders && !network && i < orders->n_networks; i++)
        if (bh_network_admits(orders->networks[i], local, local))
            network = orders->networks[i];
    if (!network)
        return address;
    char *translated = NULL;
    for (size_t i = 0; !translated && i < orders->n_mds; i++) {
        const Bh__NetworkSeat *seat = orders->mds[i];
        if (strcmp(seat->mds, address) == 0)
            translated = bh_network_address(network, seat->seat, (uint16_t)seat->port);
    }
    g_free(address);
    return translated ? translated : g_strdup("");
}
