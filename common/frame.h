/* How control messages are delimited and unpacked. No I/O here. */
#pragma once

#include <linux/types.h>
#include <protobuf-c/protobuf-c.h>
#include <sys/types.h>

#define BH_FRAME_MAGIC 0x43484b42U /* "BKHC" */
#define BH_FRAME_VERSION 1
#define BH_MESSAGE_MAX_BYTES (4U << 20)
#define BH_UNPACKED_MAX_BYTES (64U << 20)

/* The magic and the version stay where they are in every version. */
struct bh_frame_header {
    __le32 magic;
    __le16 version;
    __le16 flags;  /* zero */
    __le32 length; /* of the message that follows */
};

_Static_assert(sizeof(struct bh_frame_header) == 12, "wire format");

/* A whole frame, for g_free; NULL if the message is too long. */
uint8_t *bh_frame_pack(const ProtobufCMessage *message, size_t *frame_bytes);

/*
 * The size, header included, of the frame that `data` starts with; 0 until the header is whole.
 * -EPROTONOSUPPORT for a newer version, -EMSGSIZE, or -EPROTO.
 */
ssize_t bh_frame_measure(const uint8_t *data, size_t available_bytes);

/*
 * The message of a whole, measured frame, to be freed with the default allocator. NULL if it is
 * malformed or would take too much memory. `cost_bytes` may be NULL; it gets an upper bound on the
 * memory taken.
 */
ProtobufCMessage *bh_frame_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *frame,
                                  size_t frame_bytes, size_t *cost_bytes);
