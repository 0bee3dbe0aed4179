#include "mds/family/waiting.h"

#include "mds/family/calls.h"
#include "mds/family/price.h"
#include "mds/flow_volume.h"

static bool is_repeat(const struct bh_tenant_client *client, const Bh__Request *request)
{
    if (request->body_case == BH__REQUEST__BODY_COMMIT)
        return request->commit->sequence == client->progress.commit_sequence;
    return bh_calls_repeats_mutate(client, request);
}

/* What does nothing is free. A repeated Mutate is also prompt: no reply may bring its result first.
 */
static struct bh_price price_for(const struct bh_session *session, const Bh__Request *request)
{
    bool idle = session->client ? is_repeat(session->client, request)
                                : request->body_case != BH__REQUEST__BODY_MEASURE;
    return idle ? (struct bh_price){.lane = BH_LANE_PROMPT} : bh_price_of(request);
}

static void run(void *owner, struct bh_visit *visit)
{
    struct bh_session *session = owner;
    /* It was free when it came, but what ran before it may have given it something to do. */
    if (!visit->price.milliops)
        bh_visit_surcharge(visit, price_for(session, visit->request).milliops);
    bh_family_attend(session->family, *session->family->setting->now_ms);
    bh_family_run(session->family, session->peer, visit->request, visit);
}

static void discard(struct bh_peer *peer, Bh__Request *request)
{
    bh_peer_request_free(peer, request);
    bh_peer_unref(peer);
}

static void drop(void *owner, struct bh_visit *visit)
{
    discard(((struct bh_session *)owner)->peer, visit->request);
    bh_visit_end(visit, true);
}

/* A client that is still connecting reads nothing but its answers. */
static bool advise(void *owner, const Bh__Pace *pace)
{
    const struct bh_session *session = owner;
    if (!session->client || session->client->reasserting)
        return false;
    struct bh_outbox *outbox = &session->family->outbox;
    Bh__Reply notice = BH__REPLY__INIT;
    notice.pace = bh_arena_copy(&outbox->arena, pace, sizeof *pace);
    bh_outbox_reply(outbox, session->peer, &notice);
    session->family->touched = true;
    return true;
}

static uint64_t demand(void *owner)
{
    const struct bh_tenant_client *client = ((struct bh_session *)owner)->client;
    if (client && client->flush_sent > client->flush_done)
        return ~client->flush_done;
    if (client && bh_leases_hinders(client->member->leases, client->id))
        return bh_leases_oldest_recall_ms(client->member->leases, client->id) + 1;
    return 0;
}

static void open_line(struct bh_family *family, struct bh_session *session)
{
    static const struct bh_line_hooks hooks = {run, drop, advise, demand};
    if (session->line)
        return;
    session->family = family;
    session->line =
        bh_line_open(family->setting->desk, family->info->family, bh_flow_volume(session->volume),
                     session->client ? session->client->id : 0, &hooks, session);
}

static void refuse(struct bh_family *family, struct bh_peer *peer, Bh__Request *request, int error)
{
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = request->id;
    reply.error = (uint32_t)error;
    if (error == ENOBUFS)
        reply.message = BH_CALLS_CROWDED;
    if (reply.id)
        bh_outbox_reply(&family->outbox, peer, &reply);
    discard(peer, request);
}

/* Below the peer's own bound, at which its heartbeats and releases would go unread. */
static bool is_crowded(const struct bh_session *session)
{
    size_t running = session->client ? session->client->calls.length : 0;
    size_t waiting = bh_line_length(session->line, BH_LANE_PATIENT);
    return waiting && waiting + running >= BH_CLIENT_MAX_REQUESTS;
}

/* What was free for want of a client would otherwise run unpaid once the Join has brought one. */
static bool joins_too_soon(const struct bh_session *session, const Bh__Request *request)
{
    return request->body_case == BH__REQUEST__BODY_JOIN && session->line &&
           bh_line_length(session->line, BH_LANE_PROMPT);
}

static bool may_skip_line(const struct bh_session *session, const Bh__Request *request,
                          struct bh_price price)
{
    if (request->body_case == BH__REQUEST__BODY_HEARTBEAT ||
        request->body_case == BH__REQUEST__BODY_CANCEL)
        return true;
    return !price.milliops && (!session->line || (price.lane == BH_LANE_PROMPT &&
                                                  !bh_line_length(session->line, BH_LANE_PROMPT)));
}

static void cancel(struct bh_family *family, struct bh_session *session, uint64_t id)
{
    struct bh_visit *visit = session->line ? bh_line_withdraw(session->line, id) : NULL;
    if (visit)
        refuse(family, session->peer, visit->request, EINTR);
    bh_visit_end(visit, true);
}

void bh_waiting_admit(struct bh_family *family, struct bh_peer *peer, Bh__Request *request)
{
    struct bh_session *session =
        family->setting->desk ? g_hash_table_lookup(family->sessions, peer) : NULL;
    if (!session) {
        bh_family_run(family, peer, request, NULL);
        return;
    }
    if (session->client)
        session->client->heard_ms = family->now_ms;
    Bh__Request__BodyCase kind = request->body_case;
    if (kind == BH__REQUEST__BODY_CANCEL)
        cancel(family, session, request->cancel->request);
    struct bh_price price = price_for(session, request);
    if (may_skip_line(session, request, price)) {
        bh_family_run(family, peer, request, NULL);
    } else {
        open_line(family, session);
        if (joins_too_soon(session, request) ||
            (price.lane == BH_LANE_PATIENT && price.milliops && is_crowded(session)))
            refuse(family, peer, request, ENOBUFS);
        else
            bh_line_submit(session->line, request, request->id, price);
    }
    if (session->client && (kind == BH__REQUEST__BODY_JOIN || kind == BH__REQUEST__BODY_REASSERT)) {
        open_line(family, session);
        bh_line_advise(session->line, session->client->reasserting);
    }
}
