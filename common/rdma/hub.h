/*
 * What the RDMA connections of one thread share: an event channel, completion queues, and one
 * descriptor to sleep on. Clients and servers both use it. One thread at a time.
 */
#pragma once

#include "common/rdma/host.h"

struct bh_rdma_hub;

/* Embedded in a connection, and its id's context. Neither callback may make a member leave. */
struct bh_rdma_member {
    void (*on_event)(struct bh_rdma_member *member, const struct rdma_cm_event *event);
    /* After a failure only `wr_id` and `status` mean anything. */
    void (*on_completion)(struct bh_rdma_member *member, const struct ibv_wc *completion);
    struct rdma_cm_id *id;

    /* The hub's. */
    struct bh_rdma_queue *queue;
    uint32_t entries;
};

/* Each completion queue gets `queue_entries`, or as many as its device allows. */
int bh_rdma_hub_new(uint32_t queue_entries, struct bh_rdma_hub **hub, struct bh_error *error);
struct bh_rdma_hub *bh_rdma_hub_ref(struct bh_rdma_hub *hub);
void bh_rdma_hub_unref(struct bh_rdma_hub *hub);

struct rdma_event_channel *bh_rdma_hub_channel(const struct bh_rdma_hub *hub);

/*
 * Makes the member's queue pair, on a completion queue with room for all its work, so that none
 * can overflow. `shared_receives` is the depth of wanted->srq, and the same for a whole device.
 */
int bh_rdma_hub_seat(struct bh_rdma_hub *hub, struct bh_rdma_member *member, struct ibv_pd *domain,
                     struct ibv_qp_init_attr *wanted, uint32_t shared_receives,
                     struct bh_error *error);
/*
 * Destroys the member's queue pair, if it has one, and delivers its last completions. If it returns
 * true, the device has let go of every buffer. If not, the member and those must never be freed.
 */
bool bh_rdma_hub_unseat(struct bh_rdma_hub *hub, struct bh_rdma_member *member);

/*
 * Delivers completions with no system call, and returns whether there were any. If `sleeping`, the
 * next one makes the descriptor readable.
 */
bool bh_rdma_hub_look(struct bh_rdma_hub *hub, bool sleeping);
int bh_rdma_hub_fd(const struct bh_rdma_hub *hub);
/* Delivers all that made it readable. */
void bh_rdma_hub_serve(struct bh_rdma_hub *hub);
