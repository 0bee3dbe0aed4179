/* What every connection has, whatever its transport: its standing, and its share of the buffers. */
#pragma once

#include "server/pool.h"
#include "server/qos/toll.h"

#define BH_GUEST_MAX_JOBS 64

struct bh_guest;

struct bh_guest_kind {
    enum bh_service_transport transport;
    /* At the end of a turn in which it was woken. Nothing else frees a guest. */
    void (*advance)(struct bh_guest *guest);
    /* Closes the connection if it is overdue. Returns whether it still has a deadline. */
    bool (*inspect)(struct bh_guest *guest, uint64_t now_ms);
    /* Once, when it is closed: ends the transfers under way. */
    void (*hang_up)(struct bh_guest *guest);
    void (*finished)(struct bh_guest *guest, struct bh_job *job);
};

struct bh_guest {
    const struct bh_guest_kind *kind;
    struct bh_loop *loop;
    bool closed;
    uint64_t opened_ms;
    struct bh_session session;
    struct bh_deferred advance;
    GList link;

    uint32_t jobs;          /* taken from the pool */
    uint32_t job_units;     /* the room in them */
    uint32_t lone_requests; /* in a row, that came when it had no job */

    /* The request in hand, and its job from when the pool grants one until the transport takes it.
     */
    struct bh_wire_request request;
    struct bh_target *target;
    struct bh_toll *toll; /* until the job takes it */
    bool queued;          /* at the turnstile */
    struct bh_pool_waiter waiter;
    struct bh_job *job;

    struct bh_payer *payer;
    bool owes_held;   /* the transport is to send BH_WIRE_HELD, and then clear this */
    uint64_t held_ms; /* when it was last set */
};

/* For a zeroed guest, but for its session's addresses. Gives the hello to send. */
struct bh_wire_hello bh_guest_enter(struct bh_guest *guest, const struct bh_guest_kind *kind,
                                    struct bh_loop *loop);
/* Whether it has no job and is not woken, so that it may leave. */
bool bh_guest_is_idle(const struct bh_guest *guest);
void bh_guest_leave(struct bh_guest *guest);

void bh_guest_wake(struct bh_guest *guest);
/* It leaves in a later turn, or at the end of this one. */
void bh_guest_close(struct bh_guest *guest);
/* The same, with a line in the log. */
void bh_guest_expel(struct bh_guest *guest, const char *offence);

/* Starts the requests of this loop that the turnstile has let through. */
void bh_guests_collect(struct bh_deferred *deferred);

bool bh_guest_has_room(const struct bh_guest *guest);
/*
 * Judges `request`, which must name a buffer if and only if the transport is RDMA. BH_WIRE_OK:
 * `job` is set, now or later. Negative: the guest is expelled. Otherwise the status to refuse it
 * with.
 */
int bh_guest_admit(struct bh_guest *guest);
/* The job has its body, if it is a WRITE. */
void bh_guest_start(struct bh_guest *guest, struct bh_job *job);
void bh_guest_give_back(struct bh_guest *guest, struct bh_job *job);

/* For `inspect`. It has kept a transfer waiting since `holding_since_ms`, unless that is 0. */
bool bh_guest_inspect(struct bh_guest *guest, uint64_t holding_since_ms, uint64_t now_ms);
