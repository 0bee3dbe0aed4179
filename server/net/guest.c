#include "server/net/guest.h"

#include "common/address.h"
#include "common/clock.h"
#include "common/log.h"
#include "server/net/loop.h"
#include "server/request.h"

#include <endian.h>
#include <sodium.h>

#define LONE_REQUESTS 8 /* before the loop polls for the next */
#define HELD_INTERVAL_MS (BH_WIRE_HELD_MS / 4)
#define LONG_WAIT_NS 40000000 /* just under a client's shortest hedge time */

static void advance(struct bh_deferred *deferred)
{
    struct bh_guest *guest = BH_OWNER(deferred, struct bh_guest, advance);
    guest->kind->advance(guest);
}

static void on_finished(struct bh_job *job)
{
    struct bh_guest *guest = job->context;
    atomic_store_explicit(&job->toll->pass.ticket.drive_answered_ns, NULL, memory_order_relaxed);
    if (job->status == BH_WIRE_OK)
        atomic_store_explicit(bh_service_answered_ns(guest->loop->service, job->target),
                              bh_now_ns(), memory_order_relaxed);
    if (job->status == BH_WIRE_NOT_YET)
        bh_service_doubt(guest->loop->service);
    bh_incidents_note_reply(bh_service_incidents(guest->loop->service), (int)job->status);
    guest->kind->finished(guest, job);
    bh_guest_wake(guest);
}

static void pay(struct bh_guest *guest, struct bh_toll *toll, bool failed)
{
    if (bh_toll_pay(guest->loop->service, toll, failed))
        bh_ring_defer(&guest->loop->ring, &guest->loop->collect);
}

static void on_granted(struct bh_pool_waiter *waiter, struct bh_job *job)
{
    struct bh_guest *guest = BH_OWNER(waiter, struct bh_guest, waiter);
    job->request = guest->request;
    job->target = guest->target;
    job->finished = on_finished;
    job->context = guest;
    job->toll = g_steal_pointer(&guest->toll);
    job->status = BH_WIRE_IO_ERROR; /* unless it finishes */
    guest->job = job;
    guest->jobs++;
    guest->job_units += job->capacity_units;
    bh_guest_wake(guest);
}

struct bh_wire_hello bh_guest_enter(struct bh_guest *guest, const struct bh_guest_kind *kind,
                                    struct bh_loop *loop)
{
    guest->kind = kind;
    guest->loop = loop;
    guest->opened_ms = bh_now_ms();
    guest->advance.run = advance;
    guest->waiter.granted = on_granted;
    guest->link.data = guest;
    g_queue_push_tail_link(&loop->guests, &guest->link);
    bh_service_count(loop->service, kind->transport, 1);
    bh_loop_watch(loop);
    return bh_service_greet(loop->service, &guest->session);
}

bool bh_guest_is_idle(const struct bh_guest *guest)
{
    return guest->jobs == 0 && !guest->advance.link.data;
}

void bh_guest_leave(struct bh_guest *guest)
{
    g_queue_unlink(&guest->loop->guests, &guest->link);
    guest->loop->load--;
    bh_payer_release(guest->loop->service, guest->payer);
    sodium_memzero(&guest->session, sizeof guest->session);
}

void bh_guest_wake(struct bh_guest *guest)
{
    bh_ring_defer(&guest->loop->ring, &guest->advance);
}

void bh_guest_close(struct bh_guest *guest)
{
    if (guest->closed)
        return;
    guest->closed = true;
    bh_service_count(guest->loop->service, guest->kind->transport, -1);
    bh_pool_cancel(&guest->waiter);
    guest->queued = false;
    if (guest->toll)
        pay(guest, g_steal_pointer(&guest->toll), true);
    guest->kind->hang_up(guest);
    bh_guest_wake(guest);
}

void bh_guest_expel(struct bh_guest *guest, const char *offence)
{
    if (!guest->closed)
        bh_service_incidents(guest->loop->service)->expelled++;
    if (!guest->closed && bh_loop_may_complain(guest->loop)) {
        g_autofree char *address = bh_address_format(&guest->session.remote);
        bh_log_warning("closed a connection from %s: %s", address, offence);
    }
    bh_guest_close(guest);
}

/* One connection gets a third of its loop's memory at most, but always one request. */
bool bh_guest_has_room(const struct bh_guest *guest)
{
    uint32_t share_units = guest->loop->limits->large_buffers * BH_SHARD_MAX_UNITS / 3;
    return !guest->job && !guest->toll && guest->jobs < BH_GUEST_MAX_JOBS &&
           guest->job_units <= share_units;
}

/* A client that sends ahead does not wait for each reply, and may need the core more. */
static void choose_to_poll(struct bh_guest *guest)
{
    guest->lone_requests = guest->jobs ? 0 : guest->lone_requests + 1;
    guest->loop->ring.polls =
        guest->lone_requests >= LONE_REQUESTS &&
        le32toh(guest->request.unit_count) <= BH_SPIN_MAX_BYTES / BH_UNIT_BYTES;
}

static void say_held(struct bh_guest *guest, uint64_t now_ms)
{
    if (now_ms < guest->held_ms + HELD_INTERVAL_MS)
        return;
    guest->held_ms = now_ms;
    guest->owes_held = true;
    bh_guest_wake(guest);
}

static void pass(struct bh_guest *guest)
{
    guest->queued = false;
    bh_pool_ask(guest->loop->pool, le32toh(guest->request.unit_count), &guest->waiter);
}

/* One at a time, so that its connection's next request is there to compete for the next turn. */
void bh_guests_collect(struct bh_deferred *deferred)
{
    struct bh_loop *loop = BH_OWNER(deferred, struct bh_loop, collect);
    struct bh_pass *next = bh_turnstile_collect(bh_service_turnstile(loop->service), &loop->porch);
    if (!next)
        return;
    pass(next->owner);
    bh_ring_defer(&loop->ring, deferred);
}

static void queue_up(struct bh_guest *guest)
{
    struct bh_loop *loop = guest->loop;
    guest->toll = bh_toll_new(loop->service, &guest->session, &guest->request, &guest->payer);
    guest->toll->pass.porch = &loop->porch;
    guest->toll->pass.owner = guest;
    if (bh_turnstile_enter(bh_service_turnstile(loop->service), &guest->toll->pass)) {
        pass(guest);
        return;
    }
    guest->queued = true;
    if (guest->toll->pass.starved)
        say_held(guest, bh_now_ms());
    bh_ring_defer(&loop->ring, &loop->collect);
    bh_loop_watch(loop);
}

int bh_guest_admit(struct bh_guest *guest)
{
    const struct bh_wire_request *request = &guest->request;
    int verdict = -EPROTO;
    if (bh_request_buffer_valid(request, guest->kind->transport == BH_SERVICE_RDMA))
        verdict = bh_service_admit(guest->loop->service, &guest->session, request, &guest->target);
    if (verdict < 0) {
        bh_guest_expel(guest, verdict == -EACCES ? "a request was wrongly signed"
                                                 : "a request was malformed or out of sequence");
        return verdict;
    }
    bh_incidents_note_reply(bh_service_incidents(guest->loop->service), verdict);
    choose_to_poll(guest);
    if (verdict == BH_WIRE_OK)
        queue_up(guest);
    return verdict;
}

void bh_guest_start(struct bh_guest *guest, struct bh_job *job)
{
    atomic_store_explicit(&job->toll->pass.ticket.drive_answered_ns,
                          bh_service_answered_ns(guest->loop->service, job->target),
                          memory_order_relaxed);
    bh_job_start(job, &guest->loop->ring);
}

void bh_guest_give_back(struct bh_guest *guest, struct bh_job *job)
{
    guest->jobs--;
    guest->job_units -= job->capacity_units;
    pay(guest, g_steal_pointer(&job->toll), job->status != BH_WIRE_OK);
    bh_pool_return(guest->loop->pool, job);
}

/* A client that hears of it slows down, which a short wait for a turn does not call for. */
static bool is_held(const struct bh_pass *pass)
{
    return pass->starved || bh_now_ns() - pass->ticket.entered_ns >= LONG_WAIT_NS;
}

bool bh_guest_inspect(struct bh_guest *guest, uint64_t holding_since_ms, uint64_t now_ms)
{
    if (guest->closed)
        return false;
    bool stranger = !guest->session.authenticated;
    if (stranger && now_ms >= guest->opened_ms + guest->loop->limits->authenticate_ms)
        bh_guest_expel(guest, "it showed no valid capability in time");
    else if (holding_since_ms && now_ms >= holding_since_ms + bh_loop_patience_ms(guest->loop))
        bh_guest_expel(guest, "it stalled in the middle of a request or a reply");
    if (guest->queued && is_held(&guest->toll->pass))
        say_held(guest, now_ms);
    return !guest->closed && (stranger || holding_since_ms || guest->queued);
}
