/* The input as a stream of frames, and as the body of one; each as a request and as a reply. */
#include "common/error.h"
#include "common/frame.h"
#include "proto/control.pb-c.h"

#include <glib.h>
#include <string.h>

static void unpack_as(const ProtobufCMessageDescriptor *type, const uint8_t *frame, size_t size)
{
    size_t cost_bytes;
    ProtobufCMessage *message = bh_frame_unpack(type, frame, size, &cost_bytes);
    bh_assert(cost_bytes <= BH_UNPACKED_MAX_BYTES);
    if (!message)
        return;
    bh_assert(protobuf_c_message_check(message));
    g_autofree uint8_t *again = bh_frame_pack(message, &size);
    bh_assert(!again || bh_frame_measure(again, size) == (ssize_t)size);
    protobuf_c_message_free_unpacked(message, NULL);
}

static void unpack(const uint8_t *frame, size_t size)
{
    unpack_as(&bh__request__descriptor, frame, size);
    unpack_as(&bh__reply__descriptor, frame, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree uint8_t *whole = g_malloc0(sizeof(struct bh_frame_header) + size);
    memcpy(whole + sizeof(struct bh_frame_header), data, size);
    unpack(whole, sizeof(struct bh_frame_header) + size);

    ssize_t frame_bytes;
    while ((frame_bytes = bh_frame_measure(data, size)) > 0 && (size_t)frame_bytes <= size) {
        unpack(data, frame_bytes);
        data += frame_bytes;
        size -= frame_bytes;
    }
    return 0;
}
