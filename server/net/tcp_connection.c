/*
 * Completions only note what happened. `advance` acts on it at the end of the turn, so replies
 * that finished together leave together, and only `advance` ever frees a connection.
 */
#include "server/net/tcp_connection.h"

#include "common/clock.h"
#include "server/net/guest.h"
#include "server/request.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#define INBOX_BYTES 8192 /* a one-unit write, or 46 reads, in one receive */
#define SEND_PIECES_MAX 32
#define SEND_BYTES_ENOUGH (512 << 10)

enum phase {
    AWAIT_HEADER,

    AWAIT_BODY, /* into the job, once there is one; if refused, it is read and thrown away */
};

struct connection {
    struct bh_guest guest;
    int fd;

    enum phase phase;
    enum bh_wire_status verdict;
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
    struct bh_wire_reply held_reply;
    struct bh_outgoing held;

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

/* It ends the receive and the send under way. */
static void hang_up(struct bh_guest *guest)
{
    shutdown(BH_OWNER(guest, struct connection, guest)->fd, SHUT_RDWR);
}

static void enqueue(struct connection *connection, struct bh_outgoing *outgoing)
{
    outgoing->link = (GList){.data = outgoing};
    g_queue_push_tail_link(&connection->outgoing, &outgoing->link);
    bh_guest_wake(&connection->guest);
}

static void dequeue(struct connection *connection)
{
    struct bh_outgoing *outgoing = g_queue_pop_head_link(&connection->outgoing)->data;
    outgoing->length_bytes = 0;
    if (outgoing != &connection->notice && outgoing != &connection->held)
        bh_guest_give_back(&connection->guest, BH_OWNER(outgoing, struct bh_job, reply));
}

static void on_sent(struct bh_completion *completion, int result)
{
    struct connection *connection = BH_OWNER(completion, struct connection, sent);
    connection->sending = false;
    if (result <= 0)
        bh_guest_close(&connection->guest);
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
    bh_guest_wake(&connection->guest);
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
    io_uring_prep_sendmsg(bh_ring_entry(&connection->guest.loop->ring, &connection->sent),
                          connection->fd, &connection->message, MSG_NOSIGNAL | MSG_WAITALL);
    connection->sending = true;
    if (connection->sending_since_ms == 0)
        connection->sending_since_ms = bh_now_ms();
    bh_loop_watch(connection->guest.loop);
}

static void on_received(struct bh_completion *completion, int result)
{
    struct connection *connection = BH_OWNER(completion, struct connection, received);
    connection->receiving = false;
    if (result <= 0)
        bh_guest_close(&connection->guest);
    else if (connection->guest.job)
        connection->body_done_bytes += result;
    else
        connection->inbox_end += result;
    bh_guest_wake(&connection->guest);
}

static void receive(struct connection *connection, void *place, size_t length_bytes, int flags)
{
    io_uring_prep_recv(bh_ring_entry(&connection->guest.loop->ring, &connection->received),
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

static void on_finished(struct bh_guest *guest, struct bh_job *job)
{
    enqueue(BH_OWNER(guest, struct connection, guest), &job->reply);
}

/* Here and in take_body: returns whether there may be more to do at once. */
static bool take_header(struct connection *connection)
{
    struct bh_wire_request *request = &connection->guest.request;
    if (connection->inbox_end - connection->inbox_start < sizeof *request) {
        fill_inbox(connection);
        return false;
    }
    if (connection->notice.length_bytes > 0 || !bh_guest_has_room(&connection->guest))
        return false;
    memcpy(request, connection->inbox + connection->inbox_start, sizeof *request);
    connection->inbox_start += sizeof *request;

    int verdict = bh_guest_admit(&connection->guest);
    if (verdict < 0)
        return false;
    connection->verdict = verdict;
    connection->body_done_bytes = 0;
    connection->body_since_ms = 0;
    connection->phase = AWAIT_BODY;
    return true;
}

static bool take_body(struct connection *connection)
{
    if (connection->verdict == BH_WIRE_OK && !connection->guest.job)
        return false;
    size_t left = bh_request_body_bytes(&connection->guest.request) - connection->body_done_bytes;
    size_t ready = MIN(left, connection->inbox_end - connection->inbox_start);
    uint8_t *place = NULL;
    if (connection->guest.job) {
        place = bh_job_body(connection->guest.job) + connection->body_done_bytes;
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
        bh_loop_watch(connection->guest.loop);
        return false;
    }

    connection->phase = AWAIT_HEADER;
    connection->body_since_ms = 0;
    if (connection->guest.job) {
        bh_guest_start(&connection->guest, g_steal_pointer(&connection->guest.job));
    } else {
        connection->refusal = bh_job_reply(&connection->guest.request, connection->verdict);
        connection->notice.data = (const uint8_t *)&connection->refusal;
        connection->notice.length_bytes = sizeof connection->refusal;
        enqueue(connection, &connection->notice);
    }
    return true;
}

static void dismantle(struct connection *connection)
{
    if (!connection->receiving && connection->guest.job)
        bh_guest_give_back(&connection->guest, g_steal_pointer(&connection->guest.job));
    while (!connection->sending && connection->outgoing.length > 0)
        dequeue(connection);
    if (connection->receiving || connection->sending || !bh_guest_is_idle(&connection->guest))
        return;

    bh_guest_leave(&connection->guest);
    close(connection->fd);

    g_free(connection);
}

/* One that has yet to leave will do. */
static void say_held(struct connection *connection)
{
    connection->guest.owes_held = false;
    if (connection->held.length_bytes > 0)
        return;
    connection->held_reply = bh_job_held_notice(&connection->guest.request);
    connection->held.data = (const uint8_t *)&connection->held_reply;
    connection->held.length_bytes = sizeof connection->held_reply;
    enqueue(connection, &connection->held);
}

static void advance(struct bh_guest *guest)
{
    struct connection *connection = BH_OWNER(guest, struct connection, guest);
    for (bool more = !guest->closed && !connection->receiving; more;)
        more = connection->phase == AWAIT_HEADER ? take_header(connection) : take_body(connection);
    if (guest->owes_held && !guest->closed)
        say_held(connection);
    if (guest->closed)
        dismantle(connection);
    else
        send_replies(connection);
}

static bool inspect(struct bh_guest *guest, uint64_t now_ms)
{
    struct connection *connection = BH_OWNER(guest, struct connection, guest);
    uint64_t body_ms = connection->body_since_ms;
    uint64_t sending_ms = connection->sending_since_ms;
    return bh_guest_inspect(
        guest, body_ms && sending_ms ? MIN(body_ms, sending_ms) : MAX(body_ms, sending_ms), now_ms);
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

void bh_tcp_connection_open(struct bh_loop *loop, int fd)
{
    static const struct bh_guest_kind kind = {BH_SERVICE_TCP, advance, inspect, hang_up,
                                              on_finished};
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, (int)MAX(loop->limits->keepalive_ms / 1000, 1));
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 10);

    struct connection *connection = g_new0(struct connection, 1);
    connection->fd = fd;
    connection->received.done = on_received;
    connection->sent.done = on_sent;
    struct bh_session *session = &connection->guest.session;
    getsockname(fd, (struct sockaddr *)&session->local, &(socklen_t){sizeof session->local});
    getpeername(fd, (struct sockaddr *)&session->remote, &(socklen_t){sizeof session->remote});
    connection->hello = bh_guest_enter(&connection->guest, &kind, loop);
    connection->notice.data = (const uint8_t *)&connection->hello;
    connection->notice.length_bytes = sizeof connection->hello;
    enqueue(connection, &connection->notice);
}
