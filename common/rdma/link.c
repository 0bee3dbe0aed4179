/* The hub's callbacks may run during any sibling's call, so they only note what came. */
#include "common/rdma/link.h"

#include "common/address.h"
#include "common/capability.h"
#include "common/clock.h"
#include "common/rdma/hub.h"
#include "common/rdma/stock.h"

#include <endian.h>
#include <sys/mman.h>

#define CREDITS BH_WIRE_RDMA_MAX_CREDITS
#define RECEIVES (CREDITS + 1) /* one for a notice */
#define SIGNAL_EVERY 8
#define SEND_DEPTH (CREDITS + 2 * SIGNAL_EVERY)
#define QUEUE_ENTRIES 2047 /* some devices add one, then round up to a power of two */
#define RESOLVE_MS 2000
#define STEP_MS 3000  /* for each step of connecting; the kernel would try for over a minute */
#define RETRIES 6     /* for both ends; to Soft-RoCE, 7 means for ever */
#define NO_LISTENER 8 /* InfiniBand's reason for a rejection, "invalid service ID" */

struct flight {
    struct bh_transfer *transfer; /* NULL if the place is free */
    struct bh_rdma_buffer buffer;
};

/* Registered for this host's device alone. Each is used in turn. */
struct messages {
    struct bh_wire_request requests[SEND_DEPTH];
    struct bh_wire_reply replies[RECEIVES];
};

struct rdma_link {
    struct bh_link base;
    struct bh_rdma_member member;
    struct bh_rdma_hub *hub;
    struct bh_rdma_stock *stock;
    uint64_t node;
    struct bh_rdma_shelf *shelf;
    struct messages *messages;
    struct ibv_mr *region;
    bool inlines;

    uint64_t deadline_ms; /* of the step under way; 0 once it is connected */
    struct bh_wire_rdma_welcome welcome;
    uint32_t credits;
    bool stirred; /* since the last call of `progress` */
    int failure;
    struct bh_error cause;

    GQueue unsent;
    struct flight flights[CREDITS];
    uint32_t in_flight;
    bool owes_receipt; /* for a notice */
    /* Counts since it was made. */
    uint64_t sequence;
    uint64_t sends, sends_retired;
    uint64_t receives, replies, replies_taken;
};

static struct rdma_link *link_of(struct bh_rdma_member *member)
{
    return (struct rdma_link *)((char *)member - offsetof(struct rdma_link, member));
}

/* Every reply has a receive waiting, since its request took one of as many credits. */
static int post_receives(struct rdma_link *link, struct bh_error *error)
{
    struct ibv_sge pieces[RECEIVES];
    struct ibv_recv_wr work[RECEIVES];
    size_t count = 0;
    for (; link->receives < link->replies_taken + RECEIVES; link->receives++, count++) {
        pieces[count] =
            (struct ibv_sge){(uintptr_t)&link->messages->replies[link->receives % RECEIVES],
                             sizeof(struct bh_wire_reply), link->region->lkey};
        work[count] = (struct ibv_recv_wr){.sg_list = &pieces[count], .num_sge = 1};
        if (count)
            work[count - 1].next = &work[count];
    }
    struct ibv_recv_wr *refused;
    int code = count ? ibv_post_recv(link->member.id->qp, work, &refused) : 0;
    return code ? bh_rdma_failure(code, "post a receive", error) : 0;
}

static int make_queue_pair(struct rdma_link *link, struct bh_error *error)
{
    int rc =
        bh_rdma_shelf_open(link->stock, link->member.id->verbs, link->node, &link->shelf, error);
    if (rc < 0)
        return rc;
    struct ibv_pd *domain = bh_rdma_shelf_domain(link->shelf);
    void *memory = mmap(NULL, sizeof *link->messages, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return bh_rdma_failure(errno, "map a buffer", error);
    madvise(memory, sizeof *link->messages, MADV_DONTFORK);
    link->messages = memory;
    link->region = ibv_reg_mr(domain, memory, sizeof *link->messages, IBV_ACCESS_LOCAL_WRITE);
    if (!link->region)
        return bh_rdma_failure(errno, "register a buffer", error);

    /* No query says how much a device takes inline, so this asks for a request, then for none. */
    for (int inlines = 1; inlines >= 0 && !link->member.queue; inlines--) {
        struct ibv_qp_init_attr wanted = {
            .cap = {SEND_DEPTH, RECEIVES, 1, 1, inlines ? sizeof(struct bh_wire_request) : 0}};
        link->inlines = inlines;
        rc = bh_rdma_hub_seat(link->hub, &link->member, domain, &wanted, 0, error);
    }
    return rc < 0 ? rc : post_receives(link, error);
}

static int knock(struct rdma_link *link, struct bh_error *error)
{
    struct ibv_device_attr limits;
    int rc = bh_rdma_query(link->member.id, &limits, error);
    if (rc == 0)
        rc = make_queue_pair(link, error);
    if (rc < 0)
        return rc;
    struct bh_wire_rdma_knock knock = {.magic = htole32(BH_WIRE_MAGIC)};
    struct rdma_conn_param offer = {
        .private_data = &knock,
        .private_data_len = sizeof knock,
        .responder_resources = MIN(limits.max_qp_rd_atom, BH_RDMA_MAX_READS),
        .flow_control = 1,
        .retry_count = RETRIES,
        .rnr_retry_count = RETRIES,
    };
    return rdma_connect(link->member.id, &offer) ? bh_rdma_failure(errno, "connect", error) : 0;
}

/* Private data arrives padded, so its length says only that there is enough. */
static int take_welcome(struct rdma_link *link, const struct rdma_conn_param *answer,
                        struct bh_error *error)
{
    if (answer->private_data && answer->private_data_len >= sizeof link->welcome)
        memcpy(&link->welcome, answer->private_data, sizeof link->welcome);
    int rc = bh_link_take_hello(&link->base, &link->welcome.hello, link->node, error);
    link->credits = MIN(le32toh(link->welcome.credits), CREDITS);
    if (rc == 0 && link->credits == 0)
        return bh_fail(error, -EPROTO, "it grants no credits");
    link->deadline_ms = 0;
    return rc;
}

static int take_event(struct rdma_link *link, const struct rdma_cm_event *event,
                      struct bh_error *error)
{
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        link->deadline_ms = bh_now_ms() + STEP_MS;
        return rdma_resolve_route(event->id, RESOLVE_MS)
                   ? bh_rdma_failure(errno, "find a route", error)
                   : 0;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        link->deadline_ms = bh_now_ms() + STEP_MS;
        return knock(link, error);
    case RDMA_CM_EVENT_ESTABLISHED:
        return take_welcome(link, &event->param.conn, error);
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return bh_fail(error, -EHOSTUNREACH, "no RDMA device of this host has a route to it");
    case RDMA_CM_EVENT_REJECTED:
        return bh_fail(error, -ECONNREFUSED, "%s",
                       event->status == NO_LISTENER ? "nothing listens for RDMA there"
                                                    : "it refused the RDMA connection");
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        return bh_fail(error, -EHOSTUNREACH, "it does not answer over RDMA");
    case RDMA_CM_EVENT_DISCONNECTED:
        return bh_fail(error, -ECONNRESET, "it closed the connection");
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return bh_fail(error, -ECONNRESET, "this host's RDMA device changed");
    default:
        return 0;
    }
}

static void on_event(struct bh_rdma_member *member, const struct rdma_cm_event *event)
{
    struct rdma_link *link = link_of(member);
    link->stirred = true;
    if (!link->failure)
        link->failure = take_event(link, event, &link->cause);
}

static void on_completion(struct bh_rdma_member *member, const struct ibv_wc *completion)
{
    struct rdma_link *link = link_of(member);
    link->stirred = true;
    if (link->failure)
        return;
    if (completion->status != IBV_WC_SUCCESS)
        link->failure = bh_fail(&link->cause, -ECONNRESET, "its queue pair failed: %s",
                                ibv_wc_status_str(completion->status));
    else if (completion->opcode == IBV_WC_SEND)
        link->sends_retired = completion->wr_id;
    else if (completion->opcode == IBV_WC_RECV &&
             completion->byte_len == sizeof(struct bh_wire_reply))
        link->replies++;
    else
        link->failure = bh_fail(&link->cause, -EPROTO, "it sent a malformed reply");
}

/* The node keeps the key, so a body is checked only after it has been copied out of its reach. */
static bool take_reply(struct rdma_link *link, const struct bh_wire_reply *reply, GQueue *done)
{
    if (!link->owes_receipt && bh_link_take_notice(&link->base, reply)) {
        link->owes_receipt = true;
        link->base.moved_bytes += sizeof *reply;
        return true;
    }
    struct flight *flight = link->flights;
    while (flight < link->flights + CREDITS &&
           !(flight->transfer && flight->transfer->request.sequence == reply->sequence))
        flight++;
    if (flight == link->flights + CREDITS || !bh_transfer_take_reply(flight->transfer, reply))
        return false;
    struct bh_transfer *transfer = g_steal_pointer(&flight->transfer);
    size_t units = le32toh(reply->unit_count);
    if (units) {
        memcpy(transfer->checksums, flight->buffer.body, units * sizeof(__le32));
        memcpy(transfer->units, flight->buffer.body + units * sizeof(__le32),
               units * BH_UNIT_BYTES);
    }
    bh_rdma_shelf_give(link->shelf, &flight->buffer);
    link->in_flight--;
    link->base.moved_bytes += sizeof *reply + le32toh(transfer->request.buffer_bytes);
    g_queue_push_tail_link(done, &transfer->entry);
    return true;
}

/* Gives the first unsent transfer a buffer and a sequence, and returns its signed request. */
static int board(struct rdma_link *link, struct bh_wire_request **request, struct bh_error *error)
{
    struct bh_transfer *transfer = link->unsent.head->data;
    struct flight *flight = link->flights;
    while (flight->transfer)
        flight++;
    uint32_t units = le32toh(transfer->request.unit_count);
    int rc = bh_rdma_shelf_take(link->shelf, units, !link->in_flight, &flight->buffer, error);
    if (rc < 0)
        return rc;
    flight->transfer = bh_transfer_pop(&link->unsent);
    link->in_flight++;
    if (transfer->request.op == BH_WIRE_WRITE) {
        memcpy(flight->buffer.body, transfer->checksums, units * sizeof(__le32));
        memcpy(flight->buffer.body + units * sizeof(__le32), transfer->units,
               (size_t)units * BH_UNIT_BYTES);
    }
    *request = &link->messages->requests[link->sends++ % SEND_DEPTH];
    transfer->request.version = htole16(link->base.version);
    transfer->request.sequence = htole64(++link->sequence);
    transfer->request.buffer_address = htole64((uintptr_t)flight->buffer.body);
    transfer->request.buffer_key = htole32(flight->buffer.key);
    transfer->request.buffer_bytes = htole32(BH_WIRE_BODY_BYTES(units));
    bh_request_sign(&transfer->request, link->welcome.hello.nonce, transfer->secret);
    **request = transfer->request;
    return 0;
}

static unsigned signal_flag(const struct rdma_link *link)
{
    return link->sends % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED;
}

static int post_sends(struct rdma_link *link, struct ibv_send_wr *work, struct bh_error *error)
{
    struct ibv_send_wr *refused;
    int code = ibv_post_send(link->member.id->qp, work, &refused);
    return code ? bh_fail(error, -ECONNRESET, "its queue pair failed: %s", g_strerror(code)) : 0;
}

/* Only once the notice's receive is posted again. */
static int send_receipt(struct rdma_link *link, struct bh_error *error)
{
    if (!link->owes_receipt || link->sends - link->sends_retired == SEND_DEPTH)
        return 0;
    link->owes_receipt = false;
    link->sends++;
    struct ibv_send_wr work = {
        .wr_id = link->sends, .opcode = IBV_WR_SEND, .send_flags = signal_flag(link)};
    return post_sends(link, &work, error);
}

static int send_requests(struct rdma_link *link, struct bh_error *error)
{
    struct ibv_sge pieces[CREDITS];
    struct ibv_send_wr work[CREDITS];
    size_t count = 0;
    for (; link->unsent.head && link->in_flight < link->credits &&
           link->sends - link->sends_retired < SEND_DEPTH;
         count++) {
        struct bh_wire_request *request;
        int rc = board(link, &request, error);
        if (rc < 0 && !link->in_flight)
            return rc;
        if (rc < 0)
            break;
        pieces[count] = (struct ibv_sge){(uintptr_t)request, sizeof *request, link->region->lkey};
        work[count] = (struct ibv_send_wr){
            .wr_id = link->sends,
            .sg_list = &pieces[count],
            .num_sge = 1,
            .opcode = IBV_WR_SEND,
            .send_flags = (link->inlines ? IBV_SEND_INLINE : 0) | signal_flag(link),
        };
        if (count)
            work[count - 1].next = &work[count];
    }
    return count ? post_sends(link, work, error) : 0;
}

static int rdma_progress(struct bh_link *base, short revents, GQueue *done, struct bh_error *error)
{
    struct rdma_link *link = (struct rdma_link *)base;
    if (revents || (link->deadline_ms && bh_now_ms() >= link->deadline_ms))
        bh_rdma_hub_serve(link->hub);
    link->stirred = false;
    for (; base->greeted && link->replies_taken < link->replies; link->replies_taken++)
        if (!take_reply(link, &link->messages->replies[link->replies_taken % RECEIVES], done))
            return bh_fail(error, -EPROTO, "it sent a malformed reply");
    if (link->failure)
        return bh_fail(error, link->failure, "%s", link->cause.text);
    if (link->deadline_ms)
        return bh_now_ms() < link->deadline_ms
                   ? 0
                   : bh_fail(error, -EHOSTUNREACH, "it does not answer over RDMA");
    if (link->replies_taken < link->replies)
        return bh_fail(error, -EPROTO, "it sent a reply to no request");
    base->greeted = true;
    int rc = post_receives(link, error) ?: send_receipt(link, error);
    return rc < 0 ? rc : send_requests(link, error);
}

static bool rdma_look(struct bh_link *base, bool sleeping)
{
    struct rdma_link *link = (struct rdma_link *)base;
    return bh_rdma_hub_look(link->hub, sleeping) || link->stirred;
}

static void rdma_submit(struct bh_link *base, struct bh_transfer *transfer)
{
    g_queue_push_tail_link(&((struct rdma_link *)base)->unsent, &transfer->entry);
}

static struct pollfd rdma_poll_for(const struct bh_link *base)
{
    return (struct pollfd){bh_rdma_hub_fd(((const struct rdma_link *)base)->hub), POLLIN, 0};
}

/* A late write would land in an abandoned buffer, so none goes back before the queue pair is gone.
 */
static void rdma_close(struct bh_link *base, GQueue *unanswered)
{
    struct rdma_link *link = (struct rdma_link *)base;
    link->failure = -ECANCELED;
    bool gone = bh_rdma_hub_unseat(link->hub, &link->member);
    for (struct flight *flight = link->flights; flight < link->flights + CREDITS; flight++) {
        if (flight->transfer)
            g_queue_push_tail_link(unanswered, &flight->transfer->entry);
        if (flight->transfer && gone)
            bh_rdma_shelf_give(link->shelf, &flight->buffer);
    }
    while (link->unsent.head)
        g_queue_push_tail_link(unanswered, g_queue_pop_head_link(&link->unsent));
    if (!gone)
        return;
    if (link->region)
        ibv_dereg_mr(link->region);
    if (link->messages)
        munmap(link->messages, sizeof *link->messages);
    if (link->shelf)
        bh_rdma_shelf_close(link->shelf);
    if (link->member.id)
        rdma_destroy_id(link->member.id); /* which tells the node */
    bh_rdma_hub_unref(link->hub);
    g_free(link);
}

static int resolve(struct rdma_link *link, const struct bh_dial *dial, struct bh_error *error)
{
    struct sockaddr_storage peer;
    socklen_t peer_bytes;
    int rc = bh_address_resolve(dial->address, &peer, &peer_bytes, error);
    if (rc < 0)
        return rc;
    struct bh_rdma_member *member = &link->member;
    if (rdma_create_id(bh_rdma_hub_channel(link->hub), &member->id, member, RDMA_PS_TCP) != 0)
        return bh_rdma_failure(errno, "make an endpoint", error);
    rc = bh_rdma_set_traffic_class(member->id, dial->traffic_class, error);
    if (rc == 0 && rdma_resolve_addr(member->id, (struct sockaddr *)dial->source,
                                     (struct sockaddr *)&peer, RESOLVE_MS) != 0)
        rc = bh_fail(error, -EHOSTUNREACH, "no RDMA device of this host has a route to it");
    return rc;
}

static int rdma_dial(const struct bh_dial *dial, struct bh_link **link, struct bh_error *error)
{
    struct bh_rdma_hub *hub = NULL;
    if (dial->sibling && dial->sibling->transport == &bh_rdma_transport)
        hub = bh_rdma_hub_ref(((struct rdma_link *)dial->sibling)->hub);
    int rc = hub ? 0 : bh_rdma_hub_new(QUEUE_ENTRIES, &hub, error);
    if (rc < 0)
        return rc;
    struct rdma_link *made = g_new(struct rdma_link, 1);
    *made = (struct rdma_link){.base.transport = &bh_rdma_transport,
                               .member = {.on_event = on_event, .on_completion = on_completion},
                               .hub = hub,
                               .stock = dial->stock,
                               .node = dial->node,
                               .deadline_ms = bh_now_ms() + STEP_MS};
    rc = resolve(made, dial, error);
    if (rc < 0)
        rdma_close(&made->base, &(GQueue)G_QUEUE_INIT);
    else
        *link = &made->base;
    return rc;
}

const struct bh_transport bh_rdma_transport = {
    .connect = rdma_dial,
    .submit = rdma_submit,
    .progress = rdma_progress,
    .look = rdma_look,
    .poll_for = rdma_poll_for,
    .close = rdma_close,
};
