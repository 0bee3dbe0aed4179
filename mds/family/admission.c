#include "mds/family/admission.h"

#include "common/network.h"
#include "mds/family/calls.h"
#include "mds/family/clients.h"
#include "mds/family/trail.h"

#include <arpa/inet.h>
#include <inttypes.h>

#define NOT_ITS_CREDENTIAL "this credential is not for this volume: ask for its own"

static const Bh__Credential *find_credential(const Bh__Policy *policy, uint64_t id)
{
    for (size_t i = 0; policy && i < policy->n_credentials; i++) {
        if (policy->credentials[i]->id == id)
            return policy->credentials[i];
    }
    return NULL;
}

/* 0 unless the name is FAMILY.ID for this family. */
static uint64_t credential_id(const struct bh_family *family, const struct bh_identity *identity)
{
    struct bh_mount_name name;
    return identity->role == BH_ROLE_MOUNT && bh_mount_name_parse(identity->name, &name) &&
                   name.family == family->info->family
               ? name.credential
               : 0;
}

const Bh__Credential *bh_admission_credential(const struct bh_family *family,
                                              const struct bh_peer *peer)
{
    return find_credential(family->policy, credential_id(family, &bh_peer_origin(peer)->identity));
}

const Bh__VolumePolicy *bh_admission_rules(const struct bh_family *family, uint64_t volume)
{
    static const Bh__VolumePolicy none = BH__VOLUME_POLICY__INIT;
    for (size_t i = 0; family->policy && i < family->policy->n_volumes; i++) {
        if (family->policy->volumes[i]->id == volume)
            return family->policy->volumes[i];
    }
    return &none;
}

uint64_t bh_admission_asked_volume(const struct bh_family *family,
                                   const struct bh_served_call *call)
{
    if (call->request->body_case != BH__REQUEST__BODY_ATTACH)
        return call->session ? call->session->volume : 0;
    const Bh__Attach *attach = call->request->attach;
    for (size_t i = 0; !attach->volume_id && family->policy && i < family->policy->n_volumes; i++) {
        if (g_str_equal(family->policy->volumes[i]->name, attach->volume))
            return family->policy->volumes[i]->id;
    }
    return attach->volume_id;
}

int bh_admission_volume(const struct bh_family *family, struct bh_served_call *call,
                        uint64_t *volume)
{
    const Bh__Credential *credential = bh_admission_credential(family, call->peer);
    *volume = bh_admission_asked_volume(family, call);
    if (!credential || credential->volume == *volume)
        return 0;
    bh_error_set(&call->error, NOT_ITS_CREDENTIAL);
    bh_trail_refusal(family, call);
    return -EACCES;
}

static bool is_inside(const Bh__Policy *policy, const struct bh_peer *peer)
{
    const struct bh_peer_origin *origin = bh_peer_origin(peer);
    return bh_network_admits(policy->network, &origin->local, &origin->remote);
}

const Bh__Network *bh_admission_network(const struct bh_family *family, const struct bh_peer *peer)
{
    return family->policy && is_inside(family->policy, peer) ? family->policy->network : NULL;
}

/* A client with no connection is judged by where it last came from. */
static bool was_inside(const Bh__Policy *policy, const char *address)
{
    struct sockaddr_storage remote = {.ss_family = strchr(address, ':') ? AF_INET6 : AF_INET};
    void *bytes = remote.ss_family == AF_INET
                      ? (void *)&((struct sockaddr_in *)&remote)->sin_addr
                      : (void *)&((struct sockaddr_in6 *)&remote)->sin6_addr;
    return inet_pton(remote.ss_family, address, bytes) != 1 ||
           bh_network_admits(policy->network, &remote, &remote);
}

static const char *verdict(const Bh__Policy *policy, const struct bh_tenant_client *client)
{
    uint64_t id = client->identity->credential;
    if (id && id <= policy->last_credential && !find_credential(policy, id))
        return "its credential was revoked";
    bool inside = client->session ? is_inside(policy, client->session->peer)
                                  : was_inside(policy, client->identity->address);
    return inside ? NULL : "it is outside its tenant's network";
}

void bh_admission_refresh(struct bh_family *family)
{
    const struct bh_realm_link *link = family->setting->link;
    size_t length;
    g_autofree uint8_t *packed = link->policy(link->realm, family->info->family,
                                              family->policy ? family->policy->serial : 0, &length);
    Bh__Policy *policy = packed ? bh__policy__unpack(NULL, length, packed) : NULL;
    if (!policy)
        return;
    bh__policy__free_unpacked(family->policy, NULL);
    family->policy = policy;
    g_autoptr(GList) clients = g_hash_table_get_values(family->clients);
    for (GList *place = clients; place && !bh_store_failure(family->store); place = place->next) {
        const char *reason = verdict(policy, place->data);
        if (reason)
            bh_clients_end(family, place->data, reason);
    }
    bh_calls_advance(family);
}

/* Never a name that the caller has not shown that it knows. */
static const char *asked_name(const struct bh_family *family, const struct bh_served_call *call)
{
    return call->request->body_case == BH__REQUEST__BODY_ATTACH
               ? call->request->attach->volume
               : bh_admission_rules(family, bh_admission_asked_volume(family, call))->name;
}

static int judge(const struct bh_family *family, struct bh_served_call *call)
{
    const struct bh_peer *peer = call->peer;
    struct bh_error *error = &call->error;
    const Bh__Policy *policy = family->policy;
    const struct bh_identity *identity = &bh_peer_origin(peer)->identity;
    uint64_t id = credential_id(family, identity);
    if (identity->role == BH_ROLE_MOUNT && !id)
        return bh_fail(error, -EACCES, NOT_ITS_CREDENTIAL);
    if (!policy || id > policy->last_credential)
        return bh_fail(error, -EAGAIN,
                       "the MDS has yet to hear of this volume or credential from the realm: try "
                       "again, or see `bulkhead mds list`");
    if (id && !find_credential(policy, id))
        return bh_fail(error, -EKEYREVOKED,
                       "credential %" PRIu64 " of %s/%.64s has been revoked: ask for a new one", id,
                       policy->tenant, asked_name(family, call));
    if (!is_inside(policy, peer))
        return bh_fail(error, -EACCES,
                       "the volume is served only on its tenant's network: mount it from there, "
                       "with that network's addresses in `mds`");
    return 0;
}

int bh_admission_check(struct bh_family *family, struct bh_served_call *call)
{
    struct bh_session *session = call->session;
    /* An admin's client passed at its Join, and goes when a later policy shuts it out. */
    if (bh_peer_origin(call->peer)->identity.role != BH_ROLE_MOUNT &&
        call->request->body_case != BH__REQUEST__BODY_JOIN)
        return 0;
    if (session && family->policy && session->admitted_serial == family->policy->serial)
        return 0;
    int result = judge(family, call);
    if (session && !result)
        session->admitted_serial = family->policy->serial;
    /* A client takes such an answer only while it connects. */
    if (result == -EAGAIN && call->client)
        bh_peer_close(call->peer);
    if (result && result != -EAGAIN)
        bh_trail_refusal(family, call);
    return result;
}
