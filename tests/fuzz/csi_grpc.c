/*
 * A gRPC connection. The first byte chooses how the rest is cut, and whether it comes raw, after
 * the preface, or as the body of a call that is well begun.
 */
#include "common/error.h"
#include "tools/csi/grpc.h"

/* The preface, empty SETTINGS, and the HEADERS of stream 1: POST, http, /, and gRPC's type. */
static const uint8_t opening[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
                                 "\0\0\0\x04\0\0\0\0\0"
                                 "\0\0\x16\x01\x04\0\0\0\x01\x83\x86\x84\x0f\x10\x10"
                                 "application/grpc";
#define PREFACE_BYTES 33

static struct bh_grpc *grpc;
static GArray *waiting;

static void on_call(void *context G_GNUC_UNUSED, int32_t stream, const char *path, GBytes *message)
{
    size_t length = g_bytes_get_size(message);
    bh_assert(length <= BH_GRPC_MESSAGE_MAX_BYTES);
    if (length % 3 == 0)
        bh_grpc_answer(grpc, stream, BH_GRPC_OK, NULL, message);
    else if (length % 3 == 1)
        bh_grpc_answer(grpc, stream, BH_GRPC_INTERNAL, path, NULL);
    else
        g_array_append_val(waiting, stream);
}

static bool drain(void)
{
    const uint8_t *output;
    ssize_t length = 1;
    while (length > 0)
        length = bh_grpc_output(grpc, &output);
    return length == 0 && !bh_grpc_is_over(grpc);
}

static bool feed(const uint8_t *data, size_t length)
{
    return bh_grpc_receive(grpc, data, length) == 0 && drain();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    unsigned kind = data[0] % 4;
    size_t step = (size_t)data[0] / 4 + 1;
    grpc = bh_grpc_new(on_call, NULL);
    waiting = g_array_new(FALSE, FALSE, sizeof(int32_t));
    bool open = feed(opening, kind == 0 ? 0 : kind == 1 ? PREFACE_BYTES : sizeof opening - 1);
    bh_assert(open);
    for (size_t at = 1; open && at < size; at += step) {
        size_t length = MIN(step, size - at);
        const uint8_t frame[] = {0, 0, (uint8_t)length, 0, at + length == size, 0, 0, 0, 1};
        open = (kind != 3 || feed(frame, sizeof frame)) && feed(data + at, length);
    }
    for (guint i = 0; open && i < waiting->len; i++) {
        bh_grpc_answer(grpc, g_array_index(waiting, int32_t, i), BH_GRPC_OK, NULL, NULL);
        open = drain();
    }
    g_array_unref(waiting);
    bh_grpc_free(grpc);
    return 0;
}
