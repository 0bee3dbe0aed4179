#include "server/net/rdma_dock.h"

#include "common/log.h"

#include <poll.h>

/* All connections' credits add up to more. A sender that finds none waits, and tries again. */
#define SHARED_RECEIVES 1024
#define QUEUE_ENTRIES 16383 /* some devices add one, then round up to a power of two */

struct bh_rdma_dock {
    struct bh_loop *loop;
    struct bh_rdma_hub *hub;
    GPtrArray *ports;
    struct bh_completion readable, patrol, cancelled;
    struct __kernel_timespec patrol_interval;
    bool patrolling;
    bool stopped;
};

static void refill(struct bh_deferred *deferred)
{
    struct bh_rdma_port *port = BH_OWNER(deferred, struct bh_rdma_port, refill);
    struct ibv_recv_wr *refused = NULL;
    int code = port->spent ? ibv_post_srq_recv(port->receives, port->spent, &refused) : 0;
    port->spent = code ? refused : NULL;
    if (code && bh_loop_may_complain(port->loop))
        bh_log_error("RDMA cannot post a receive: %s; restart this server", g_strerror(code));
}

const struct bh_wire_request *bh_rdma_port_take(struct bh_rdma_port *port, uint64_t slot)
{
    bh_assert(slot < port->receive_count);
    port->work[slot].next = port->spent;
    port->spent = &port->work[slot];
    bh_ring_defer(&port->loop->ring, &port->refill);
    return &port->slots[slot];
}

uint32_t bh_rdma_port_key(const struct bh_rdma_port *port, const struct bh_job *job)
{
    return port->pool_regions[bh_pool_area_of(port->loop->pool, job)]->lkey;
}

static void free_port(gpointer data)
{
    struct bh_rdma_port *port = data;
    if (port->receives)
        ibv_destroy_srq(port->receives);
    if (port->slot_region)
        ibv_dereg_mr(port->slot_region);
    for (size_t i = 0; i < BH_POOL_AREAS && port->pool_regions[i]; i++)
        ibv_dereg_mr(port->pool_regions[i]);
    if (port->domain)
        ibv_dealloc_pd(port->domain);
    g_free(port->slots);
    g_free(port->pieces);
    g_free(port->work);
    g_free(port);
}

static int make_receives(struct bh_rdma_port *port, struct bh_error *error)
{
    uint32_t count = port->receive_count =
        MIN(SHARED_RECEIVES, MIN(port->limits.max_srq_wr, port->limits.max_cqe / 2));
    port->slots = g_new0(struct bh_wire_request, count);
    port->slot_region =
        ibv_reg_mr(port->domain, port->slots, count * sizeof *port->slots, IBV_ACCESS_LOCAL_WRITE);
    if (!port->slot_region)
        return bh_rdma_failure(errno, "register a buffer", error);
    struct ibv_srq_init_attr wanted = {.attr = {.max_wr = count, .max_sge = 1}};
    port->receives = ibv_create_srq(port->domain, &wanted);
    if (!port->receives)
        return bh_rdma_failure(errno, "make a shared receive queue", error);

    port->pieces = g_new(struct ibv_sge, count);
    port->work = g_new(struct ibv_recv_wr, count);
    for (uint32_t i = 0; i < count; i++) {
        port->pieces[i] = (struct ibv_sge){(uintptr_t)&port->slots[i], sizeof *port->slots,
                                           port->slot_region->lkey};
        port->work[i] =
            (struct ibv_recv_wr){i, i + 1 < count ? &port->work[i + 1] : NULL, &port->pieces[i], 1};
    }
    struct ibv_recv_wr *refused;
    int code = ibv_post_srq_recv(port->receives, port->work, &refused);
    return code ? bh_rdma_failure(code, "post a receive", error) : 0;
}

static int open_port(struct bh_rdma_port *port, struct ibv_context *verbs, struct bh_error *error)
{
    int code = ibv_query_device(verbs, &port->limits);
    if (code)
        return bh_rdma_failure(code, "query the device", error);
    port->domain = ibv_alloc_pd(verbs);
    if (!port->domain)
        return bh_rdma_failure(errno, "make a protection domain", error);
    for (size_t i = 0; i < BH_POOL_AREAS; i++) {
        struct iovec area = bh_pool_area(port->loop->pool, i);
        port->pool_regions[i] = ibv_reg_mr(port->domain, area.iov_base, area.iov_len,
                                           IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
        if (!port->pool_regions[i])
            return bh_rdma_failure(errno, "register the buffers", error);
    }
    return make_receives(port, error);
}

int bh_rdma_dock_port(struct bh_rdma_dock *dock, struct ibv_context *verbs,
                      struct bh_rdma_port **port, struct bh_error *error)
{
    for (guint i = 0; i < dock->ports->len; i++) {
        *port = dock->ports->pdata[i];
        if ((*port)->domain->context == verbs)
            return 0;
    }
    *port = g_new(struct bh_rdma_port, 1);
    **port = (struct bh_rdma_port){.loop = dock->loop, .refill.run = refill};
    int rc = open_port(*port, verbs, error);
    if (rc < 0)
        free_port(g_steal_pointer(port));
    else
        g_ptr_array_add(dock->ports, *port);
    return rc;
}

static void await_hub(struct bh_rdma_dock *dock)
{
    io_uring_prep_poll_add(bh_ring_entry(&dock->loop->ring, &dock->readable),
                           bh_rdma_hub_fd(dock->hub), POLLIN);
}

static void on_readable(struct bh_completion *completion, int result)
{
    (void)result;
    struct bh_rdma_dock *dock = BH_OWNER(completion, struct bh_rdma_dock, readable);
    bh_rdma_hub_serve(dock->hub);
    if (!dock->stopped)
        await_hub(dock);
}

static void on_patrol(struct bh_completion *completion, int result)
{
    (void)result;
    struct bh_rdma_dock *dock = BH_OWNER(completion, struct bh_rdma_dock, patrol);
    dock->patrolling = false;
    if (dock->loop->guests.length == 0)
        return;
    bh_loop_watch(dock->loop);
    bh_rdma_dock_patrol(dock);
}

void bh_rdma_dock_patrol(struct bh_rdma_dock *dock)
{
    if (dock->patrolling || dock->stopped)
        return;
    dock->patrolling = true;
    io_uring_prep_timeout(bh_ring_entry(&dock->loop->ring, &dock->patrol), &dock->patrol_interval,
                          0, 0);
}

static void ignore(struct bh_completion *completion, int result)
{
    (void)completion;
    (void)result;
}

static bool look(void *context, bool sleeping)
{
    return bh_rdma_hub_look(context, sleeping);
}

int bh_rdma_dock_open(struct bh_loop *loop, const GPtrArray *devices, struct bh_error *error)
{
    struct bh_rdma_hub *hub;
    int rc = bh_rdma_hub_new(QUEUE_ENTRIES, &hub, error);
    if (rc < 0)
        return rc;
    struct bh_rdma_dock *dock = g_new(struct bh_rdma_dock, 1);
    uint32_t interval_ms = loop->limits->keepalive_ms / 2;
    *dock = (struct bh_rdma_dock){
        .loop = loop,
        .hub = hub,
        .ports = g_ptr_array_new_with_free_func(free_port),
        .readable.done = on_readable,
        .patrol.done = on_patrol,
        .cancelled.done = ignore,
        .patrol_interval = {interval_ms / 1000, interval_ms % 1000 * 1000000LL},
    };
    struct bh_rdma_port *port;
    for (guint i = 0; rc == 0 && i < devices->len; i++)
        rc = bh_rdma_dock_port(dock, devices->pdata[i], &port, error);
    if (rc < 0) {
        bh_rdma_dock_free(dock);
        return rc;
    }
    loop->dock = dock;
    loop->ring.look = look;
    loop->ring.look_context = hub;
    await_hub(dock);
    return 0;
}

void bh_rdma_dock_stop(struct bh_rdma_dock *dock)
{
    dock->stopped = true;
    io_uring_prep_cancel(bh_ring_entry(&dock->loop->ring, &dock->cancelled), &dock->readable, 0);
    io_uring_prep_cancel(bh_ring_entry(&dock->loop->ring, &dock->cancelled), &dock->patrol, 0);
}

void bh_rdma_dock_free(struct bh_rdma_dock *dock)
{
    if (!dock)
        return;
    g_ptr_array_unref(dock->ports);
    bh_rdma_hub_unref(dock->hub);
    g_free(dock);
}

struct bh_rdma_hub *bh_rdma_dock_hub(const struct bh_rdma_dock *dock)
{
    return dock->hub;
}
