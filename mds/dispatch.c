#include "mds/dispatch.h"

#include "common/unknown_fields.h"
#include "mds/audit/event.h"
#include "mds/audit/sender.h"

#include <inttypes.h>
#include <netdb.h>
#include <string.h>

#define ASK_DEAD_MAX_CHUNKS 4096

bool bh_dispatch_allows(enum bh_role role, Bh__Request__BodyCase kind)
{
    switch (kind) {
    case BH__REQUEST__BODY_NODE_REPORT:
    case BH__REQUEST__BODY_ASK_DEAD:
    case BH__REQUEST__BODY_COMPACT:
        return role == BH_ROLE_NODE;
    case BH__REQUEST__BODY_MDS_REPORT:
    case BH__REQUEST__BODY_PEER_CALL:
    case BH__REQUEST__BODY_REPLICATE:
    case BH__REQUEST__BODY_COPY_PIECE:
    case BH__REQUEST__BODY_ACCESS:
    case BH__REQUEST__BODY_AUDIT:
    case BH__REQUEST__BODY_NETWORK:
    case BH__REQUEST__BODY_ERASE:
    case BH__REQUEST__BODY_PULSE:
    case BH__REQUEST__BODY_METERING:
    case BH__REQUEST__BODY_ACTIVITY:
    case BH__REQUEST__BODY_MEMBERS:
        return role == BH_ROLE_MDS;
    case BH__REQUEST__BODY_CLUSTER:
    case BH__REQUEST__BODY_UPKEEP:
    case BH__REQUEST__BODY_ADMIN:
    case BH__REQUEST__BODY_LIST_CLIENTS:
    case BH__REQUEST__BODY_EVICT_CLIENT:
        return role == BH_ROLE_ADMIN || role == BH_ROLE_MDS;
    case BH__REQUEST__BODY_ATTACH:
    case BH__REQUEST__BODY_STORE_KEY:
    case BH__REQUEST__BODY_MEASURE:
        return role == BH_ROLE_ADMIN || role == BH_ROLE_MDS || role == BH_ROLE_MOUNT;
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
    case BH__REQUEST__BODY_FLUSHED:
    case BH__REQUEST__BODY_LIST_SNAPSHOTS:
        return role == BH_ROLE_ADMIN || role == BH_ROLE_MOUNT;
    default:
        return false;
    }
}

/* One request on its way. */
struct routing {
    struct bh_dispatch *dispatch;
    struct bh_peer *peer;
    struct bh_session *session;
    Bh__Request *request;
    uint64_t family; /* with -EREMOTE: what is served elsewhere */
    uint64_t volume; /* likewise, for an Attach */
    struct bh_error error;
};

static int elsewhere(struct routing *routing, uint64_t family)
{
    routing->family = family;
    return bh_fail(&routing->error, -EREMOTE,
                   "no MDS in reach serves the %s: see `bulkhead mds list`",
                   family == BH_REALM_FAMILY ? "realm" : "volume");
}

static bool is_served(const struct bh_dispatch *dispatch, uint64_t family)
{
    return !dispatch->cluster || bh_cluster_serves(dispatch->cluster, family);
}

static bool may_know_of(const struct bh_session *session, uint64_t family)
{
    struct bh_mount_name own;
    return session->identity.role != BH_ROLE_MOUNT ||
           (bh_mount_name_parse(session->identity.name, &own) && own.family == family);
}

/* One answer whether or not the volume exists. */
static int refuse_credential(struct routing *routing)
{
    const Bh__Attach *request = routing->request->attach;
    return bh_fail(&routing->error, -EACCES,
                   "this credential is not for a volume %.64s/%.64s: check the name, or ask the "
                   "realm's admin for that volume's credential",
                   request->tenant, request->volume);
}

static int check_credential(struct routing *routing, struct bh_volume_ids asked)
{
    struct bh_mount_name name;
    bh_mount_name_parse(routing->session->identity.name, &name);
    bool revoked;
    struct bh_volume_ids own = bh_realm_find_opened(routing->dispatch->realm, name, &revoked);
    if (revoked)
        return bh_fail(&routing->error, -EKEYREVOKED,
                       "credential %" PRIu64 " has been revoked, or its volume deleted: ask for a "
                       "new one",
                       name.credential);
    return own.family && own.family == asked.family && own.volume == asked.volume
               ? 0
               : refuse_credential(routing);
}

/* Puts the ids that go with the Attach's names into it. */
static int look_up(struct routing *routing)
{
    struct bh_realm *realm = routing->dispatch->realm;
    Bh__Attach *request = routing->request->attach;
    enum bh_role role = routing->session->identity.role;
    if (!realm || !bh_realm_current(realm))
        return elsewhere(routing, BH_REALM_FAMILY);
    struct bh_volume_ids ids = bh_realm_find_volume(realm, request->tenant, request->volume);
    int status = role == BH_ROLE_MOUNT ? check_credential(routing, ids) : 0;
    if (status < 0)
        return status;
    if (!ids.family)
        return bh_fail(&routing->error, -ENOENT,
                       "there is no volume %.64s/%.64s: see `bulkhead volume list`",
                       request->tenant, request->volume);
    if (ids.cloning && role != BH_ROLE_MDS)
        return bh_fail(&routing->error, -EBUSY,
                       "volume %s/%s is being cloned: wait, repeat `bulkhead volume clone`, or "
                       "delete it",
                       request->tenant, request->volume);
    request->family = ids.family;
    request->volume_id = ids.volume;
    return 0;
}

/* With both ids it needs no realm, and the family judges the credential. */
static int attach(struct routing *routing)
{
    struct bh_dispatch *dispatch = routing->dispatch;
    struct bh_session *session = routing->session;
    const Bh__Attach *request = routing->request->attach;
    if (request->family && dispatch->realm && may_know_of(session, request->family) &&
        bh_realm_deleted(dispatch->realm, request->family))
        return bh_fail(&routing->error, -ENOENT,
                       "volume %.64s/%.64s has been deleted or erased: unmount it", request->tenant,
                       request->volume);
    int status = request->family && request->volume_id ? 0 : look_up(routing);
    if (status < 0)
        return status;
    if (!may_know_of(session, request->family))
        return refuse_credential(routing);
    if (session->family && session->family != request->family)
        return bh_fail(&routing->error, -EISCONN,
                       "this connection has another volume: open a new one");
    routing->volume = request->volume_id;
    if (!is_served(dispatch, request->family))
        return elsewhere(routing, request->family);
    session->family = request->family;
    return 0;
}

/* Gives a node's request to the family, unless that is `deleted`. */
static int from_node(struct routing *routing, ProtobufCBinaryData realm, uint64_t family,
                     bool *deleted)
{
    struct bh_dispatch *dispatch = routing->dispatch;
    const char *node = routing->session->identity.name;
    bool served = is_served(dispatch, family);
    int status = 0;
    *deleted = false;
    if (dispatch->realm)
        status = bh_realm_may_ask(dispatch->realm, node, realm, family, deleted, &routing->error);
    else if (served)
        status = bh_cluster_may_ask(dispatch->cluster, node, realm, family, &routing->error);
    if (status < 0 || *deleted)
        return status;
    if (!served)
        return elsewhere(routing, family);
    bh_families_submit(dispatch->families, family, routing->peer, routing->request);
    return 0;
}

static int ask_dead(struct routing *routing)
{
    Bh__Request *request = routing->request;
    Bh__ChunkList *list = request->ask_dead->list;
    if (!list || list->n_chunks > ASK_DEAD_MAX_CHUNKS)
        return bh_fail(&routing->error, -EINVAL, "ask about one list of up to %d chunks",
                       ASK_DEAD_MAX_CHUNKS);
    bool deleted;
    int status = from_node(routing, request->ask_dead->realm, list->family, &deleted);
    if (status < 0 || !deleted)
        return status;
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = request->id;
    reply.dead_chunks = list;
    bh_peer_send(routing->peer, &reply);
    bh_peer_request_free(routing->peer, request);
    return 0;
}

static int compact(struct routing *routing)
{
    const Bh__CompactRequest *request = routing->request->compact;
    bool deleted;
    int status = from_node(routing, request->realm, request->family, &deleted);
    if (status < 0 || !deleted)
        return status;
    return bh_fail(&routing->error, -ENOENT, "family %" PRIu64 " has been deleted: leave it",
                   request->family);
}

static int to_realm(struct routing *routing)
{
    struct bh_dispatch *dispatch = routing->dispatch;
    if (!dispatch->realm)
        return elsewhere(routing, BH_REALM_FAMILY);
    if (dispatch->cluster && routing->request->body_case == BH__REQUEST__BODY_MDS_REPORT)
        bh_cluster_note_report(dispatch->cluster, routing->request->mds_report);
    bh_realm_thread_submit(dispatch->realm_thread, routing->peer, routing->session,
                           routing->request);
    return 0;
}

static int unrecorded(struct routing *routing)
{
    return bh_fail(&routing->error, -EAGAIN, BH_AUDIT_TOO_FAST);
}

static int to_cluster(struct routing *routing)
{
    if (!routing->dispatch->cluster)
        return bh_fail(&routing->error, -ENOSYS,
                       "this MDS runs alone: set `etcd` in its config to have several");
    if (!bh_audit_post_request(routing->request, 0, NULL))
        return unrecorded(routing);
    bh_cluster_submit(routing->dispatch->cluster, routing->peer, routing->request);
    return 0;
}

static int to_family(struct routing *routing)
{
    int status = routing->request->body_case == BH__REQUEST__BODY_ATTACH ? attach(routing) : 0;
    if (status < 0)
        return status;
    if (!routing->session->family)
        return bh_fail(&routing->error, -ENOTCONN,
                       "this connection has no volume: attach to one first");
    if (routing->request->actor &&
        !bh_audit_post_request(routing->request, routing->session->family, NULL))
        return unrecorded(routing);
    bh_families_submit(routing->dispatch->families, routing->session->family, routing->peer,
                       routing->request);
    return 0;
}

/* All that a join token's certificate can ask is to spend that very token. */
static bool is_own_join(const struct routing *routing)
{
    const Bh__Request *request = routing->request;
    const struct bh_identity *identity = &routing->session->identity;
    return identity->role == BH_ROLE_JOIN && request->body_case == BH__REQUEST__BODY_ADMIN &&
           request->admin->verb == BH__ADMIN_REQUEST__VERB__NODE_JOIN &&
           strcmp(request->admin->join_id, identity->name) == 0;
}

/* Anyone may ask for a new certificate of the name that it has shown, until that expires. */
static bool is_own_renewal(const struct routing *routing)
{
    const Bh__Request *request = routing->request;
    return request->body_case == BH__REQUEST__BODY_ADMIN &&
           request->admin->verb == BH__ADMIN_REQUEST__VERB__CREDENTIAL_RENEW &&
           strcmp(request->admin->name, request->actor->name) == 0 &&
           time(NULL) <= routing->session->identity.expires_sec;
}

/* Only an MDS may speak for another. The request's own allocator is malloc. */
static void set_actor(const struct routing *routing)
{
    Bh__Request *request = routing->request;
    const struct bh_identity *identity = &routing->session->identity;
    if (request->actor && identity->role == BH_ROLE_MDS)
        return;
    const struct sockaddr_storage *remote = &bh_peer_origin(routing->peer)->remote;
    char host[INET6_ADDRSTRLEN] = "";
    getnameinfo((const struct sockaddr *)remote, sizeof *remote, host, sizeof host, NULL, 0,
                NI_NUMERICHOST);
    bh__actor__free_unpacked(request->actor, NULL);
    request->actor = g_new(Bh__Actor, 1);
    bh__actor__init(request->actor);
    request->actor->name = g_strconcat(bh_role_name(identity->role), ":", identity->name, NULL);
    request->actor->role = identity->role == BH_ROLE_ADMIN   ? BH__ROLE__REALM_ADMIN
                           : identity->role == BH_ROLE_MOUNT ? BH__ROLE__MOUNT_ONLY
                                                             : BH__ROLE__NO_ROLE;
    request->actor->address = g_strdup(host);
}

/* A mount's many small requests are spared the cost. */
static bool needs_actor(const Bh__Request *request)
{
    switch (request->body_case) {
    case BH__REQUEST__BODY_ADMIN:
    case BH__REQUEST__BODY_NODE_REPORT:
    case BH__REQUEST__BODY_MDS_REPORT:
    case BH__REQUEST__BODY_CLUSTER:
    case BH__REQUEST__BODY_UPKEEP:
    case BH__REQUEST__BODY_ACCESS:
    case BH__REQUEST__BODY_AUDIT:
    case BH__REQUEST__BODY_NETWORK:
    case BH__REQUEST__BODY_ERASE:
    case BH__REQUEST__BODY_PULSE:
    case BH__REQUEST__BODY_METERING:
    case BH__REQUEST__BODY_ACTIVITY:
    case BH__REQUEST__BODY_ATTACH:
    case BH__REQUEST__BODY_STORE_KEY:
    case BH__REQUEST__BODY_JOIN:
    case BH__REQUEST__BODY_LIST_CLIENTS:
    case BH__REQUEST__BODY_EVICT_CLIENT:
    case BH__REQUEST__BODY_MEMBERS:
        return true;
    default:
        return request->actor != NULL;
    }
}

/* The realm takes these for a family's word, or as leave to ask for it. */
static bool is_only_for_mds(const Bh__Request *request)
{
    if (request->body_case != BH__REQUEST__BODY_ADMIN)
        return false;
    switch (request->admin->verb) {
    case BH__ADMIN_REQUEST__VERB__VOLUME_DELETE:
    case BH__ADMIN_REQUEST__VERB__CLONE_BEGIN:
    case BH__ADMIN_REQUEST__VERB__CLONE_FINISH:
    case BH__ADMIN_REQUEST__VERB__CLONE_CANCEL:
    case BH__ADMIN_REQUEST__VERB__DELETE_BEGIN:
    case BH__ADMIN_REQUEST__VERB__DELETE_FINISH:
    case BH__ADMIN_REQUEST__VERB__DELETE_CANCEL:
    case BH__ADMIN_REQUEST__VERB__VOLUME_MARK:
        return true;
    default:
        return false;
    }
}

/*
 * Fields from a later release. An order or a log entry would be carried out in part without them.
 * A report can do without, and loses them so that no stored record comes to look newer. A family
 * keeps no part of a mount's request as it came, so those are spared the search.
 */
static bool is_understood(Bh__Request *request)
{
    switch (request->body_case) {
    case BH__REQUEST__BODY__NOT_SET:
        return false;
    case BH__REQUEST__BODY_ADMIN:
    case BH__REQUEST__BODY_CLUSTER:
    case BH__REQUEST__BODY_UPKEEP:
    case BH__REQUEST__BODY_ACCESS:
    case BH__REQUEST__BODY_NETWORK:
    case BH__REQUEST__BODY_ERASE:
    case BH__REQUEST__BODY_MEMBERS:
    case BH__REQUEST__BODY_STORE_KEY:
    case BH__REQUEST__BODY_EVICT_CLIENT:
    case BH__REQUEST__BODY_REPLICATE:
    case BH__REQUEST__BODY_COPY_PIECE:
        return !bh_unknown_fields_found(&request->base);
    case BH__REQUEST__BODY_NODE_REPORT:
    case BH__REQUEST__BODY_MDS_REPORT:
    case BH__REQUEST__BODY_AUDIT:
    case BH__REQUEST__BODY_PULSE:
    case BH__REQUEST__BODY_METERING:
    case BH__REQUEST__BODY_ACTIVITY:
        bh_unknown_fields_drop(&request->base);
        return true;
    default:
        return true;
    }
}

/* On success the request has been given away. */
static int route(struct routing *routing)
{
    Bh__Request__BodyCase kind = routing->request->body_case;
    enum bh_role role = routing->session->identity.role;
    if (!is_understood(routing->request))
        return bh_fail(&routing->error, -EOPNOTSUPP,
                       "the MDS does not know this request, or a part of it: upgrade it");
    bool allowed = bh_dispatch_allows(role, kind);
    if (!allowed || needs_actor(routing->request))
        set_actor(routing);
    if (!allowed && !is_own_join(routing) && !is_own_renewal(routing))
        return bh_fail(&routing->error, -EACCES, "a credential of role %s may not do this: use %s",
                       bh_role_name(role),
                       bh_dispatch_allows(BH_ROLE_NODE, kind)    ? "the node's own"
                       : bh_dispatch_allows(BH_ROLE_ADMIN, kind) ? "an admin's"
                                                                 : "an MDS's");
    if (role != BH_ROLE_MDS && is_only_for_mds(routing->request))
        return bh_fail(&routing->error, -EACCES,
                       "only an MDS may clone or delete a volume on this port: use the REST API, "
                       "as `bulkhead volume` does");
    switch (kind) {
    case BH__REQUEST__BODY_ADMIN:
    case BH__REQUEST__BODY_NODE_REPORT:
    case BH__REQUEST__BODY_MDS_REPORT:
    case BH__REQUEST__BODY_ACCESS:
    case BH__REQUEST__BODY_AUDIT:
    case BH__REQUEST__BODY_NETWORK:
    case BH__REQUEST__BODY_ERASE:
    case BH__REQUEST__BODY_PULSE:
    case BH__REQUEST__BODY_METERING:
    case BH__REQUEST__BODY_ACTIVITY:
        return to_realm(routing);
    case BH__REQUEST__BODY_CLUSTER:
    case BH__REQUEST__BODY_PEER_CALL:
    case BH__REQUEST__BODY_REPLICATE:
    case BH__REQUEST__BODY_COPY_PIECE:
        return to_cluster(routing);
    case BH__REQUEST__BODY_ASK_DEAD:
        return ask_dead(routing);
    case BH__REQUEST__BODY_COMPACT:
        return compact(routing);
    case BH__REQUEST__BODY_UPKEEP:
        return routing->session->family ? to_family(routing) : to_realm(routing);
    default:
        return to_family(routing);
    }
}

static void on_request(void *context, struct bh_peer *peer, struct bh_session *session,
                       Bh__Request *request)
{
    struct bh_dispatch *dispatch = context;
    struct routing routing = {
        .dispatch = dispatch, .peer = peer, .session = session, .request = request};
    g_mutex_lock(&dispatch->lock);
    int status = route(&routing);
    g_mutex_unlock(&dispatch->lock);
    if (status == 0)
        return;
    if (status == -EACCES || status == -EKEYREVOKED)
        bh_audit_post_request(request, session->family, routing.error.text);
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = request->id;
    reply.error = (uint32_t)-status;
    reply.message = routing.error.text;
    Bh__Referral referral = BH__REFERRAL__INIT;
    g_autofree char *address = NULL;
    if (status == -EREMOTE) {
        address = bh_cluster_locate(dispatch->cluster, routing.family);
        if (dispatch->networks)
            address =
                bh_network_agent_refer(dispatch->networks, &bh_peer_origin(peer)->local, address);
        referral.address = address;
        referral.family = routing.family;
        referral.volume_id = routing.volume;
        reply.referral = &referral;
    }
    if (reply.id)
        bh_peer_send(peer, &reply);
    bh_peer_request_free(peer, request);
}

static void on_closed(void *context, struct bh_peer *peer, const struct bh_session *session)
{
    struct bh_dispatch *dispatch = context;
    if (session->family)
        bh_families_peer_closed(dispatch->families, session->family, peer);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&dispatch->lock);
    if (session->identity.role == BH_ROLE_NODE && dispatch->realm)
        bh_realm_thread_submit(dispatch->realm_thread, NULL, session, NULL);
}

void bh_dispatch_host_realm(void *context, struct bh_realm *realm, struct bh_realm_thread *thread)
{
    struct bh_dispatch *dispatch = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&dispatch->lock);
    dispatch->realm = realm;
    dispatch->realm_thread = thread;
}

struct bh_listener_handler bh_dispatch_handler(struct bh_dispatch *dispatch)
{
    return (struct bh_listener_handler){dispatch, on_request, on_closed};
}
