#include "common/tcp.h"

#include "common/address.h"
#include "common/capability.h"

#include <endian.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SEND_VECTORS 96
#define SMALL_REPLY_UNITS 4
#define INBOX_BYTES (32 << 10)

struct tcp_link {
    struct bh_link base;
    int fd;
    uint64_t node;
    struct bh_wire_hello hello;
    uint64_t sequence; /* of the last request signed */

    GQueue unsent;
    size_t sent_bytes;   /* of the first of those */
    bool answered_early; /* the node has refused it already */
    bool send_blocked;
    GQueue sent;

    struct bh_wire_reply reply;
    size_t header_bytes;         /* received of the hello, then of each reply */
    struct bh_transfer *filling; /* in `sent`; its checksums and units are arriving */
    size_t filled_bytes;
};

/* Pieces of memory for one system call, less their first `skip_bytes`. */
struct gather {
    struct iovec vectors[SEND_VECTORS];
    size_t count;
    size_t skip_bytes;
    size_t total_bytes;
};

static void gather_start(struct gather *gather, size_t skip_bytes)
{
    gather->count = gather->total_bytes = 0;
    gather->skip_bytes = skip_bytes;
}

static void gather_add(struct gather *gather, void *data, size_t length)
{
    size_t skipped = MIN(length, gather->skip_bytes);
    gather->skip_bytes -= skipped;
    if (skipped == length)
        return;
    gather->vectors[gather->count++] = (struct iovec){(uint8_t *)data + skipped, length - skipped};
    gather->total_bytes += length - skipped;
}

static void gather_body(struct gather *gather, struct bh_transfer *transfer)
{
    size_t units = le32toh(transfer->request.unit_count);
    gather_add(gather, transfer->checksums, units * sizeof(__le32));
    gather_add(gather, transfer->units, units * BH_UNIT_BYTES);
}

static size_t body_bytes(const struct bh_transfer *transfer)
{
    return BH_WIRE_BODY_BYTES((size_t)le32toh(transfer->request.unit_count));
}

static bool is_write(const struct bh_transfer *transfer)
{
    return transfer->request.op == BH_WIRE_WRITE;
}

/* What a failed send or receive means; 0 if it is only too soon. */
static int socket_failure(struct bh_error *error)
{
    if (errno == EAGAIN || errno == EINTR)
        return 0;
    return bh_fail(error, errno == EPIPE ? -ECONNRESET : -errno, "%s", g_strerror(errno));
}

static void gather_requests(struct tcp_link *link, struct gather *gather)
{
    gather_start(gather, link->sent_bytes);
    for (GList *entry = link->unsent.head; entry && gather->count + 3 <= SEND_VECTORS;
         entry = entry->next) {
        struct bh_transfer *transfer = entry->data;
        if (!transfer->request.sequence) {
            transfer->request.version = htole16(link->base.version);
            transfer->request.sequence = htole64(++link->sequence);
            bh_request_sign(&transfer->request, link->hello.nonce, transfer->secret);
        }
        gather_add(gather, &transfer->request, sizeof(transfer->request));
        if (is_write(transfer))
            gather_body(gather, transfer);
    }
}

static void account_sent(struct tcp_link *link, size_t length, GQueue *done)
{
    while (length) {
        struct bh_transfer *transfer = link->unsent.head->data;
        size_t whole = sizeof(transfer->request) + (is_write(transfer) ? body_bytes(transfer) : 0);
        size_t taken = MIN(length, whole - link->sent_bytes);
        length -= taken;
        link->sent_bytes += taken;
        /* The kernel takes small requests for a frozen node too, so they are no sign of life. */
        if (is_write(transfer))
            link->base.moved_bytes += taken;
        if (link->sent_bytes == whole) {
            g_queue_push_tail_link(link->answered_early ? done : &link->sent,
                                   g_queue_pop_head_link(&link->unsent));
            link->sent_bytes = 0;
            link->answered_early = false;
        }
    }
}

static int send_requests(struct tcp_link *link, GQueue *done, struct bh_error *error)
{
    while (link->unsent.head && !link->send_blocked) {
        struct gather gather;
        gather_requests(link, &gather);
        struct msghdr message = {.msg_iov = gather.vectors, .msg_iovlen = gather.count};
        ssize_t length = sendmsg(link->fd, &message, MSG_NOSIGNAL);
        link->send_blocked = length != (ssize_t)gather.total_bytes;
        if (length < 0)
            return socket_failure(error);
        account_sent(link, (size_t)length, done);
    }
    return 0;
}

static void finish(struct tcp_link *link, struct bh_transfer *transfer, GQueue *done)
{
    g_queue_unlink(&link->sent, &transfer->entry);
    g_queue_push_tail_link(done, &transfer->entry);
}

static bool take_reply(struct tcp_link *link, GQueue *done)
{
    const struct bh_wire_reply *reply = &link->reply;
    if (bh_link_take_notice(&link->base, reply))
        return true;
    for (GList *entry = link->sent.head; entry; entry = entry->next) {
        struct bh_transfer *transfer = entry->data;
        if (transfer->request.sequence != reply->sequence)
            continue;
        if (!bh_transfer_take_reply(transfer, reply))
            return false;
        link->filled_bytes = 0;
        if (reply->unit_count)
            link->filling = transfer;
        else
            finish(link, transfer, done);
        return true;
    }

    /* A node may refuse a write on seeing its header, but cannot have stored it yet. */
    struct bh_transfer *sending = g_queue_peek_head(&link->unsent);
    if (link->sent_bytes < sizeof(sending->request) || link->answered_early ||
        sending->request.sequence != reply->sequence || reply->status == htole16(BH_WIRE_OK) ||
        !bh_transfer_take_reply(sending, reply))
        return false;
    link->answered_early = true;
    return true;
}

_Static_assert(sizeof(struct bh_wire_hello) == sizeof(struct bh_wire_reply), "one header size");

static int account_received(struct tcp_link *link, size_t length, GQueue *done,
                            struct bh_error *error)
{
    link->base.moved_bytes += length;
    if (link->filling) {
        size_t taken = MIN(length, body_bytes(link->filling) - link->filled_bytes);
        length -= taken;
        link->filled_bytes += taken;
        if (link->filled_bytes == body_bytes(link->filling))
            finish(link, g_steal_pointer(&link->filling), done);
    }
    link->header_bytes += length;
    if (link->header_bytes < sizeof(link->reply))
        return 0;
    link->header_bytes = 0;
    if (!link->base.greeted) {
        int rc = bh_link_take_hello(&link->base, &link->hello, link->node, error);
        link->base.greeted = rc == 0;
        return rc;
    }
    return take_reply(link, done) ? 0 : bh_fail(error, -EPROTO, "it sent a malformed reply");
}

/* Where the next bytes belong: the rest of one body together with the next header. */
static void gather_reply(struct tcp_link *link, struct gather *gather)
{
    gather_start(gather, link->filling ? link->filled_bytes : link->header_bytes);
    if (link->filling)
        gather_body(gather, link->filling);
    gather_add(gather, link->base.greeted ? (void *)&link->reply : (void *)&link->hello,
               sizeof(link->reply));
}

static int spread(struct tcp_link *link, const uint8_t *bytes, size_t length, GQueue *done,
                  struct bh_error *error)
{
    int rc = 0;
    while (!rc && length) {
        struct gather gather;
        gather_reply(link, &gather);
        size_t taken = 0;
        for (size_t i = 0; i < gather.count; i++) {
            size_t part = MIN(length - taken, gather.vectors[i].iov_len);
            memcpy(gather.vectors[i].iov_base, bytes + taken, part);
            taken += part;
        }
        bytes += taken;
        length -= taken;
        rc = account_received(link, taken, done, error);
    }
    return rc;
}

static bool expects_small_replies(const struct tcp_link *link)
{
    const struct bh_transfer *next = link->filling;
    if (!next && link->sent.head)
        next = link->sent.head->data;
    return next && le32toh(next->request.unit_count) <= SMALL_REPLY_UNITS;
}

/* A body lands in its place, but small replies are cheaper to copy than to receive one by one. */
static int receive(struct tcp_link *link, GQueue *done, struct bh_error *error)
{
    uint8_t inbox[INBOX_BYTES];
    for (;;) {
        struct gather gather;
        gather_reply(link, &gather);
        size_t placed_bytes = gather.total_bytes;
        if (expects_small_replies(link))
            gather_add(&gather, inbox, sizeof(inbox));

        struct msghdr message = {.msg_iov = gather.vectors, .msg_iovlen = gather.count};
        ssize_t length = recvmsg(link->fd, &message, 0);
        if (length < 0)
            return socket_failure(error);
        if (length == 0)
            return bh_fail(error, -ECONNRESET, "it closed the connection");
        int rc = account_received(link, MIN((size_t)length, placed_bytes), done, error);
        if (!rc && (size_t)length > placed_bytes)
            rc = spread(link, inbox, (size_t)length - placed_bytes, done, error);
        if (rc || (size_t)length < gather.total_bytes || !link->sent.head)
            return rc;
    }
}

static int tcp_progress(struct bh_link *base, short revents, GQueue *done, struct bh_error *error)
{
    struct tcp_link *link = (struct tcp_link *)base;
    int rc = revents & ~POLLOUT ? receive(link, done, error) : 0;
    if (revents & POLLOUT)
        link->send_blocked = false;
    return rc || !base->greeted ? rc : send_requests(link, done, error);
}

static void tcp_submit(struct bh_link *base, struct bh_transfer *transfer)
{
    /* It may have been tried over another link. */
    transfer->request.sequence = transfer->request.buffer_address = 0;
    transfer->request.buffer_key = transfer->request.buffer_bytes = 0;
    g_queue_push_tail_link(&((struct tcp_link *)base)->unsent, &transfer->entry);
}

/* The node speaks first, so a connection in the making also waits to be readable. */
static struct pollfd tcp_poll_for(const struct bh_link *base)
{
    const struct tcp_link *link = (const struct tcp_link *)base;
    return (struct pollfd){.fd = link->fd, .events = POLLIN | (link->send_blocked ? POLLOUT : 0)};
}

static void tcp_close(struct bh_link *base, GQueue *unanswered)
{
    struct tcp_link *link = (struct tcp_link *)base;
    while (link->sent.head)
        g_queue_push_tail_link(unanswered, g_queue_pop_head_link(&link->sent));
    while (link->unsent.head)
        g_queue_push_tail_link(unanswered, g_queue_pop_head_link(&link->unsent));
    close(link->fd);
    g_free(link);
}

struct bh_link *bh_tcp_adopt(int fd, uint64_t node)
{
    struct tcp_link *link = g_new(struct tcp_link, 1);
    *link = (struct tcp_link){.base.transport = &bh_tcp_transport, .fd = fd, .node = node};
    return &link->base;
}

static int tcp_connect(const struct bh_dial *dial, struct bh_link **link, struct bh_error *error)
{
    struct sockaddr_storage peer;
    socklen_t peer_bytes;
    int rc = bh_address_resolve(dial->address, &peer, &peer_bytes, error);
    if (rc)
        return rc;
    int fd = bh_address_socket(peer.ss_family, SOCK_NONBLOCK);
    if (fd < 0)
        return bh_fail(error, -errno, "this host cannot open a socket: %s", g_strerror(errno));

    const int on = 1;
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
        (connect(fd, (struct sockaddr *)&peer, peer_bytes) && errno != EINPROGRESS)) {
        rc = bh_fail(error, -errno, "%s", g_strerror(errno));
        close(fd);
        return rc;
    }
    *link = bh_tcp_adopt(fd, dial->node);
    return 0;
}

const struct bh_transport bh_tcp_transport = {
    .connect = tcp_connect,
    .submit = tcp_submit,
    .progress = tcp_progress,
    .poll_for = tcp_poll_for,
    .close = tcp_close,
};
