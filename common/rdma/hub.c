#include "common/rdma/hub.h"

#include "common/log.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <unistd.h>

#define BATCH 32
#define ACK_TIMEOUT 17 /* 4.096 us times 2 to this power, which is 0.54 s */

struct bh_rdma_queue {
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    uint32_t room; /* entries that no member may fill */
    bool armed;
    GHashTable *members; /* by the number of the queue pair */
    GList link;
};

struct bh_rdma_hub {
    uint32_t queue_entries;
    int epoll_fd;
    struct rdma_event_channel *channel;
    GQueue queues;
};

static int watch(const struct bh_rdma_hub *hub, int fd)
{
    return epoll_ctl(hub->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

/* Closing is not enough while a forked child has the descriptor too. */
static void unwatch(const struct bh_rdma_hub *hub, int fd)
{
    epoll_ctl(hub->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

int bh_rdma_hub_new(uint32_t queue_entries, struct bh_rdma_hub **hub, struct bh_error *error)
{
    struct bh_rdma_hub *made = g_rc_box_new0(struct bh_rdma_hub);
    made->queue_entries = queue_entries;
    made->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    int rc = made->epoll_fd < 0 ? bh_rdma_failure(errno, "open a channel", error)
                                : bh_rdma_channel_open(&made->channel, error);
    if (rc == 0 && watch(made, made->channel->fd) != 0)
        rc = bh_rdma_failure(errno, "watch a channel", error);
    if (rc < 0)
        bh_rdma_hub_unref(made);
    else
        *hub = made;
    return rc;
}

struct bh_rdma_hub *bh_rdma_hub_ref(struct bh_rdma_hub *hub)
{
    return g_rc_box_acquire(hub);
}

static void clear_hub(void *data)
{
    struct bh_rdma_hub *hub = data;
    if (hub->channel)
        rdma_destroy_event_channel(hub->channel);
    if (hub->epoll_fd >= 0)
        close(hub->epoll_fd);
}

void bh_rdma_hub_unref(struct bh_rdma_hub *hub)
{
    g_rc_box_release_full(hub, clear_hub);
}

struct rdma_event_channel *bh_rdma_hub_channel(const struct bh_rdma_hub *hub)
{
    return hub->channel;
}

int bh_rdma_hub_fd(const struct bh_rdma_hub *hub)
{
    return hub->epoll_fd;
}

static void drop_if_unused(struct bh_rdma_hub *hub, struct bh_rdma_queue *queue)
{
    if (g_hash_table_size(queue->members) > 0)
        return;
    g_queue_unlink(&hub->queues, &queue->link);
    if (queue->cq)
        ibv_destroy_cq(queue->cq);
    if (queue->channel) {
        unwatch(hub, queue->channel->fd);
        ibv_destroy_comp_channel(queue->channel);
    }
    g_hash_table_unref(queue->members);
    g_free(queue);
}

static int add_queue(struct bh_rdma_hub *hub, struct ibv_context *verbs, uint32_t shared_receives,
                     struct bh_rdma_queue **queue, struct bh_error *error)
{
    static atomic_uint next_vector; /* spreads the interrupts over the cores */
    struct ibv_device_attr limits;
    int code = ibv_query_device(verbs, &limits);
    if (code)
        return bh_rdma_failure(code, "query the device", error);
    uint32_t entries = MIN(hub->queue_entries, (uint32_t)limits.max_cqe);
    struct bh_rdma_queue *made = g_new0(struct bh_rdma_queue, 1);
    made->members = g_hash_table_new(NULL, NULL);
    made->room = entries - shared_receives;
    made->link.data = made;
    g_queue_push_tail_link(&hub->queues, &made->link);

    made->channel = ibv_create_comp_channel(verbs);
    if (made->channel)
        made->cq = ibv_create_cq(verbs, (int)entries, NULL, made->channel,
                                 (int)(next_vector++ % MAX(verbs->num_comp_vectors, 1)));
    if (!made->channel || !made->cq || fcntl(made->channel->fd, F_SETFL, O_NONBLOCK) != 0 ||
        watch(hub, made->channel->fd) != 0) {
        int rc = bh_rdma_failure(errno, "make a completion queue", error);
        drop_if_unused(hub, made);
        return rc;
    }
    *queue = made;
    return 0;
}

int bh_rdma_hub_seat(struct bh_rdma_hub *hub, struct bh_rdma_member *member, struct ibv_pd *domain,
                     struct ibv_qp_init_attr *wanted, uint32_t shared_receives,
                     struct bh_error *error)
{
    uint8_t timeout = ACK_TIMEOUT;
    if (rdma_set_option(member->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
                        sizeof timeout) != 0)
        return bh_rdma_failure(errno, "set a timeout", error);
    /* When a queue pair fails, its unsignalled work completes too. */
    member->entries = wanted->cap.max_send_wr + wanted->cap.max_recv_wr;
    struct bh_rdma_queue *queue = NULL;
    for (GList *link = hub->queues.head; link && !queue; link = link->next) {
        struct bh_rdma_queue *each = link->data;
        if (each->cq->context == member->id->verbs && each->room >= member->entries)
            queue = each;
    }
    int rc = queue ? 0 : add_queue(hub, member->id->verbs, shared_receives, &queue, error);
    if (!queue)
        return rc;
    bh_assert(queue->room >= member->entries);

    wanted->qp_type = IBV_QPT_RC;
    wanted->send_cq = wanted->recv_cq = queue->cq;
    if (rdma_create_qp(member->id, domain, wanted) != 0) {
        rc = bh_rdma_failure(errno, "make a queue pair", error);
        drop_if_unused(hub, queue);
        return rc;
    }
    member->queue = queue;
    queue->room -= member->entries;
    g_hash_table_insert(queue->members, GUINT_TO_POINTER(member->id->qp->qp_num), member);
    return 0;
}

static bool reap(struct bh_rdma_queue *queue)
{
    bool found = false;
    for (int count = BATCH; count == BATCH;) {
        struct ibv_wc completions[BATCH];
        count = ibv_poll_cq(queue->cq, BATCH, completions);
        for (int i = 0; i < count; i++) {
            struct bh_rdma_member *member =
                g_hash_table_lookup(queue->members, GUINT_TO_POINTER(completions[i].qp_num));
            if (member)
                member->on_completion(member, &completions[i]);
        }
        found |= count > 0;
    }
    return found;
}

bool bh_rdma_hub_unseat(struct bh_rdma_hub *hub, struct bh_rdma_member *member)
{
    struct bh_rdma_queue *queue = member->queue;
    if (!queue)
        return true;
    /* Some drivers discard a queue pair's completions with it, and others leave them. */
    reap(queue);
    uint32_t number = member->id->qp->qp_num;
    int code = ibv_destroy_qp(member->id->qp); /* rdma_destroy_qp would hide a failure */
    if (code && code != EIO) { /* which means that the device is gone, with all that it had */
        bh_log_error("RDMA cannot destroy a queue pair: %s; its buffers stay out of use until "
                     "this program restarts",
                     g_strerror(code));
        return false;
    }
    member->id->qp = NULL;
    reap(queue);
    member->queue = NULL;
    queue->room += member->entries;
    g_hash_table_remove(queue->members, GUINT_TO_POINTER(number));
    drop_if_unused(hub, queue);
    return true;
}

bool bh_rdma_hub_look(struct bh_rdma_hub *hub, bool sleeping)
{
    bool found = false;
    for (GList *link = hub->queues.head; link; link = link->next)
        found |= reap(link->data);
    /* Arming reports only what comes later, so it takes another look. */
    for (GList *link = hub->queues.head; sleeping && !found && link; link = link->next) {
        struct bh_rdma_queue *queue = link->data;
        if (queue->armed)
            continue;
        queue->armed = ibv_req_notify_cq(queue->cq, 0) == 0;
        found = reap(queue);
    }
    return found;
}

void bh_rdma_hub_serve(struct bh_rdma_hub *hub)
{
    for (GList *link = hub->queues.head; link; link = link->next) {
        struct bh_rdma_queue *queue = link->data;
        struct ibv_cq *cq;
        void *context;
        errno = 0;
        if (ibv_get_cq_event(queue->channel, &cq, &context) == 0) {
            ibv_ack_cq_events(cq, 1);
            queue->armed = false;
        } else if (errno != EAGAIN && errno != EINTR) {
            unwatch(hub, queue->channel->fd); /* its device is gone, and it would stay readable */
        }
        reap(queue);
    }
    for (struct rdma_cm_event *event; rdma_get_cm_event(hub->channel, &event) == 0;) {
        struct bh_rdma_member *member = event->id->context;
        member->on_event(member, event);
        rdma_ack_cm_event(event);
    }
}
