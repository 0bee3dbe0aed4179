/* A storage node's side of a connection, with reads and a write waiting for their replies. */
#include "common/tcp.h"

#include <endian.h>
#include <sys/socket.h>
#include <unistd.h>

#define TRANSFERS 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct bh_transfer *new_transfer(enum bh_wire_op op, uint32_t units)
{
    static const uint8_t secret[BH_WIRE_SECRET_BYTES];
    struct bh_transfer *transfer = g_new0(struct bh_transfer, 1);
    transfer->entry.data = transfer;
    transfer->secret = secret;
    transfer->request.op = (uint8_t)op;
    transfer->request.unit_count = htole32(units);
    transfer->units = g_malloc0_n(units, BH_UNIT_BYTES);
    return transfer;
}

/* Input is records of 3 bytes, each making a piece of the stream, so that most replies parse. */
static void append_piece(GByteArray *stream, const uint8_t *record)
{
    static const uint8_t body[4 + BH_UNIT_BYTES];
    const struct bh_wire_reply reply = {
        .magic = htole32(BH_WIRE_MAGIC),
        .version = htole16(BH_WIRE_VERSION),
        .status = htole16(record[1] >> 4),
        .sequence = htole64(record[1] & 7),
        .unit_count = htole32(record[2] & 3),
    };
    const struct bh_wire_reply notice = {
        .magic = reply.magic, .version = reply.version, .status = htole16(BH_WIRE_HELD)};
    if (record[0] % 4 < 2)
        g_byte_array_append(stream, (const uint8_t *)(record[0] % 8 == 5 ? &notice : &reply),
                            sizeof(reply));
    else if (record[0] % 4 == 2)
        g_byte_array_append(stream, body, sizeof(body));
    else
        stream->data[stream->len - 1 - record[1] % 32] = record[2];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fds[2];
    if (!size || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds))
        return 0;
    /* The write outgrows this, so it is still being sent when replies come. */
    const int buffer_bytes = 8192;
    setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(buffer_bytes));
    struct bh_link *link = bh_tcp_adopt(fds[0], 1);
    for (uint32_t i = 1; i < TRANSFERS; i++)
        bh_tcp_transport.submit(link, new_transfer(BH_WIRE_READ, i));
    bh_tcp_transport.submit(link, new_transfer(BH_WIRE_WRITE, 8));

    const struct bh_wire_hello hello = {
        htole32(BH_WIRE_MAGIC), htole16(1), htole16(BH_WIRE_VERSION), htole64(1), {0}};
    g_autoptr(GByteArray) stream = g_byte_array_new();
    g_byte_array_append(stream, (const uint8_t *)&hello, sizeof(hello));
    for (size_t i = 1; i + 3 <= MIN(size, 100); i += 3)
        append_piece(stream, data + i);

    GQueue done = G_QUEUE_INIT;
    size_t step = 5 + (size_t)(data[0] >> 1) * 31;
    for (size_t sent = 0, length = 32; sent < stream->len; sent += length, length = step) {
        uint8_t requests[16384];
        if (write(fds[1], stream->data + sent, MIN(length, stream->len - sent)) < 0 ||
            bh_tcp_transport.progress(link, POLLIN | POLLOUT, &done, NULL))
            break;
        if (data[0] & 1)
            recv(fds[1], requests, sizeof(requests), 0);
    }

    bh_tcp_transport.close(link, &done);
    close(fds[1]);
    bh_assert(done.length == TRANSFERS);
    for (struct bh_transfer *transfer; (transfer = bh_transfer_pop(&done));) {
        bh_assert(transfer->result != BH_WIRE_HELD);
        g_free(transfer->units);
        g_free(transfer);
    }
    return 0;
}
