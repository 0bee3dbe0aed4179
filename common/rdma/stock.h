/*
 * A client's registered buffers. Only shards and their checksums are ever copied into them. Each
 * node has a protection domain and slabs of its own, so its keys open nothing that is in use for
 * another, and a slab is registered once for as long as it stays with its node. Any thread.
 */
#pragma once

#include "common/rdma/host.h"

struct bh_rdma_stock;
/* One node's part, on one device. */
struct bh_rdma_shelf;

struct bh_rdma_buffer {
    uint8_t *body; /* room for the checksums, then the units, which start on a page */
    uint32_t key;

    /* The stock's. */
    struct bh_rdma_slab *slab;
    uint32_t first_page;
    uint32_t pages;
};

struct bh_rdma_stock *bh_rdma_stock_new(uint64_t limit_bytes);
/* Every shelf must be closed. */
void bh_rdma_stock_free(struct bh_rdma_stock *stock);
uint64_t bh_rdma_stock_registered_bytes(const struct bh_rdma_stock *stock);

/* Shared by all who open the same one. The last to close it frees its slabs. */
int bh_rdma_shelf_open(struct bh_rdma_stock *stock, struct ibv_context *verbs, uint64_t node,
                       struct bh_rdma_shelf **shelf, struct bh_error *error);
void bh_rdma_shelf_close(struct bh_rdma_shelf *shelf);
struct ibv_pd *bh_rdma_shelf_domain(const struct bh_rdma_shelf *shelf);

/*
 * At the limit, an idle slab of another node makes way. If there is none the result is -EAGAIN,
 * unless `urgent`: a connection with nothing in flight may exceed the limit by one slab, so that
 * no thread ever waits for another, or for a stalled node.
 */
int bh_rdma_shelf_take(struct bh_rdma_shelf *shelf, uint32_t units, bool urgent,
                       struct bh_rdma_buffer *buffer, struct bh_error *error);
/* Only once its request is answered, or its queue pair is gone. */
void bh_rdma_shelf_give(struct bh_rdma_shelf *shelf, const struct bh_rdma_buffer *buffer);
