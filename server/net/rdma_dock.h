/*
 * An event loop's RDMA: its hub, which sleeps in the loop's ring, and for each device a port with
 * the pool registered and one shared receive queue. No peer gets a key to any of it.
 */
#pragma once

#include "common/rdma/hub.h"
#include "server/net/loop.h"

struct bh_rdma_port {
    struct bh_loop *loop;
    struct ibv_device_attr limits;
    struct ibv_pd *domain;
    struct ibv_srq *receives;
    uint32_t receive_count;

    /* Private. */
    struct ibv_mr *pool_regions[BH_POOL_AREAS];
    struct bh_wire_request *slots;
    struct ibv_mr *slot_region;
    struct ibv_sge *pieces;   /* by slot */
    struct ibv_recv_wr *work; /* by slot */
    struct ibv_recv_wr *spent;
    struct bh_deferred refill;
};

/* Sets loop->dock. On the loop's thread, as are all of these. */
int bh_rdma_dock_open(struct bh_loop *loop, const GPtrArray *devices, struct bh_error *error);
/* Ends what it has pending in the ring. */
void bh_rdma_dock_stop(struct bh_rdma_dock *dock);
/* After the last turn. Takes NULL too. */
void bh_rdma_dock_free(struct bh_rdma_dock *dock);

struct bh_rdma_hub *bh_rdma_dock_hub(const struct bh_rdma_dock *dock);
/* Made on first use. */
int bh_rdma_dock_port(struct bh_rdma_dock *dock, struct ibv_context *verbs,
                      struct bh_rdma_port **port, struct bh_error *error);
/* From now on the guests are inspected every half of keepalive_ms, until there are none. */
void bh_rdma_dock_patrol(struct bh_rdma_dock *dock);

uint32_t bh_rdma_port_key(const struct bh_rdma_port *port, const struct bh_job *job);
/* A receive's wr_id is its slot's number. The slot is posted again at the end of the turn. */
const struct bh_wire_request *bh_rdma_port_take(struct bh_rdma_port *port, uint64_t slot);
