#include "common/frame.h"

#include <endian.h>
#include <errno.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>

#define HEADER_BYTES sizeof(struct bh_frame_header)
#define MALLOC_OVERHEAD_BYTES 32

uint8_t *bh_frame_pack(const ProtobufCMessage *message, size_t *frame_bytes)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    if (length > BH_MESSAGE_MAX_BYTES)
        return NULL;
    struct bh_frame_header header = {
        .magic = htole32(BH_FRAME_MAGIC),
        .version = htole16(BH_FRAME_VERSION),
        .length = htole32((uint32_t)length),
    };
    *frame_bytes = HEADER_BYTES + length;
    uint8_t *frame = g_malloc(*frame_bytes);
    memcpy(frame, &header, HEADER_BYTES);
    protobuf_c_message_pack(message, frame + HEADER_BYTES);
    return frame;
}

ssize_t bh_frame_measure(const uint8_t *data, size_t available_bytes)
{
    struct bh_frame_header header;
    if (available_bytes < HEADER_BYTES)
        return 0;
    memcpy(&header, data, HEADER_BYTES);
    if (le32toh(header.magic) != BH_FRAME_MAGIC || header.version == 0)
        return -EPROTO;
    if (le16toh(header.version) > BH_FRAME_VERSION)
        return -EPROTONOSUPPORT;
    if (header.flags != 0)
        return -EPROTO;
    if (le32toh(header.length) > BH_MESSAGE_MAX_BYTES)
        return -EMSGSIZE;
    return (ssize_t)(HEADER_BYTES + le32toh(header.length));
}

/*
 * Two bytes on the wire can ask for a structure of hundreds. Freeing gives nothing back to the
 * budget, so it also bounds the copying when a field is repeated and protobuf-c merges the repeats.
 */
struct budget {
    size_t left_bytes;
};

static void *budget_alloc(void *context, size_t size)
{
    struct budget *budget = context;
    if (size > budget->left_bytes || budget->left_bytes - size < MALLOC_OVERHEAD_BYTES)
        return NULL;
    budget->left_bytes -= size + MALLOC_OVERHEAD_BYTES;
    return malloc(size);
}

static void budget_free(void *context, void *pointer)
{
    (void)context;
    free(pointer);
}

ProtobufCMessage *bh_frame_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *frame,
                                  size_t frame_bytes, size_t *cost_bytes)
{
    size_t allowed_bytes = MIN(BH_UNPACKED_MAX_BYTES, 4096 + 256 * frame_bytes);
    struct budget budget = {allowed_bytes};
    ProtobufCAllocator allocator = {budget_alloc, budget_free, &budget};
    ProtobufCMessage *message = protobuf_c_message_unpack(
        type, &allocator, frame_bytes - HEADER_BYTES, frame + HEADER_BYTES);
    if (cost_bytes)
        *cost_bytes = allowed_bytes - budget.left_bytes;
    return message;
}
