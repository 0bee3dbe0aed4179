/* A real bh_families with one volume, between a stand-in realm and stand_in_peer.h. */
#pragma once

#include "common/op.h"
#include "mds/families.h"
#include "tests/unit/mds/support_scratch.h"

#define RIG_VOLUME 3
#define RIG_FAMILY 0x100000002
#define RIG_LONG_MS 600000

struct bh_peer {
    struct bh_peer_origin origin;
    GAsyncQueue *arrived;
    GQueue skipped; /* replies that the test has not asked for yet */
    _Atomic int references;
    _Atomic bool closed;
    uint64_t last_request;
    uint64_t client;
    uint8_t instance;
    uint64_t sequence; /* of commits */
};

extern struct rig {
    struct bh_families *families;
    uint64_t retention_sec;     /* set before rig_start, for a write-once volume */
    struct bh_station *station; /* likewise, to have requests wait their turn */
    GAsyncQueue *died;          /* chunk ids */
    _Atomic int sweeps;
    _Atomic uint32_t stall_ms; /* the next capability takes this long */
    GAsyncQueue *audited;      /* Bh__AuditEvent */
    _Atomic uint64_t charged_bytes;
    _Atomic uint64_t charged_inodes;
} rig;

/* Everything that the rig hands out lives until rig_stop. */
void rig_start(uint32_t lease_ms, uint32_t client_timeout_ms);
/* Goes on from what a crash at this moment would leave. The family must be idle. */
void rig_crash(uint32_t lease_ms);
void rig_stop(void);

/* The policy gets the next serial. At first it has only the names, and there is no quota. */
void rig_set_policy(Bh__Policy *policy);
void rig_set_quota(const Bh__Quota *quota);
/* The next audit event with that action. */
Bh__AuditEvent *rig_audited(const char *action);

/* From that IPv4 address to the first of its /24. Credential 0 is an admin. It has yet to attach.
 */
struct bh_peer *rig_connect(uint64_t credential, const char *address);
/* As an admin. */
struct bh_peer *rig_attach(void);
struct bh_peer *rig_attach_to(uint64_t volume, const char *snapshot);
void rig_disconnect(struct bh_peer *peer);
/* The instance 'r' is read-only. */
Bh__Reply *rig_try_join(struct bh_peer *peer, uint64_t client, uint8_t instance);
struct bh_peer *rig_join(uint8_t instance);
/* Takes the client up again on a new connection. It has yet to reassert. */
struct bh_peer *rig_resume(const struct bh_peer *old);

/* For protobuf_c_message_free_unpacked. */
void *rig_copy_message(const ProtobufCMessage *message);

uint64_t rig_send(struct bh_peer *peer, Bh__Request__BodyCase kind, void *body);
/* Waits for it. With 0, for a recall or a notice. */
Bh__Reply *rig_reply(struct bh_peer *peer, uint64_t id);
/* Whether it has come, once all that was sent before has been looked at. */
bool rig_has_reply(struct bh_peer *peer, uint64_t id);

/* RIG_SEND(peer, ACQUIRE, Acquire, acquire, .ino = 1) */
#define RIG_MESSAGE(Type, name, ...)                                                               \
    (&(Bh__##Type){.base = PROTOBUF_C_MESSAGE_INIT(&bh__##name##__descriptor), __VA_ARGS__})
#define RIG_SEND(peer, KIND, Type, name, ...)                                                      \
    rig_send((peer), BH__REQUEST__BODY_##KIND, RIG_MESSAGE(Type, name, __VA_ARGS__))
#define RIG_CALL(peer, ...) rig_reply((peer), RIG_SEND((peer), __VA_ARGS__))

ProtobufCBinaryData rig_name(const char *text);
Bh__Op *rig_create_op(uint64_t parent, const char *name, uint64_t ino, uint32_t type);
Bh__Op *rig_remove_op(const char *name, uint64_t ino);
/* A few bytes from the start of a one-unit chunk. */
Bh__Op *rig_write_op(uint64_t ino, uint64_t offset, uint64_t chunk);
Bh__Chunk *rig_chunk(uint64_t id);

uint64_t rig_reserve(struct bh_peer *peer, Bh__Reserve__Kind kind);
uint64_t rig_send_mutate(struct bh_peer *peer, uint64_t sequence, Bh__Op *op);
/* The peer's next piece, with the chunks that the ops name. Returns its errno. */
uint32_t rig_commit(struct bh_peer *peer, Bh__Op **ops, size_t count, uint64_t closed_below);
/* Makes a file in the root, on which the peer has EXCLUSIVE. */
Bh__InodeState *rig_make_file(struct bh_peer *peer, const char *name);
void rig_release(struct bh_peer *peer, uint64_t ino, uint64_t serial, bool open);
/* The last page, with at most one lease and one lock. Returns its errno. */
uint32_t rig_reassert(struct bh_peer *peer, Bh__Lease *lease, Bh__Lock *lock);
/* 1, 0, or a negative errno. */
int rig_is_dead(uint64_t chunk);
uint64_t rig_next_death(void);
