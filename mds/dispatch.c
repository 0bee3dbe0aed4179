#include "mds/dispatch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define ASK_DEAD_MAX_CHUNKS 4096

bool bh_dispatch_allows(enum bh_role role, Bh__Request__BodyCase kind)
{
    switch (kind) {
    case BH__REQUEST__BODY_NODE_REPORT:
    case BH__REQUEST__BODY_ASK_DEAD:
        return role == BH_ROLE_NODE;
    case BH__REQUEST__BODY_ADMIN:
    case BH__REQUEST__BODY_LIST_CLIENTS:
    case BH__REQUEST__BODY_EVICT_CLIENT:
        return role == BH_ROLE_ADMIN;
    case BH__REQUEST__BODY_ATTACH:
    case BH__REQUEST__BODY_STORE_KEY:
    case BH__REQUEST__BODY_JOIN:
    case BH__REQUEST__BODY_REASSERT:
    case BH__REQUEST__BODY_HEARTBEAT:
    case BH__REQUEST__BODY_LEAVE:
    case BH__REQUEST__BODY_RESERVE:
    case BH__REQUEST__BODY_ACQUIRE:
    case BH__REQUEST__BODY_UPGRADE:
    case BH__REQUEST__BODY_LOOKUP:
    case BH__REQUEST__BODY_LIST:
    case BH__REQUEST__BODY_GET_EXTENTS:
    case BH__REQUEST__BODY_COMMIT:
    case BH__REQUEST__BODY_MUTATE:
    case BH__REQUEST__BODY_RELEASE:
    case BH__REQUEST__BODY_SET_LOCK:
    case BH__REQUEST__BODY_TEST_LOCK:
    case BH__REQUEST__BODY_CANCEL:
        return role == BH_ROLE_ADMIN || role == BH_ROLE_MOUNT;
    default:
        return false;
    }
}

static int attach(struct bh_dispatch *dispatch, struct bh_session *session,
                  const Bh__Attach *request, struct bh_error *error)
{
    uint64_t family = bh_realm_find_volume(dispatch->realm, request->tenant, request->volume);
    char name[BH_NAME_MAX_BYTES + 1];
    snprintf(name, sizeof(name), "%" PRIu64, family);
    /* One answer whether or not the volume exists. */
    if (session->identity.role == BH_ROLE_MOUNT &&
        (!family || strcmp(name, session->identity.name) != 0))
        return bh_fail(error, -EACCES,
                       "this credential is not for a volume %.64s/%.64s: check the name, or ask "
                       "the realm's admin for that volume's credential",
                       request->tenant, request->volume);
    if (!family)
        return bh_fail(error, -ENOENT, "there is no volume %.64s/%.64s: see `bulkhead volume list`",
                       request->tenant, request->volume);
    if (session->family && session->family != family)
        return bh_fail(error, -EISCONN, "this connection has another volume: open a new one");
    session->family = family;
    return 0;
}

static int ask_dead(struct bh_dispatch *dispatch, struct bh_peer *peer,
                    const struct bh_session *session, Bh__Request *request, struct bh_error *error)
{
    Bh__ChunkList *list = request->ask_dead->list;
    if (!list || list->n_chunks > ASK_DEAD_MAX_CHUNKS)
        return bh_fail(error, -EINVAL, "ask about one list of up to %d chunks",
                       ASK_DEAD_MAX_CHUNKS);
    bool deleted;
    int status = bh_realm_may_ask(dispatch->realm, session->identity.name, request->ask_dead->realm,
                                  list->family, &deleted, error);
    if (status < 0)
        return status;
    if (!deleted) {
        bh_families_submit(dispatch->families, list->family, peer, request);
        return 0;
    }
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = request->id;
    reply.dead_chunks = list;
    bh_peer_send(peer, &reply);
    bh_peer_request_free(peer, request);
    return 0;
}

/* On success the request has been given away. */
static int route(struct bh_dispatch *dispatch, struct bh_peer *peer, struct bh_session *session,
                 Bh__Request *request, struct bh_error *error)
{
    Bh__Request__BodyCase kind = request->body_case;
    if (kind == BH__REQUEST__BODY__NOT_SET)
        return bh_fail(error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    if (!bh_dispatch_allows(session->identity.role, kind))
        return bh_fail(error, -EACCES, "a credential of role %s may not do this: use %s",
                       bh_role_name(session->identity.role),
                       bh_dispatch_allows(BH_ROLE_NODE, kind) ? "the node's own" : "an admin's");
    if (kind == BH__REQUEST__BODY_ADMIN || kind == BH__REQUEST__BODY_NODE_REPORT) {
        bh_realm_thread_submit(dispatch->realm_thread, peer, session, request);
        return 0;
    }
    if (kind == BH__REQUEST__BODY_ASK_DEAD)
        return ask_dead(dispatch, peer, session, request, error);
    int status =
        kind == BH__REQUEST__BODY_ATTACH ? attach(dispatch, session, request->attach, error) : 0;
    if (status < 0)
        return status;
    if (!session->family)
        return bh_fail(error, -ENOTCONN, "this connection has no volume: attach to one first");
    bh_families_submit(dispatch->families, session->family, peer, request);
    return 0;
}

static void on_request(void *context, struct bh_peer *peer, struct bh_session *session,
                       Bh__Request *request)
{
    struct bh_error error;
    int status = route(context, peer, session, request, &error);
    if (status == 0)
        return;
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = request->id;
    reply.error = (uint32_t)-status;
    reply.message = error.text;
    if (reply.id)
        bh_peer_send(peer, &reply);
    bh_peer_request_free(peer, request);
}

static void on_closed(void *context, struct bh_peer *peer, const struct bh_session *session)
{
    struct bh_dispatch *dispatch = context;
    if (session->family)
        bh_families_peer_closed(dispatch->families, session->family, peer);
    if (session->identity.role == BH_ROLE_NODE)
        bh_realm_thread_submit(dispatch->realm_thread, NULL, session, NULL);
}

struct bh_listener_handler bh_dispatch_handler(struct bh_dispatch *dispatch)
{
    return (struct bh_listener_handler){dispatch, on_request, on_closed};
}
