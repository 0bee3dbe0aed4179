/*
 * Completions only note what happened. `advance` acts on it at the end of the turn, and posts all
 * that is ready as one list. Work is numbered, and a send queue completes in order, so one
 * completion retires all the work before it.
 */
#include "server/net/rdma_connection.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/net/guest.h"
#include "server/net/rdma_dock.h"
#include "server/request.h"

#include <endian.h>

#define CREDITS BH_WIRE_RDMA_MAX_CREDITS
#define SEND_DEPTH BH_RDMA_MIN_QUEUE_DEPTH
#define SIGNAL_EVERY 16
#define SEND_MARK (UINT64_C(1) << 63) /* in a wr_id: this is no receive */
#define RETRY_FOREVER 7               /* the client's, when the shared receive queue is empty */
#define RETRY_WAIT 12                 /* 0.64 ms between those; librdmacm's default means 655 ms */
#define LINGER_MS 1000

struct connection {
    struct bh_guest guest;
    struct bh_rdma_member member;
    struct bh_rdma_port *port;
    atomic_bool quiet; /* the listener's thread sets it */
    uint64_t closed_ms;
    uint64_t heard_ms;

    /* Two rings, and counts since it was opened. `received - replied` is at most CREDITS. */
    struct bh_wire_request inbox[CREDITS];
    uint64_t received, admitted, replied;
    struct bh_wire_reply notices[CREDITS]; /* replies without a body */
    uint64_t noticed, notices_posted;
    struct bh_wire_reply held;
    bool awaits_receipt; /* for that; the client has only one receive to spare */

    /* Jobs: WRITEs that need their body, those that have finished, and those with work posted. */
    GQueue hungry, finished, posted;
    uint64_t work_posted, work_signalled, work_retired;
    bool probe_wanted;
    uint64_t waiting_since_ms; /* for the next completion; 0 if none is due */
};

struct batch {
    struct ibv_send_wr work[SEND_DEPTH];
    struct ibv_sge pieces[SEND_DEPTH];
    size_t count;
};

static void push(GQueue *queue, struct bh_job *job)
{
    job->reply.link = (GList){.data = job};
    g_queue_push_tail_link(queue, &job->reply.link);
}

static struct bh_job *pop(GQueue *queue)
{
    GList *link = g_queue_pop_head_link(queue);
    return link ? link->data : NULL;
}

static void on_event(struct bh_rdma_member *member, const struct rdma_cm_event *event)
{
    if (event->event != RDMA_CM_EVENT_ESTABLISHED)
        bh_guest_close(&BH_OWNER(member, struct connection, member)->guest);
}

static void take_request(struct connection *connection, const struct ibv_wc *completion,
                         const struct bh_wire_request *request)
{
    if (completion->opcode == IBV_WC_RECV && completion->byte_len == 0 &&
        connection->awaits_receipt)
        connection->awaits_receipt = false;
    else if (completion->opcode != IBV_WC_RECV || completion->byte_len != sizeof *request)
        bh_guest_expel(&connection->guest, "a request had the wrong length");
    else if (connection->received - connection->replied == CREDITS)
        bh_guest_expel(&connection->guest, "it sent more requests than it had credits");
    else
        connection->inbox[connection->received++ % CREDITS] = *request;
}

static void on_completion(struct bh_rdma_member *member, const struct ibv_wc *completion)
{
    struct connection *connection = BH_OWNER(member, struct connection, member);
    struct bh_guest *guest = &connection->guest;
    bool sent = completion->wr_id & SEND_MARK;
    const struct bh_wire_request *request =
        sent ? NULL : bh_rdma_port_take(connection->port, completion->wr_id);
    connection->heard_ms = bh_now_ms();
    if (sent) {
        connection->work_retired = completion->wr_id & ~SEND_MARK;
        connection->waiting_since_ms =
            connection->work_retired < connection->work_signalled ? connection->heard_ms : 0;
    }
    if (completion->status == IBV_WC_REM_ACCESS_ERR)
        bh_guest_expel(guest, "a request's key did not open its buffer");
    else if (completion->status == IBV_WC_LOC_LEN_ERR)
        bh_guest_expel(guest, "a request had the wrong length");
    else if (completion->status != IBV_WC_SUCCESS)
        bh_guest_close(guest); /* a client that abandons a request looks like this too */
    else if (request && !guest->closed)
        take_request(connection, completion, request);
    bh_guest_wake(guest);
}

static void on_finished(struct bh_guest *guest, struct bh_job *job)
{
    push(&BH_OWNER(guest, struct connection, guest)->finished, job);
}

static void retire(struct connection *connection)
{
    struct bh_guest *guest = &connection->guest;
    for (struct bh_job *job; (job = g_queue_peek_head(&connection->posted)) &&
                             job->ticket <= connection->work_retired;) {
        pop(&connection->posted);
        if (job->request.op == BH_WIRE_WRITE && !guest->closed)
            bh_guest_start(guest, job);
        else
            bh_guest_give_back(guest, job);
    }
}

static void notice(struct connection *connection, const struct bh_wire_request *request,
                   enum bh_wire_status status)
{
    connection->notices[connection->noticed++ % CREDITS] = bh_job_reply(request, status);
}

static void admit(struct connection *connection)
{
    struct bh_guest *guest = &connection->guest;
    while (!guest->closed) {
        struct bh_job *job = g_steal_pointer(&guest->job);
        if (job && job->request.op == BH_WIRE_WRITE)
            push(&connection->hungry, job);
        else if (job)
            bh_guest_start(guest, job);
        if (connection->admitted == connection->received || !bh_guest_has_room(guest))
            return;
        guest->request = connection->inbox[connection->admitted++ % CREDITS];
        int verdict = bh_guest_admit(guest);
        if (verdict > 0)
            notice(connection, &guest->request, verdict);
    }
}

static bool has_room(const struct connection *connection, uint32_t work)
{
    return connection->work_posted - connection->work_retired + work <= SEND_DEPTH;
}

static struct ibv_send_wr *add_work(struct connection *connection, struct batch *batch,
                                    enum ibv_wr_opcode opcode, const void *data, uint32_t length)
{
    size_t index = batch->count++;
    batch->pieces[index] = (struct ibv_sge){.addr = (uintptr_t)data, .length = length};
    batch->work[index] = (struct ibv_send_wr){
        .wr_id = ++connection->work_posted | SEND_MARK,
        .sg_list = &batch->pieces[index],
        .num_sge = length > 0, /* a piece of length 0 means 2 GiB to some devices */
        .opcode = opcode,
        .send_flags = opcode == IBV_WR_SEND ? IBV_SEND_INLINE : 0,
    };
    if (index > 0)
        batch->work[index - 1].next = &batch->work[index];
    connection->replied += opcode == IBV_WR_SEND && data != &connection->held;
    return &batch->work[index];
}

static struct ibv_send_wr *add_body(struct connection *connection, struct batch *batch,
                                    enum ibv_wr_opcode opcode, struct bh_job *job)
{
    struct ibv_send_wr *work =
        add_work(connection, batch, opcode, bh_job_body(job), le32toh(job->request.buffer_bytes));
    work->sg_list->lkey = bh_rdma_port_key(connection->port, job);
    work->wr.rdma.remote_addr = le64toh(job->request.buffer_address);
    work->wr.rdma.rkey = le32toh(job->request.buffer_key);
    job->ticket = connection->work_posted;
    push(&connection->posted, job);
    return work;
}

static void ask_signal(struct connection *connection, struct ibv_send_wr *work)
{
    work->send_flags |= IBV_SEND_SIGNALED;
    connection->work_signalled = work->wr_id & ~SEND_MARK;
    if (!connection->waiting_since_ms)
        connection->waiting_since_ms = bh_now_ms();
    bh_loop_watch(connection->guest.loop);
}

/* A notice that cannot go now is dropped, since another is due soon. */
static void say_held(struct connection *connection, struct batch *batch)
{
    if (connection->guest.owes_held && !connection->awaits_receipt && has_room(connection, 1)) {
        connection->held = bh_job_held_notice(&connection->guest.request);
        add_work(connection, batch, IBV_WR_SEND, &connection->held, sizeof connection->held);
        connection->awaits_receipt = true;
    }
    connection->guest.owes_held = false;
}

/* Replies come first, since work behind a READ waits whenever too many of those are under way. */
static void gather(struct connection *connection, struct batch *batch)
{
    struct ibv_send_wr *last_reply = NULL;
    for (struct bh_job *job; has_room(connection, 2) && (job = pop(&connection->finished));) {
        if (job->reply.length_bytes == sizeof(struct bh_wire_reply)) {
            notice(connection, &job->request, job->status);
            bh_guest_give_back(&connection->guest, job);
            bh_guest_wake(&connection->guest); /* it may have room again */
            continue;
        }
        add_body(connection, batch, IBV_WR_RDMA_WRITE, job);
        last_reply =
            add_work(connection, batch, IBV_WR_SEND, job->reply.data, sizeof(struct bh_wire_reply));
    }
    if (last_reply)
        ask_signal(connection, last_reply);
    while (has_room(connection, 1) && connection->notices_posted < connection->noticed)
        add_work(connection, batch, IBV_WR_SEND,
                 &connection->notices[connection->notices_posted++ % CREDITS],
                 sizeof(struct bh_wire_reply));
    for (struct bh_job *job; has_room(connection, 1) && (job = pop(&connection->hungry));)
        ask_signal(connection, add_body(connection, batch, IBV_WR_RDMA_READ, job));
    /* A write of nothing needs no key, and only a live queue pair acknowledges it. */
    if (connection->probe_wanted && has_room(connection, 1))
        ask_signal(connection, add_work(connection, batch, IBV_WR_RDMA_WRITE, NULL, 0));
    connection->probe_wanted = false;
    if (batch->count > 0 && connection->work_posted - connection->work_signalled >= SIGNAL_EVERY)
        ask_signal(connection, &batch->work[batch->count - 1]);
}

static void post(struct connection *connection)
{
    struct batch batch;
    batch.count = 0;
    say_held(connection, &batch);
    gather(connection, &batch);
    struct ibv_send_wr *refused;
    if (batch.count > 0 && ibv_post_send(connection->member.id->qp, batch.work, &refused) != 0)
        bh_guest_close(&connection->guest);
}

/* It also puts the queue pair in error, which flushes the work that is posted. */
static void hang_up(struct bh_guest *guest)
{
    struct connection *connection = BH_OWNER(guest, struct connection, guest);
    connection->closed_ms = bh_now_ms();
    if (connection->member.queue)
        rdma_disconnect(connection->member.id);
    bh_loop_watch(guest->loop);
}

/*
 * A queue pair that is destroyed too soon takes with it the shared receives that it has drawn. Not
 * every driver says when the last one has completed, so there is a time limit too.
 */
static bool lingers(const struct connection *connection, uint64_t now_ms)
{
    return connection->member.queue && !connection->quiet && !connection->guest.loop->stopping &&
           now_ms < connection->closed_ms + LINGER_MS;
}

static void dismantle(struct connection *connection)
{
    struct bh_guest *guest = &connection->guest;
    if (guest->job)
        bh_guest_give_back(guest, g_steal_pointer(&guest->job));
    for (struct bh_job *job;
         (job = pop(&connection->hungry)) || (job = pop(&connection->finished));)
        bh_guest_give_back(guest, job);
    if (lingers(connection, bh_now_ms()))
        return;

    /* Else the device might yet write into a buffer that holds another client's shard. */
    bh_assert(bh_rdma_hub_unseat(bh_rdma_dock_hub(guest->loop->dock), &connection->member));
    connection->work_retired = connection->work_posted;
    retire(connection);
    if (!bh_guest_is_idle(guest))
        return;
    rdma_destroy_id(connection->member.id);
    bh_guest_leave(guest);
    g_free(connection);
}

static void advance(struct bh_guest *guest)
{
    struct connection *connection = BH_OWNER(guest, struct connection, guest);
    retire(connection);
    admit(connection);
    if (guest->closed)
        dismantle(connection);
    else
        post(connection);
}

static bool inspect(struct bh_guest *guest, uint64_t now_ms)
{
    struct connection *connection = BH_OWNER(guest, struct connection, guest);
    if (guest->closed) {
        bh_guest_wake(guest);
        return connection->member.queue != NULL;
    }
    if (!connection->waiting_since_ms &&
        now_ms >= connection->heard_ms + guest->loop->limits->keepalive_ms) {
        connection->probe_wanted = true;
        bh_guest_wake(guest);
    }
    return bh_guest_inspect(guest, connection->waiting_since_ms, now_ms);
}

static bool has_given_up(struct rdma_cm_id *id)
{
    int mask;
    return rdma_init_qp_attr(id, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, &mask) != 0;
}

static int accept_arrival(struct connection *connection, uint8_t reads, struct bh_wire_hello hello,
                          struct bh_error *error)
{
    struct bh_rdma_dock *dock = connection->guest.loop->dock;
    struct rdma_cm_id *id = connection->member.id;
    int rc = bh_rdma_dock_port(dock, id->verbs, &connection->port, error);
    if (rc < 0)
        return rc;
    const struct bh_rdma_port *port = connection->port;
    struct ibv_qp_init_attr wanted = {
        .qp_context = &connection->quiet,
        .srq = port->receives,
        .cap = {.max_send_wr = SEND_DEPTH,
                .max_send_sge = 1,
                .max_inline_data = sizeof(struct bh_wire_reply)},
    };
    if (rdma_migrate_id(id, bh_rdma_hub_channel(bh_rdma_dock_hub(dock))) != 0)
        return bh_rdma_failure(errno, "hand a connection to its thread", error);
    rc = bh_rdma_hub_seat(bh_rdma_dock_hub(dock), &connection->member, port->domain, &wanted,
                          port->receive_count, error);
    if (rc < 0)
        return has_given_up(id) ? -ECONNABORTED : rc;

    struct bh_wire_rdma_welcome welcome = {.hello = hello, .credits = htole32(CREDITS)};
    struct rdma_conn_param answer = {
        .private_data = &welcome,
        .private_data_len = sizeof welcome,
        .initiator_depth = MIN(reads, MIN(port->limits.max_qp_init_rd_atom, BH_RDMA_MAX_READS)),
        .rnr_retry_count = RETRY_FOREVER,
    };
    if (rdma_accept(id, &answer) != 0)
        return -ECONNABORTED; /* the client has given up */
    /* Only a matter of speed, so a device may refuse it. */
    ibv_modify_qp(id->qp,
                  &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .min_rnr_timer = RETRY_WAIT},
                  IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER);
    return 0;
}

void bh_rdma_connection_open(struct bh_loop *loop, struct bh_rdma_arrival arrival)
{
    static const struct bh_guest_kind kind = {BH_SERVICE_RDMA, advance, inspect, hang_up,
                                              on_finished};
    struct connection *connection = g_new0(struct connection, 1);
    connection->member = (struct bh_rdma_member){
        .on_event = on_event, .on_completion = on_completion, .id = arrival.id};
    connection->guest.session.local = arrival.id->route.addr.src_storage;
    connection->guest.session.remote = arrival.id->route.addr.dst_storage;
    connection->heard_ms = bh_now_ms();
    arrival.id->context = &connection->member;
    struct bh_wire_hello hello = bh_guest_enter(&connection->guest, &kind, loop);
    bh_rdma_dock_patrol(loop->dock);

    struct bh_error error;
    int rc = accept_arrival(connection, arrival.reads, hello, &error);
    if (rc < 0 && rc != -ECONNABORTED && bh_loop_may_complain(loop))
        bh_log_warning("refusing a connection: %s", error.text);
    if (rc < 0) {
        rdma_reject(arrival.id, NULL, 0);
        bh_guest_close(&connection->guest);
    }
}
