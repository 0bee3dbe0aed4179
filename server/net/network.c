/*
 * Accepting happens outside io_uring. That spreads connections evenly, and a killed server's port
 * is free at once, where a ring would hold it until the kernel had torn the ring down.
 */
#include "server/net/network.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/net/loop.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define CONNECTIONS_MAX 4096
#define LARGE_BUFFERS 96
#define COMPLAINT_INTERVAL_MS 60000

struct bh_network {
    struct bh_network_limits limits;
    struct bh_gate *gate;
    struct bh_rdma_listener *rdma;
    int stop_fd;
    GThread *thread;
    struct bh_loop *loops[BH_NETWORK_MAX_THREADS];
    uint64_t quiet_until_ms;
};

struct bh_network_limits bh_network_default_limits(uint32_t threads)
{
    struct rlimit files = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    return (struct bh_network_limits){
        .threads = threads,
        .connections = MIN(CONNECTIONS_MAX, files.rlim_cur / 2),
        .large_buffers = MIN(LARGE_BUFFERS / threads, 64),
        .authenticate_ms = 10000,
        .stall_ms = 30000,
        .crowded_stall_ms = 3000,
        .keepalive_ms = 60000,
    };
}

uint64_t bh_network_pinned_bytes(const struct bh_network_limits *limits)
{
    return limits->threads * bh_pool_bytes(limits->large_buffers);
}

static void complain(struct bh_network *network, const char *cause)
{
    if (bh_now_ms() < network->quiet_until_ms)
        return;
    network->quiet_until_ms = bh_now_ms() + COMPLAINT_INTERVAL_MS;
    bh_log_warning("refusing connections: %s", cause);
}

static void hand_over(struct bh_network *network, struct bh_arrival arrival)
{
    struct bh_loop *lightest = network->loops[0];
    uint32_t total = 0;
    for (uint32_t i = 0; i < network->limits.threads; i++) {
        total += network->loops[i]->load;
        if (network->loops[i]->load < lightest->load)
            lightest = network->loops[i];
    }
    if (total < network->limits.connections) {
        bh_loop_adopt(lightest, arrival);
        return;
    }
    bh_service_incidents(lightest->service)->turned_away++;
    if (arrival.rdma.id)
        bh_rdma_refuse(arrival.rdma.id);
    else
        close(arrival.fd);
    complain(network, "this node has as many as it takes; spread the clients over more nodes");
}

static gpointer accept_connections(gpointer context)
{
    struct bh_network *network = context;
    struct bh_rdma_listener *rdma = network->rdma;
    struct pollfd watched[2 + BH_RDMA_LISTENER_MAX_FDS] = {{network->stop_fd, POLLIN, 0},
                                                           {bh_gate_fd(network->gate), POLLIN, 0}};
    while (!watched[0].revents) {
        int ready = poll(watched, 2 + (rdma ? bh_rdma_listener_fds(rdma, watched + 2) : 0),
                         rdma ? bh_rdma_listener_timeout_ms(rdma) : -1);
        for (struct bh_arrival arrival; rdma && bh_rdma_listener_serve(rdma, &arrival.rdma);)
            hand_over(network, arrival);
        if (ready <= 0 || !watched[1].revents)
            continue;
        struct sockaddr_storage remote;
        int fd = bh_gate_accept(network->gate, &remote, SOCK_CLOEXEC);
        if (fd >= 0) {
            hand_over(network, (struct bh_arrival){.fd = fd});
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
            complain(network, "out of descriptors or memory; raise the limit on open files");
            poll(watched, 1, 100);
        }
    }
    return NULL;
}

int bh_network_start(struct bh_gate *gate, struct bh_rdma_listener *rdma,
                     struct bh_service *service, const struct bh_network_limits *limits,
                     struct bh_network **network, struct bh_error *error)
{
    bh_assert(limits->threads > 0 && limits->threads <= BH_NETWORK_MAX_THREADS);
    struct bh_network *made = g_new0(struct bh_network, 1);
    made->limits = *limits;
    made->gate = gate;
    made->rdma = rdma;
    made->stop_fd = eventfd(0, EFD_CLOEXEC);
    bh_assert(made->stop_fd >= 0);

    for (uint32_t i = 0; i < limits->threads; i++) {
        int rc =
            bh_loop_start(i, service, &made->limits, rdma ? bh_rdma_listener_devices(rdma) : NULL,
                          &made->loops[i], error);
        if (rc < 0) {
            bh_network_stop(made);
            return rc;
        }
    }
    made->thread = g_thread_new("accept", accept_connections, made);
    *network = made;
    return 0;
}

void bh_network_stop(struct bh_network *network)
{
    if (!network)
        return;
    eventfd_write(network->stop_fd, 1);
    if (network->thread)
        g_thread_join(network->thread);
    for (uint32_t i = 0; i < network->limits.threads && network->loops[i]; i++)
        bh_loop_stop(network->loops[i]);
    close(network->stop_fd);
    g_free(network);
}
