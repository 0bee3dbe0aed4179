/* The server's end of one gRPC connection, for unary calls. It does no I/O; one thread uses it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define BH_GRPC_MESSAGE_MAX_BYTES (64 << 10)
#define BH_GRPC_MAX_STREAMS 32

enum bh_grpc_code {
    BH_GRPC_OK = 0,
    BH_GRPC_INVALID_ARGUMENT = 3,
    BH_GRPC_DEADLINE_EXCEEDED = 4,
    BH_GRPC_NOT_FOUND = 5,
    BH_GRPC_ALREADY_EXISTS = 6,
    BH_GRPC_PERMISSION_DENIED = 7,
    BH_GRPC_RESOURCE_EXHAUSTED = 8,
    BH_GRPC_FAILED_PRECONDITION = 9,
    BH_GRPC_ABORTED = 10,
    BH_GRPC_OUT_OF_RANGE = 11,
    BH_GRPC_UNIMPLEMENTED = 12,
    BH_GRPC_INTERNAL = 13,
    BH_GRPC_UNAVAILABLE = 14,
    BH_GRPC_UNAUTHENTICATED = 16,
};

struct bh_grpc;

/* The whole request of stream `id`. All is borrowed; `message` is wiped with its last reference. */
typedef void bh_grpc_call_fn(void *context, int32_t id, const char *path, GBytes *message);

struct bh_grpc *bh_grpc_new(bh_grpc_call_fn *on_call, void *context);
void bh_grpc_free(struct bh_grpc *grpc);

/* Takes what the peer sent. After a failure, close the connection. */
int bh_grpc_receive(struct bh_grpc *grpc, const uint8_t *data, size_t length);
/* The next bytes to send, good until the next call; 0 if there are none. */
ssize_t bh_grpc_output(struct bh_grpc *grpc, const uint8_t **data);
bool bh_grpc_is_over(struct bh_grpc *grpc);

/*
 * Once for each call, from within `on_call` or later. `reply` goes with BH_GRPC_OK and may be NULL
 * for an empty message; `text` goes with the rest. A call that was cancelled gets nothing.
 */
void bh_grpc_answer(struct bh_grpc *grpc, int32_t id, enum bh_grpc_code code, const char *text,
                    GBytes *reply);
