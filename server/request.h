/* The shape of a data-plane request, whatever transport brought it. No I/O; any thread. */
#pragma once

#include "server/target/record.h"

/* Whether this release has its op. */
bool bh_request_is_known(const struct bh_wire_request *request);

/*
 * Whether it is well formed and is number `sequence`. Says nothing of its MAC or its rights, nor of
 * the other fields of an unknown op.
 */
bool bh_request_valid(const struct bh_wire_request *request, uint64_t sequence);

/* The shard that a request names. The family is the capability's. */
struct bh_record bh_request_record(const struct bh_wire_request *request);

/* How many bytes follow a valid request. */
size_t bh_request_body_bytes(const struct bh_wire_request *request);

/* Whether it names a buffer of just its body's length if it came over RDMA, and none if not. */
bool bh_request_buffer_valid(const struct bh_wire_request *request, bool rdma);
