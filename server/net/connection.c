/*
 * Completions only note what happened. `advance` acts on it at the end of the turn, so replies
 * that finished together leave together, and only `advance` ever frees a connection.
 */
#include "server/net/connection.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/request.h"

#include <endian.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <sys/socket.h>
#include <unistd.h>

#define INBOX_BYTES 8192 /* a one-unit write, or 46 reads, in one receive */
#define JOBS_MAX 64
#define LONE_REQUESTS 8 /* before the loop polls for the next */
#define SEND_PIECES_MAX 32
#define SEND_BYTES_ENOUGH (512 << 10)

enum phase {
    AWAIT_HEADER,
    AWAIT_JOB,
    AWAIT_BODY, /* into the job; without one, it is read and thrown away */
};

struct connection {
    struct bh_guest guest;
    struct bh_loop *loop;
    int fd;
    bool closed;
    uint64_t opened_ms;
    struct bh_session session;
    struct bh_deferred advance;
    uint32_t jobs;          /* taken from the pool */
    uint32_t lone_requests; /* in a row, that came when it had no job */
    uint32_t job_units;     /* the room in them */

    enum phase phase;
    struct bh_wire_request request;
    enum bh_wire_status verdict;
    struct bh_target *target;
    struct bh_pool_waiter waiter;
    struct bh_job *job;
    size_t body_done_bytes;
    uint64_t body_since_ms;
    bool receiving;
    struct bh_completion received;

    /* A hello or a refusal. They take nothing from the pool, so neither can a stranger. */
    union {
        struct bh_wire_hello hello;
        struct bh_wire_reply refusal;
    };
    struct bh_outgoing notice;

    GQueue outgoing;
    bool sending;
    uint64_t sending_since_ms; /* 0 between batches */
    struct bh_completion sent;
    struct msghdr message;
    struct iovec pieces[SEND_PIECES_MAX];

    size_t inbox_start;
    size_t inbox_end;
    uint8_t inbox[INBOX_BYTES];
};

static void wake(struct connection *connection)
{
    bh_ring_defer(&connection->loop->ring, &connection->advance);
}

static void hang_up(struct connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = true;
    bh_pool_cancel(&connection->waiter);
    shutdown(connection->fd, SHUT_RDWR); /* ends the receive and the send under way */
    wake(connection);
}

static void expel(struct connection *connection, const char *offence)
{
    if (bh_loop_may_complain(connection->loop)) {
        struct sockaddr_storage address;
        socklen_t length = sizeof address;
        char host[NI_MAXHOST] = "a client";
        if (getpeername(connection->fd, (struct sockaddr *)&address, &length) == 0)
            getnameinfo((struct sockaddr *)&address, length, host, sizeof host, NULL, 0,
                        NI_NUMERICHOST);
        bh_log_warning("closed a connection from %s: %s", host, offence);
    }
    hang_up(connection);
}

static void give_back(struct connection *connection, struct bh_job *job)
{
    connection->jobs--;
    connection->job_units -= job->capacity_units;
    bh_pool_return(connection->loop->pool, job);
}

static void enqueue(struct connection *connection, struct bh_outgoing *outgoing)
{
    outgoing->link = (GList){.data = outgoing};
    g_queue_push_tail_link(&connection->outgoing, &outgoing->link);
    wake(connection);
}

static void dequeue(struct connection *connection)
{
    struct bh_outgoing *outgoing = g_queue_pop_head_link(&connection->outgoing)->data;
    outgoing->length_bytes = 0;
    if (outgoing != &connection->notice)
        give_back(connection, BH_OWNER(outgoing, struct bh_job, reply));
}

static void on_sent(struct bh_completion *completion, int result)
{
    struct connection *connection = BH_OWNER(completion, struct connection, sent);
    connection->sending = false;
    if (result <= 0)
        hang_up(connection);
    for (size_t left = MAX(result, 0); left > 0;) {
        struct bh_outgoing *outgoing = g_queue_peek_head(&connection->outgoing);
        size_t part = MIN(left, outgoing->length_bytes);
        left -= part;
        outgoing->data += part;
        outgoing->length_bytes -= part;
        if (outgoing->length_bytes == 0) {
            dequeue(connection);
            connection->sending_since_ms = 0;
        }
    }
    wake(connection);
}

static void send_replies(struct connection *connection)
{
    if (connection->sending || connection->outgoing.length == 0)
        return;
    size_t count = 0;
    size_t total_bytes = 0;
    for (GList *link = connection->outgoing.head;
         link && count < SEND_PIECES_MAX && total_bytes < SEND_BYTES_ENOUGH; link = link->next) {
        const struct bh_outgoing *outgoing = link->data;
        connection->pieces[count++] =
            (struct iovec){(void *)outgoing->data, outgoing->length_bytes};
        total_bytes += outgoing->length_bytes;
    }
    connection->message = (struct msghdr){.msg_iov = connection->pieces, .msg_iovlen = count};
    io_uring_prep_sendmsg(bh_ring_entry(&connection->loop->ring, &connection->sent), connection->fd,
                          &connection->message, MSG_NOSIGNAL | MSG_WAITALL);
    connection->sending = true;
    if (connection->sending_since_ms == 0)
        connection->sending_since_ms = bh_now_ms();
    bh_loop_watch(connection->loop);
}

static void on_received(struct bh_completion *completion, int result)
{
    struct connection *connection = BH_OWNER(completion, struct connection, received);
    connection->receiving = false;
    if (result <= 0)
        hang_up(connection);
    else if (connection->job)
        connection->body_done_bytes += result;
    else
        connection->inbox_end += result;
    wake(connection);
}

static void receive(struct connection *connection, void *place, size_t length_bytes, int flags)
{
    io_uring_prep_recv(bh_ring_entry(&connection->loop->ring, &connection->received),
                       connection->fd, place, length_bytes, flags);
    connection->receiving = true;
}

static void fill_inbox(struct connection *connection)
{
    size_t kept = connection->inbox_end - connection->inbox_start;
    memmove(connection->inbox, connection->inbox + connection->inbox_start, kept);
    connection->inbox_start = 0;
    connection->inbox_end = kept;
    receive(connection, connection->inbox + kept, INBOX_BYTES - kept, 0);
}

static void on_finished(struct bh_job *job)
{
    struct connection *connection = job->context;
    if (job->status == BH_WIRE_NOT_YET)
        bh_service_doubt(connection->loop->service);
    enqueue(connection, &job->reply);
}

static void on_granted(struct bh_pool_waiter *waiter, struct bh_job *job)
{
    struct connection *connection = BH_OWNER(waiter, struct connection, waiter);
    job->request = connection->request;
    job->finished = on_finished;
    job->context = connection;
    connection->job = job;
    connection->jobs++;
    connection->job_units += job->capacity_units;
    connection->phase = AWAIT_BODY;
    wake(connection);
}

/* One connection gets a third of its loop's memory at most, but always one request. */
static bool has_room(const struct connection *connection)
{
    uint32_t share_units = connection->loop->limits->large_buffers * BH_SHARD_MAX_UNITS / 3;
    return connection->notice.length_bytes == 0 && connection->jobs < JOBS_MAX &&
           connection->job_units <= share_units;
}

/* A client that sends ahead does not wait for each reply, and may need the core more. */
static void choose_to_poll(struct connection *connection)
{
    connection->lone_requests = connection->jobs ? 0 : connection->lone_requests + 1;
    connection->loop->ring.polls =
        connection->lone_requests >= LONE_REQUESTS &&
        le32toh(connection->request.unit_count) <= BH_SPIN_MAX_BYTES / BH_UNIT_BYTES;
}

/* Here and in take_body: returns whether there may be more to do at once. */
static bool take_header(struct connection *connection)
{
    struct bh_wire_request *request = &connection->request;
    if (connection->inbox_end - connection->inbox_start < sizeof *request) {
        fill_inbox(connection);
        return false;
    }
    if (!has_room(connection))
        return false;
    memcpy(request, connection->inbox + connection->inbox_start, sizeof *request);
    connection->inbox_start += sizeof *request;

    int verdict = bh_service_admit(connection->loop->service, &connection->session, request,
                                   &connection->target);
    if (verdict < 0) {
        expel(connection, verdict == -EACCES ? "a request was wrongly signed"
                                             : "a request was malformed or out of sequence");
        return false;
    }
    choose_to_poll(connection);
    connection->verdict = verdict;
    connection->body_done_bytes = 0;
    connection->body_since_ms = 0;
    connection->phase = verdict == BH_WIRE_OK ? AWAIT_JOB : AWAIT_BODY;
    if (verdict == BH_WIRE_OK)
        bh_pool_ask(connection->loop->pool, le32toh(request->unit_count), &connection->waiter);
    return true;
}

static bool take_body(struct connection *connection)
{
    size_t left = bh_request_body_bytes(&connection->request) - connection->body_done_bytes;
    size_t ready = MIN(left, connection->inbox_end - connection->inbox_start);
    uint8_t *place = NULL;
    if (connection->job) {
        place = bh_job_body(connection->job) + connection->body_done_bytes;
        memcpy(place, connection->inbox + connection->inbox_start, ready);
    }
    connection->inbox_start += ready;
    connection->body_done_bytes += ready;

    if (ready < left) {
        if (place)
            receive(connection, place + ready, left - ready, MSG_WAITALL);
        else
            fill_inbox(connection);
        if (connection->body_since_ms == 0)
            connection->body_since_ms = bh_now_ms();
        bh_loop_watch(connection->loop);
        return false;
    }

    connection->phase = AWAIT_HEADER;
    connection->body_since_ms = 0;
    if (connection->job) {
        bh_job_start(g_steal_pointer(&connection->job), connection->target,
                     &connection->loop->ring);
    } else {
        connection->refusal = bh_job_reply(&connection->request, connection->verdict);
        connection->notice.data = (const uint8_t *)&connection->refusal;
        connection->notice.length_bytes = sizeof connection->refusal;
        enqueue(connection, &connection->notice);
    }
    return true;
}

static void dismantle(struct connection *connection)
{
    if (!connection->receiving && connection->job)
        give_back(connection, g_steal_pointer(&connection->job));
    while (!connection->sending && connection->outgoing.length > 0)
        dequeue(connection);
    if (connection->receiving || connection->sending || connection->jobs > 0 ||
        connection->advance.link.data)
        return;

    bh_loop_leave(connection->loop, &connection->guest);
    close(connection->fd);
    sodium_memzero(&connection->session, sizeof connection->session);
    g_free(connection);
}

static void advance(struct bh_deferred *deferred)
{
    struct connection *connection = BH_OWNER(deferred, struct connection, advance);
    for (bool more = !connection->closed && !connection->receiving; more;) {
        if (connection->phase == AWAIT_HEADER)
            more = take_header(connection);
        else
            more = connection->phase == AWAIT_BODY && take_body(connection);
    }
    if (connection->closed)
        dismantle(connection);
    else
        send_replies(connection);
}

static bool inspect(struct bh_guest *guest, uint64_t now_ms)
{
    struct connection *connection = BH_OWNER(guest, struct connection, guest);
    if (connection->closed)
        return false;
    bool stranger = !connection->session.authenticated;
    uint64_t since_ms =
        MIN(connection->body_since_ms ? connection->body_since_ms : UINT64_MAX,
            connection->sending_since_ms ? connection->sending_since_ms : UINT64_MAX);
    bool holding = since_ms != UINT64_MAX;

    if (stranger && now_ms >= connection->opened_ms + connection->loop->limits->authenticate_ms)
        expel(connection, "it showed no valid capability in time");
    else if (holding && now_ms >= since_ms + bh_loop_patience_ms(connection->loop))
        expel(connection, "it stalled in the middle of a request or a reply");
    return !connection->closed && (stranger || holding);
}

static void close_guest(struct bh_guest *guest)
{
    hang_up(BH_OWNER(guest, struct connection, guest));
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

void bh_connection_open(struct bh_loop *loop, int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 10);

    struct connection *connection = g_new0(struct connection, 1);
    connection->guest.inspect = inspect;
    connection->guest.close = close_guest;
    connection->loop = loop;
    connection->fd = fd;
    connection->opened_ms = bh_now_ms();
    connection->advance.run = advance;
    connection->waiter.granted = on_granted;
    connection->received.done = on_received;
    connection->sent.done = on_sent;
    bh_loop_enter(loop, &connection->guest);

    connection->hello = bh_service_greet(loop->service, &connection->session);
    connection->notice.data = (const uint8_t *)&connection->hello;
    connection->notice.length_bytes = sizeof connection->hello;
    enqueue(connection, &connection->notice);
    bh_loop_watch(loop);
}
