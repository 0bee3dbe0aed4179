/* An admitted request with its buffer, from its transport to a target and back. One thread. */
#pragma once

#include "server/target/target.h"

/* Bytes for a transport to send. */
struct bh_outgoing {
    const uint8_t *data;
    size_t length_bytes;
    GList link;
};

struct bh_job {
    /* The pool's. `block` has room for a record of `capacity_units`. */
    uint8_t *block;
    uint32_t capacity_units;

    /* The transport sets these. `finished` may run before bh_job_start returns. */
    struct bh_wire_request request;
    struct bh_target *target;
    void (*finished)(struct bh_job *job);
    void *context;
    uint64_t ticket; /* for its own use */
    struct bh_toll *toll;

    /* When it has finished: the header, and any checksums and units, in one piece. */
    struct bh_outgoing reply;
    enum bh_wire_status status;

    union {
        struct bh_shard_write write;
        struct bh_shard_read read;
    };
};

/* Where the checksums and units of a WRITE or of a good reply lie, in one piece. */
uint8_t *bh_job_body(const struct bh_job *job);

void bh_job_start(struct bh_job *job, struct bh_ring *ring);

/* A header with no units after it. */
struct bh_wire_reply bh_job_reply(const struct bh_wire_request *request,
                                  enum bh_wire_status status);
/* A BH_WIRE_HELD for the connection that `request` came on. */
struct bh_wire_reply bh_job_held_notice(const struct bh_wire_request *request);
